/* The answer over time. Viterbi's algorithm decides windows some seconds' worth at a time, and they then wait
 * in a queue for as long as the sensor lies still. */

static int undecided;
/* Counts of windows: fetched by the caller, free to be fetched, and in the queue. */
static uint32_t fetched, released, queued, still_run;

#if STILL_AXES
/* Whether no accelerometer has moved in the last EPOCH windows. */
static bool lies_still(uint32_t number) {
    float squared_g = LEAST_G * LEAST_G, squared_pull = 0, widest = 0;
    bool is_readable = true;
    for (int axis = 0; axis < STILL_AXES; axis++) {
        const float *row = window[still_axes[axis]], level = mean_of(row);
        float variance = 0, shift = 0, spread = 0;
        for (int step = 0; step < STEPS; step++) variance += (row[step] - level) * (row[step] - level);
        for (uint32_t i = 0; i < EPOCH; i++) {
            if (i == number % EPOCH || number == 0) {
                epoch_levels[i][axis] = level;
                epoch_variances[i][axis] = variance / STEPS;
            }
            const float gap = epoch_levels[i][axis] - level;
            shift += gap / EPOCH;
            spread += (epoch_variances[i][axis] + gap * gap) / EPOCH;
        }
        is_readable &= isfinite(spread) != 0;
        widest = fmaxf(widest, spread - shift * shift);
        squared_pull = (axis % 3 ? squared_pull : 0) + (level + shift) * (level + shift);
        squared_g = fmaxf(squared_g, squared_pull);
    }
    return is_readable && widest <= STILL_BELOW * STILL_BELOW * squared_g + 1e-12f;
}
#else
static bool lies_still(uint32_t number) { return (void)number, false; }
#endif

static void enqueue(int label, uint8_t confidence, bool is_still) {
    if (queued - fetched == QUEUE) fetched++;
    queue_labels[queued % QUEUE] = label;
    queue_confidence[queued++ % QUEUE] = confidence;
    still_run = is_still ? still_run + 1 : 0;
    if (is_still && still_run < UNWORN_WINDOWS) return;
    for (; is_still && released != queued; released++) {
        queue_labels[released % QUEUE] = FEDSENSE_NOT_WORN;
        queue_confidence[released % QUEUE] = 255;
    }
    released = queued;
}

static void decide(int count) {
    for (int at = undecided - 1, state = argmax(scores, STATES); at >= 0; at--) {
        const int earlier = went_on[at][state] ? state : came_from[at];
        if (at < count) came_from[at] = state; /* no longer needed, so it holds the path */
        state = earlier;
    }
    for (int at = 0; at < count; at++) enqueue(came_from[at], confidences[at][came_from[at]], was_still[at]);
    undecided -= count;
    memmove(went_on, went_on + count, (size_t)undecided * sizeof *went_on);
    memmove(came_from, came_from + count, (size_t)undecided * sizeof *came_from);
    memmove(confidences, confidences + count, (size_t)undecided * sizeof *confidences);
    memmove(was_still, was_still + count, (size_t)undecided * sizeof *was_still);
}

/* Gives the window's log-likelihood of each state, and notes the confidence that each would have. */
static void weigh(const fedsense_answer *own, float *evidence) {
    const float kept_doubt = fminf(fmaxf(doubt, LEAST_DOUBT), 1 - LEAST_DOUBT);
    float chances[STATES] = {0}, sum = 0;
    for (int i = 0; i < OUTPUTS; i++) {
        float chance = 1;
        for (int power = 0; power < SHARPENING; power++) chance *= probabilities[i];
        chances[label_of[i]] += chance;
        sum += chance;
    }
    for (int state = 0; state < STATES; state++) {
        chances[state] /= sum;
        evidence[state] = EVIDENCE_WEIGHT * logf(chances[state] + FLOOR / STATES) + logf(1 - kept_doubt);
    }
    const float of_none = evidence[argmax(evidence, STATES)] + logf(kept_doubt / (1 - kept_doubt));
    evidence[FEDSENSE_UNKNOWN] = fmaxf(evidence[FEDSENSE_UNKNOWN], of_none);
    chances[FEDSENSE_UNKNOWN] = fmaxf(chances[FEDSENSE_UNKNOWN], doubt);
    for (int state = 0; state < STATES; state++)
        confidences[undecided][state] = (uint8_t)(255 * (IS_CLASSIFIER ? chances[state] : own->confidence) + 0.5f);
}

static void follow(const fedsense_answer *own) {
    float evidence[STATES], changed[STATES];
    weigh(own, evidence);
    for (int state = 0; state < STATES; state++) changed[state] = scores[state] + log_change[state];
    const int best = argmax(changed, STATES);
    for (int state = 0; state < STATES; state++) {
        const float lead = scores[state] + log_stay[state] - changed[best];
        went_on[undecided][state] = lead >= 0;
        scores[state] = fmaxf(lead, 0) + WINDOW_WEIGHT * evidence[state];
    }
    came_from[undecided] = best;
    was_still[undecided] = lies_still(own->window);
    if (++undecided > MOST_DELAY) decide(undecided - LEAST_DELAY);
}

static void forget(void) {
    memset(scores, 0, sizeof scores);
    undecided = 0;
    fetched = released = queued = still_run = 0;
}

bool fedsense_settled(fedsense_answer *answer) {
    if (fetched == released) return false;
    answer->label = queue_labels[fetched % QUEUE];
    answer->confidence = queue_confidence[fetched % QUEUE] / 255.0f;
    answer->window = fetched++;
    return true;
}

void fedsense_end(void) {
    decide(undecided);
    released = queued;
    still_run = 0;
}
