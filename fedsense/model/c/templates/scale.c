static void scale(void) {
    for (int i = 0; i < FEATURES; i++) features[i] = (features[i] - feature_means[i]) / feature_scales[i];
}
