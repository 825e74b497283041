/* Feeds samples.bin to an exported model on QEMU's MPS2 board, through Arm's semihosting calls. It prints each
 * window's label, then the most timer ticks that one sample took, and then the bytes of stack that were used.
 * The emulator loads the data and zeroes the rest, so there is no start-up code for that. */
#include "fedsense.h"

enum { OPEN = 1, PRINT = 4, READ = 6, EXIT = 0x18, FINISHED = 0x20026, STACK_WORDS = 16384 };
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define TIMER ((volatile uint32_t *)0x40000000) /* control, value, reload */

extern uint32_t stack_top[];

static int32_t ask_host(uint32_t operation, const void *arguments) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return (int32_t)r0;
}

static void print(uint32_t number) {
    char text[12] = {[10] = '\n'}, *first = text + 10;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    ask_host(PRINT, first);
}

__attribute__((noinline)) static void feed(void) {
    static float sample[FEDSENSE_CHANNELS];
    const uintptr_t opening[] = {(uintptr_t)"samples.bin", 1, 11};
    const uintptr_t reading[] = {(uintptr_t)ask_host(OPEN, opening), (uintptr_t)sample, sizeof sample};
    uint32_t most = 0;
    TIMER[2] = TIMER[1] = UINT32_MAX;
    TIMER[0] = 1;
    while (ask_host(READ, reading) == 0) {
        fedsense_answer answer;
        const uint32_t before = TIMER[1];
        if (!fedsense_push(sample, &answer)) continue;
#ifdef FEDSENSE_SAMPLE_RATE
        for (fedsense_answer settled; fedsense_settled(&settled);) {}
#endif
        const uint32_t ticks = before - TIMER[1];
        if (ticks > most) most = ticks;
        print((uint32_t)answer.label);
    }
    print(most);
}

void start(void) {
    COPROCESSOR_ACCESS |= 0xF << 20;
    feed();
    const uint32_t *deepest = (const uint32_t *)((uintptr_t)stack_top - 4 * STACK_WORDS);
    while (!*deepest) deepest++;
    print((uint32_t)((uintptr_t)stack_top - (uintptr_t)deepest));
    ask_host(EXIT, (const void *)FINISHED);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void);
} vectors = {stack_top, start};
