#include <alloca.h>

/* A local with a large alignment beside `alloca` makes GCC keep the caller's stack pointer in the frame. */
__attribute__((noinline)) static void realigns(int bytes, void (*callback)(void)) {
    volatile char aligned[64] __attribute__((aligned(64)));
    volatile char *grown = alloca(bytes);
    aligned[0] = grown[0] = 0;
    if (callback) {
        callback();
    }
    aligned[1] = 1;
}

/* Spends its time in that function's prologue and epilogue, and then in the callback. */
void NAME(void (*callback)(void)) {
    volatile int bytes = PADDING;
    for (int round = 0; round < 50000000; round++) {
        realigns(bytes, 0);
    }
    realigns(bytes, callback);
    bytes = 0;
}
