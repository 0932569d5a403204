#ifdef TWICE
/* Has no symbol once the library is stripped. */
__attribute__((noinline)) static void call(void (*callback)(void)) {
    callback();
    callback();
}
#else
#define call(callback) callback()
#endif

/* Calls back from a frame whose size is chosen when it is compiled. */
void NAME(void (*callback)(void)) {
    volatile char padding[PADDING];
    padding[0] = 0;
    call(callback);
    padding[0] = 1;
}
