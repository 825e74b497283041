/* Takes the confidence out of an unknown window's logits, and keeps their order. */
static void flatten_unknown(void) {
    float lowest = logits[0];
    for (int i = 1; i < OUTPUTS; i++) lowest = fminf(lowest, logits[i]);
    const float factor = UNKNOWN_FLATTENING / (logits[argmax(logits, OUTPUTS)] - lowest + 1);
    for (int i = 0; is_unknown && i < OUTPUTS; i++) logits[i] *= factor;
}
