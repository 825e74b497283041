/* The features of a pooled head: those of the signal, random convolutions, and random soft thresholds. */

/* Mixes up to three rows into `scratch`, and repeats each end so far beyond it. Returns the rows' number. */
static float mix_rows(int kernel, int reach) {
    const float *a = rows[kernel_rows[kernel][0]], *b = rows[kernel_rows[kernel][1]];
    const float *c = rows[kernel_rows[kernel][2]];
    const float signs[3] = {kernel_signs[kernel][0], kernel_signs[kernel][1], kernel_signs[kernel][2]};
    float *mixed = scratch + PADDING;
    for (int i = 0; i < STEPS; i++) mixed[i] = signs[0] * a[i] + signs[1] * b[i] + signs[2] * c[i];
    const float first = mixed[0], last = mixed[STEPS - 1];
    for (int i = 1; i <= reach; i++) {
        mixed[-i] = first;
        mixed[STEPS - 1 + i] = last;
    }
    return dot(signs, signs, 3);
}

/* Of its nine taps, three weigh 2 and the others -1. So it is blind to the rows' levels. */
static void convolve(int kernel, int dilation, float *size, float *share) {
    const float length = sqrtf(18 * mix_rows(kernel, 4 * dilation));
    const float threshold = kernel_thresholds[kernel] * length;
    const float *start = scratch + PADDING - 4 * dilation, *a = start + kernel_taps[kernel][0] * dilation;
    const float *b = start + kernel_taps[kernel][1] * dilation, *c = start + kernel_taps[kernel][2] * dilation;
    float sum = 0;
    int passed = 0;
    for (int position = 0; position < POSITIONS; position++) {
        const int at = centres[position];
        const float *tap = start + at;
        float output = 3 * (a[at] + b[at] + c[at]);
        for (int third = 0; third < 3; third++, tap += 3 * dilation)
            output -= tap[0] + tap[dilation] + tap[2 * dilation];
        sum += fabsf(output);
        passed += output > threshold;
    }
    *size = logf(sum / length / POSITIONS + 1e-3f) / 3 + 1;
    *share = (float)passed / POSITIONS;
}

static void soft_thresholds(float *out) {
    float traits[3 * ROWS];
    for (int row = 0; row < ROWS; row++) {
        const float *motion = rows[row], drift = (motion[STEPS - 1] - motion[0]) / (STEPS - 1);
        for (int step = 1; step < STEPS; step++) scratch[step - 1] = motion[step] - motion[step - 1] - drift;
        const float vigour = logf(sqrtf(dot(motion, motion, STEPS) / STEPS) + 0.003f);
        const float roughness = logf(sqrtf(dot(scratch, scratch, STEPS - 1) / (STEPS - 1)) + 0.003f);
        traits[row] = levels[row];
        traits[ROWS + row] = vigour / 1.5f + 1;
        traits[2 * ROWS + row] = 2 * (roughness - vigour + 1);
    }
    for (int i = 0; i < THRESHOLDS; i++) {
        float sum = threshold_offsets[i];
        for (int j = 0; j < 3; j++) sum += threshold_weights[i][j] * traits[threshold_inputs[i][j]];
        out[i] = tanhf(sum);
    }
}

static void fixed_features(void) {
    for (int row = 0; row < ROWS; row++) {
        levels[row] = (levels[row] - row_means[row]) / row_scales[row];
        for (int step = 0; step < STEPS; step++) rows[row][step] /= row_scales[row];
    }
    signal_features();
    for (int i = 0; i < KEPT; i++) features[i] = features[kept[i]];
    float *out = features + KEPT;
    for (int group = 0, kernel = 0; group < DILATIONS; group++) {
        const int count = group_sizes[group];
        for (int i = 0; i < count; i++) convolve(kernel++, dilations[group], out + i, out + count + i);
        out += 2 * count;
    }
    soft_thresholds(out);
}
