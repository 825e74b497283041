/* An activity model, written by `fedsense export`. It needs C99 and libm, and no heap.
 *
 * Its state is static, so it follows one sensor stream, and is called from one thread.
 */
#ifndef FEDSENSE_H
#define FEDSENSE_H

#include <stdbool.h>
#include <stdint.h>

$definitions

#ifdef __cplusplus
extern "C" {
#endif

/* A sample has these channels, in this order, in the units of the training data. */
extern const char *const fedsense_channels[FEDSENSE_CHANNELS];
/* In UTF-8. FEDSENSE_UNKNOWN and FEDSENSE_NOT_WORN are indices into it. */
extern const char *const fedsense_labels[FEDSENSE_LABELS];

typedef struct {
    uint32_t window;  /* counted from 0; it begins at sample window * FEDSENSE_STRIDE */
    int label;        /* an index into fedsense_labels */
    float confidence; /* from 0 to 1 */
} fedsense_answer;

/* Takes the next sample. If that completes a window, it fills in the answer for that window alone and
 * returns true. A window that holds NaN or infinity is unknown. */
bool fedsense_push(const float sample[FEDSENSE_CHANNELS], fedsense_answer *answer);

/* Begins a new stream, as after a gap in the samples. The first stream needs no call. */
void fedsense_restart(void);

#ifdef FEDSENSE_SAMPLE_RATE
/* Gives the next window's answer over time, in which it is judged with its neighbours. It returns false if
 * none is settled yet, so call it in a loop after each window. Answers that are never fetched are dropped.
 *
 * A window settles within 30 s. While the sensor lies still, it waits until the sensor moves or until an
 * hour has shown that it is not worn. */
bool fedsense_settled(fedsense_answer *answer);

/* Settles all windows that wait. Call it when a stream ends, fetch the answers, and then restart. */
void fedsense_end(void);
#endif

#ifdef __cplusplus
}
#endif
#endif
