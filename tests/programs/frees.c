#include <stdlib.h>

/* Frees the block that the callback gives it, and leaves one of its own. */
void NAME(void *(*callback)(void)) {
    free(callback());
    void *volatile kept = malloc(PADDING);
    (void)kept;
}
