/* Doubt of a window whose features lie far from the training data's, or that is like the rest of the day. */

static void standardise(void) {
    for (int i = 0; i < FEATURES; i++) features[i] = features[i] / spreads[i] - (float)means_in_eighths[i] / 8;
}

/* The logarithm of the squared Mahalanobis distance. It uses the features up. */
static float strangeness(void) {
    float along[DIRECTIONS], squared = 0;
    const float *row = unmixing;
    for (int i = 0; i < FEATURES; i++) {
        const float weighted = features[i] * VARIANCE_LEVELS / own_variances[i];
        squared += features[i] * weighted;
        features[i] = weighted;
    }
    multiply(&directions, features, along);
    for (int count = 1; count <= DIRECTIONS; row += count++) {
        const float explained = dot(row, along, count);
        squared -= explained * explained;
    }
    return logf(fabsf(squared) + 1);
}

static void doubt_of_features(void) {
    const float top = logits[argmax(logits, OUTPUTS)];
    float misfit = 1 - 2 * top / GAIN, lead;
    multiply(&rest, features, &lead);
    lead = REST_SHARPNESS * (lead - top);
    softmax();
    for (int i = 0; i < OUTPUTS; i++)
        if (is_taught[i]) misfit += logits[i] * logits[i] / (GAIN * GAIN);
    const float beyond = strangeness() - dot(probabilities, strangeness_limits, OUTPUTS);
    const float unfit = fminf(fmaxf((misfit + 0.01f) / USUAL_MISFIT, 0.01f), 1);
    const float tempered = STRANGENESS_SHARPNESS * (beyond + logf(unfit) / 2);
    doubt = fmaxf(doubt, (1 + tanhf(fmaxf(tempered, lead) / 2)) / 2);
    is_unknown |= fmaxf(tempered - UNKNOWN_ALONE_FROM, lead) > 0;
}
