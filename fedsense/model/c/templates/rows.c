/* Summing differences from the first value keeps a constant channel exactly constant. */
static float mean_of(const float *row) {
    float sum = 0;
    for (int step = 1; step < STEPS; step++) sum += row[step] - row[0];
    return row[0] + sum / STEPS;
}

/* Adds any rows of the triads' magnitudes. Then `rows` keeps the motion, and `levels` gets the means. */
static void centre(void) {
#if ROWS > CHANNELS
    for (int triad = 0; triad < TRIADS; triad++)
        for (int step = 0; step < STEPS; step++) {
            float value[3];
            for (int i = 0; i < 3; i++) value[i] = rows[triads[triad][i]][step];
            rows[CHANNELS + triad][step] = sqrtf(dot(value, value, 3));
        }
#endif
    for (int row = 0; row < ROWS; row++) {
        levels[row] = mean_of(rows[row]);
        for (int step = 0; step < STEPS; step++) rows[row][step] -= levels[row];
    }
}
