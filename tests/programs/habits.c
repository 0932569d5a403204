/* A program with nothing of stackspy's in it. The first argument names what it does. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void *volatile kept;
static volatile sig_atomic_t signals;

#ifdef OWN_MALLOC
static char arena[1 << 20], *next = arena;
void *malloc(size_t bytes) { return (next += (bytes + 15) & ~15ul) - ((bytes + 15) & ~15ul); }
void *calloc(size_t count, size_t bytes) { return malloc(count * bytes); }
void *realloc(void *old, size_t bytes) { return old ? memmove(malloc(bytes), old, bytes) : malloc(bytes); }
void free(void *block) { (void)block; }
#endif

static void keeps(size_t bytes) {
    kept = malloc(bytes);
}

/* Four allocations of 7,200 bytes in all, with a peak of 6,000 of which 1,000 stay. */
static void allocates(void) {
    keeps(1000);
    free(realloc(calloc(10, 100), 5000));
    void *volatile aligned = aligned_alloc(8, 200);
    free(aligned);
}

static void computes(double seconds) {
    struct timespec now;
    do {
        for (volatile int step = 0; step < 100000; step++) {}
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    } while (now.tv_sec + now.tv_nsec / 1e9 < seconds);
}

/* Leaks until the folder has a file `stop`, or for a minute. */
static void leaks(void) {
    for (int round = 0; round < 6000 && access("stop", F_OK); round++) {
        keeps(10000);
        usleep(10000);
    }
}

static void count(int signal) {
    (void)signal;
    signals++;
}

static void describes_itself(int count, char **words) {
    struct sigaction action;
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int signal = 1; signal < 32; signal++) {
        sigaction(signal, NULL, &action);
        putchar(sigismember(&blocked, signal) ? 'b' : action.sa_handler == SIG_IGN ? 'i' : action.sa_handler ? 'h' : '.');
    }
    for (int descriptor = 0; descriptor < 64; descriptor++) {
        putchar(fcntl(descriptor, F_GETFD) < 0 ? '.' : isatty(descriptor) ? 't' : 'o');
    }
    for (int at = 0; at < count; at++) {
        printf("\n%s", words[at]);
    }
}

int main(int argc, char **argv) {
    const char *habit = argv[1];
    if (!strcmp(habit, "allocates")) {
        allocates();
    } else if (!strcmp(habit, "computes")) {
        keeps(100);
        computes(0.5);
    } else if (!strcmp(habit, "leaks")) {
        leaks();
    } else if (!strcmp(habit, "crashes")) {
        raise(SIGSEGV);
    } else if (!strcmp(habit, "describes-itself")) {
        describes_itself(argc, argv);
    } else if (!strcmp(habit, "counts-signals")) {
        signal(SIGTERM, count);
        fputs("ready\n", stderr);
        while (!signals) usleep(1000);
        for (int round = 0; round < 50; round++) usleep(10000);
        return 10 + signals;
    } else if (!strcmp(habit, "closes-stdout")) {
        close(1);
        leaks();
    } else if (!strcmp(habit, "forks-a-worker")) {
        if (!fork()) leaks(); else wait(NULL);
    } else if (!strcmp(habit, "becomes-a-daemon")) {
        if (!daemon(1, 0)) leaks();
    }
    return 0;
}
