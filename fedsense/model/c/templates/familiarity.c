/* A window is unknown if its sensors' size, motion and roughness are far from those of every class. */

#if STEPS > 1
static void find_traits(float *traits) {
    memset(traits, 0, TRAITS * sizeof *traits);
    for (int channel = 0; channel < CHANNELS; channel++) {
        float *own = traits + 4 * sensor_of[channel], weight = trait_weights[channel];
        const float motion = dot(rows[channel], rows[channel], STEPS) / STEPS;
        own[0] += weight * (motion + levels[channel] * levels[channel]);
        own[1] += weight * motion;
        memcpy(scratch, rows[channel], sizeof rows[channel]);
        for (int order = 1; order <= 2; order++) {
            for (int step = 0; step < STEPS - order; step++) scratch[step] = scratch[step + 1] - scratch[step];
            own[1 + order] += weight * dot(scratch, scratch, STEPS - order) / (float)(STEPS - order);
        }
    }
    for (int i = 0; i < TRAITS; i++) traits[i] = logf(traits[i] + 1e-6f) / 2;
}

/* Whether no channel follows its own past, or the next two channels. */
static bool is_white_noise(void) {
    float sizes[CHANNELS], sum = 0, echo;
    int count = 0;
    for (int i = 0; i < CHANNELS; i++) sizes[i] = sqrtf(dot(rows[i], rows[i], STEPS) / STEPS) + 1e-30f;
    for (int i = 0; i < CHANNELS; i++) {
        for (int lag = 1; lag <= LAGS; lag++, count++) {
            echo = dot(rows[i] + lag, rows[i], STEPS - lag) / (float)(STEPS - lag) / sizes[i] / sizes[i];
            sum += echo * echo;
        }
        for (int j = i + 1; j < CHANNELS && j <= i + 2; j++, count++) {
            echo = dot(rows[i], rows[j], STEPS) / STEPS / sizes[i] / sizes[j];
            sum += echo * echo;
        }
    }
    return STEPS * sum / (float)count < WHITE_IN_USE;
}
#else
static void find_traits(float *traits) { *traits = logf(sqrtf(dot(features, features, FEATURES) / FEATURES) + 0.5f); }

static bool is_white_noise(void) { return false; }
#endif

static void doubt_of_classes(void) {
    const bool is_white = is_white_noise();
    const float *row = whitening;
    float traits[TRAITS], gaps[TRAITS];
    find_traits(traits);
    for (int group = 0; group < GROUPS; group++) {
        float squared = 0;
        for (int i = 0; i < TRAITS; i++) gaps[i] = traits[i] - group_means[group][i];
        for (int i = 0; i < TRAITS; row += TRAITS - i++) {
            const float gap = dot(gaps + i, row, TRAITS - i);
            squared += gap * gap;
        }
        if (squared <= FAMILIAR_LIMIT && !(is_white && is_not_white[group])) return;
    }
    is_unknown = true;
    doubt = 1;
}
