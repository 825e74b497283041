/* orientation=any: the first axis is gravity, and the second the main direction of movement across it. */

static float normalise(float vector[3]) {
    const float length = sqrtf(dot(vector, vector, 3));
    for (int i = 0; i < 3; i++) vector[i] /= length + 1e-30f;
    return length;
}

static void across_gravity(int triad, int step, const float mean[3], const float up[3], float across[3]) {
    for (int i = 0; i < 3; i++) across[i] = window[triads[triad][i]][step] - mean[i];
    const float along = dot(across, up, 3);
    for (int i = 0; i < 3; i++) across[i] -= along * up[i];
}

static void find_frame(int triad, float frame[3][3]) {
    float *up = frame[0], *forward = frame[1], mean[3], across[3], lean[3], next[3];
    float scatter[3][3] = {{0}}, longest = 0;
    for (int i = 0; i < 3; i++) up[i] = mean[i] = mean_of(window[triads[triad][i]]);
    normalise(up);
    for (int step = 0; step < STEPS; step++) {
        across_gravity(triad, step, mean, up, across);
        longest = fmaxf(longest, sqrtf(dot(across, across, 3)));
    }
    for (int step = 0; step < STEPS; step++) {
        across_gravity(triad, step, mean, up, across);
        for (int i = 0; i < 3; i++) across[i] /= longest + 1e-30f;
        const float square = dot(across, across, 3);
        for (int i = 0; i < 3; i++) {
            lean[i] = (step ? lean[i] : 1e-3f * across[i]) + square * across[i];
            for (int j = 0; j < 3; j++) scatter[i][j] += across[i] * across[j];
        }
    }
    memcpy(forward, lean, sizeof lean);
    for (int power = 0; power < SCATTER_POWER; power++) {
        for (int i = 0; i < 3; i++) next[i] = dot(scatter[i], forward, 3);
        normalise(next);
        memcpy(forward, next, sizeof next);
    }
    for (int i = 0; i < 3; i++)
        frame[2][i] = up[(i + 1) % 3] * forward[(i + 2) % 3] - up[(i + 2) % 3] * forward[(i + 1) % 3];
}

static void turn(void) {
    for (int channel = 0; channel < CHANNELS; channel++)
        if (is_attitude[channel]) memset(rows[channel], 0, sizeof rows[channel]);
    for (int triad = 0; triad < TRIADS; triad++) {
        float frame[3][3], value[3];
        find_frame(triads[triad][3], frame);
        for (int step = 0; step < STEPS; step++) {
            for (int i = 0; i < 3; i++) value[i] = window[triads[triad][i]][step];
            for (int i = 0; i < 3; i++) rows[triads[triad][i]][step] = dot(frame[i], value, 3);
        }
    }
}
