/* Calls back from a frame whose size is chosen when it is compiled. */
void NAME(void (*callback)(void)) {
    volatile char padding[PADDING];
    padding[0] = 0;
    callback();
    padding[0] = 1;
}
