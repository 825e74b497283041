/* Whole numbers of `width` bits each, at most 16, packed row after row. `steps` scales the rows; it and `biases` may be
 * null. */
typedef struct {
    const uint16_t *bits;
    const float *steps, *biases;
    int32_t rows, columns, width;
} matrix;

static void multiply(const matrix *by, const float *in, float *out) {
    const uint16_t *next = by->bits;
    const int32_t width = by->width, middle = (int32_t)1 << (width - 1);
    const uint32_t mask = ((uint32_t)1 << width) - 1;
    uint32_t held = 0;
    int32_t count = 0;
    for (int32_t row = 0; row < by->rows; row++) {
        float sum = 0;
        for (const float *value = in, *end = in + by->columns; value != end; value++) {
            if ((count -= width) < 0) {
                held |= (uint32_t)*next++ << (count + width);
                count += 16;
            }
            sum += (float)((int32_t)(held & mask) - middle) * *value;
            held >>= width;
        }
        out[row] = sum * (by->steps ? by->steps[row] : 1) + (by->biases ? by->biases[row] : 0);
    }
}

static float dot(const float *first, const float *second, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += first[i] * second[i];
    return sum;
}

static int argmax(const float *values, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        if (values[i] > values[best]) best = i;
    return best;
}

/* From `logits` to `probabilities`. */
static void softmax(void) {
    const float top = logits[argmax(logits, OUTPUTS)];
    float sum = 0;
    for (int i = 0; i < OUTPUTS; i++) sum += probabilities[i] = expf(logits[i] - top);
    for (int i = 0; i < OUTPUTS; i++) probabilities[i] /= sum;
}

/* What the stages have found of the current window, beside its logits. */
static bool is_unknown;
static float doubt; /* the chance that it is none of the labels */
