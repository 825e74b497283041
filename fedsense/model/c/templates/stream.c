/* From samples to windows, and from a window's logits to its answer. */

static int32_t filled; /* negative while a stride that is longer than a window skips samples */
static uint32_t window_count;

static bool are_within(const float *values, int count, float limit) {
    for (int i = 0; i < count; i++)
        if (!(fabsf(values[i]) <= limit)) return false;
    return true;
}

static void answer_window(fedsense_answer *answer) {
    bool is_readable = true;
    for (int i = 0; i < CHANNELS; i++) is_readable &= are_within(window[i], STEPS, MAX_VALUE);
    is_unknown = false;
    doubt = 0;
    if (is_readable) judge();
    if (!is_readable || !are_within(logits, OUTPUTS, 1e30f)) {
        memset(logits, 0, sizeof logits);
        is_unknown = true;
        doubt = 1;
    }
    softmax();
    const int best = argmax(logits, OUTPUTS);
    answer->window = window_count++;
    answer->label = is_unknown ? FEDSENSE_UNKNOWN : label_of[best];
    answer->confidence = IS_CLASSIFIER ? probabilities[best] : fminf(fmaxf(logits[best] / COSINE_SHARPNESS, 0), 1);
}

bool fedsense_push(const float sample[FEDSENSE_CHANNELS], fedsense_answer *answer) {
    for (int i = 0; filled >= 0 && i < CHANNELS; i++) window[i][filled] = sample[i];
    if (++filled < STEPS) return false;
    answer_window(answer);
#ifdef FEDSENSE_SAMPLE_RATE
    follow(answer);
#endif
    filled -= FEDSENSE_STRIDE;
#if FEDSENSE_STRIDE < STEPS
    for (int i = 0; i < CHANNELS; i++)
        memmove(window[i], window[i] + FEDSENSE_STRIDE, (STEPS - FEDSENSE_STRIDE) * sizeof(float));
#endif
    return true;
}

void fedsense_restart(void) {
    filled = 0;
    window_count = 0;
#ifdef FEDSENSE_SAMPLE_RATE
    forget();
#endif
}
