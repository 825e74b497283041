/* Reads a sample from each line of standard input, with commas between its channels, and prints each window's
 * label. With --merge, it prints the labels over time. A first line may name the channels.
 *
 *     cc -O2 *.c -lm && ./a.out < samples.csv
 */
#ifndef ARDUINO /* a sketch has its own main */

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fedsense.h"

#define BLANKS " \t\r\n"

static bool read_sample(const char *text, float *sample) {
    for (int i = 0; i < FEDSENSE_CHANNELS; i++) {
        char *end;
        if (i && *text++ != ',') return false;
        sample[i] = strtof(text, &end);
        if (end == text) return false;
        text = end + strspn(end, BLANKS);
    }
    return !text[strspn(text, "," BLANKS)];
}

static bool names_the_channels(const char *text) {
    for (int i = 0; i < FEDSENSE_CHANNELS; i++) {
        if (i && *text++ != ',') return false;
        text += strspn(text, "\"" BLANKS);
        for (const char *name = fedsense_channels[i]; *name; name++)
            if (tolower((unsigned char)*text++) != tolower((unsigned char)*name)) return false;
        text += strspn(text, "\"" BLANKS);
    }
    return !text[strspn(text, "," BLANKS)];
}

static void print_label(const fedsense_answer *answer) {
    puts(fedsense_labels[answer->label]);
    fflush(stdout);
}

static int refuse(long line) {
    fprintf(stderr, "Line %ld is not %d numbers with commas between them, for:", line, FEDSENSE_CHANNELS);
    for (int i = 0; i < FEDSENSE_CHANNELS; i++) fprintf(stderr, "%s%s", i ? "," : " ", fedsense_channels[i]);
    fputc('\n', stderr);
    return 1;
}

int main(int argc, char **argv) {
    static char line[256 * FEDSENSE_CHANNELS];
    static float sample[FEDSENSE_CHANNELS];
    fedsense_answer answer;
    int status = 0;
    const bool merge = argc == 2 && !strcmp(argv[1], "--merge");
#ifndef FEDSENSE_SAMPLE_RATE
    if (merge) return fputs("--merge needs a model that was exported with a sample rate.\n", stderr), 2;
#endif
    if (argc > 1 && !merge) return fputs("Give the samples on standard input, and at most --merge.\n", stderr), 2;

    for (long number = 1; !status && fgets(line, sizeof line, stdin); number++) {
        const char *text = line + (strncmp(line, "\xEF\xBB\xBF", 3) ? 0 : 3); /* a byte order mark */
        if (!text[strspn(text, "," BLANKS)] || names_the_channels(text)) continue;
        if (!(strchr(text, '\n') || feof(stdin)) || !read_sample(text, sample)) status = refuse(number);
        else if (fedsense_push(sample, &answer) && !merge) print_label(&answer);
#ifdef FEDSENSE_SAMPLE_RATE
        while (merge && fedsense_settled(&answer)) print_label(&answer);
#endif
    }
#ifdef FEDSENSE_SAMPLE_RATE
    fedsense_end();
    while (merge && fedsense_settled(&answer)) print_label(&answer);
#endif
    return status;
}

#endif
