/* FedUHD: the features become a hypervector, and its cosines with the clusters the logits. */
static void nearest_cluster(void) {
    const float radius = sqrtf(dot(features, features, FEATURES));
#if DIRECTIONS
    multiply(&directions, features, encoded);
#else
    memcpy(encoded, features, FEATURES * sizeof *features);
#endif
    encoded[DIRECTIONS ? DIRECTIONS : FEATURES] = ANCHOR;
    multiply(&projection, encoded, signs);
    for (int32_t i = 0; i < projection.rows; i++) signs[i] = signs[i] >= 0 ? 1 : -1;
    multiply(&clusters, signs, logits);
    is_unknown = logits[argmax(logits, OUTPUTS)] < LEAST_COSINE || !(radius <= MOST_RADIUS);
    doubt = is_unknown;
    for (int i = 0; i < OUTPUTS; i++) logits[i] *= COSINE_SHARPNESS;
}
