/* For each row: quantiles, energy by frequency band, the bands' shares, and skew. For each pair of rows:
 * covariance, and which leads. */

/* Shell sort, whose last gap is always 1. */
static void sort(float *values) {
    for (int gap = STEPS / 3 + 1; gap; gap = gap == 2 ? 1 : gap * 5 / 11) {
        for (int i = gap; i < STEPS; i++) {
            const float value = values[i];
            int at = i;
            for (; at >= gap && values[at - gap] > value; at -= gap) values[at] = values[at - gap];
            values[at] = value;
        }
    }
}

static void band_powers(const float *motion, float *bands) {
    /* Cosines are even and sines odd, so folding the window in two halves the work. */
    float *even = scratch, *odd = scratch + STEPS;
    for (int step = 1; step <= STEPS / 2; step++) {
        const int twin = STEPS - step;
        const float early = motion[step] * taper[step], late = twin > step ? motion[twin] * taper[twin] : 0;
        even[step] = early + late;
        odd[step] = early - late;
    }
    for (int band = 0; band < BANDS; band++) {
        bands[band] = 0;
        for (int bin = band_edges[band]; bin < band_edges[band + 1]; bin++) {
            float real = 0, imaginary = 0; /* the taper is 0 at the first step */
            for (int step = 1, phase = bin; step <= STEPS / 2; step++) {
                real += even[step] * waves[phase][0];
                imaginary += odd[step] * waves[phase][1];
                phase += phase + bin < STEPS ? bin : bin - STEPS;
            }
            bands[band] += real * real + imaginary * imaginary;
        }
    }
}

static float signed_root(float value) { return copysignf(sqrtf(fabsf(value)), value); }

static void signal_features(void) {
    float *quantiles = features, *energy = quantiles + ROWS * QUANTILES, *shares = energy + ROWS * BANDS;
    float *skew = shares + ROWS * BANDS, *covariance = skew + ROWS, *lead = covariance + PAIRS;
    for (int row = 0; row < ROWS; row++) {
        const float *motion = rows[row];
        float bands[BANDS], power = 0, cubes = 0;
        memcpy(scratch, motion, sizeof rows[row]);
        sort(scratch);
        for (int i = 0; i < QUANTILES; i++) *quantiles++ = levels[row] + scratch[ranks[i]];
        band_powers(motion, bands);
        for (int band = 0; band < BANDS; band++) power += bands[band];
        for (int band = 0; band < BANDS; band++) {
            *energy++ = sqrtf(sqrtf(bands[band]));
            *shares++ = sqrtf(bands[band] / (power + 1e-20f));
        }
        for (int step = 0; step < STEPS; step++) cubes += motion[step] * motion[step] * motion[step];
        const float spread = sqrtf(dot(motion, motion, STEPS) / STEPS);
        *skew++ = tanhf(cubes / STEPS / (spread * spread * spread + 1e-20f)) * sqrtf(spread);
        for (int other = row + 1; other < ROWS && other <= row + PAIR_REACH; other++) {
            const float ahead = dot(motion + LAG, rows[other], STEPS - LAG);
            *covariance++ = signed_root(dot(motion, rows[other], STEPS) / STEPS);
            *lead++ = signed_root((ahead - dot(rows[other] + LAG, motion, STEPS - LAG)) / (STEPS - LAG));
        }
    }
}
