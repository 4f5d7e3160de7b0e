// Goes through its arguments, such as `calm 1 spike 0.5 nap 2`: each a function and its seconds.
// `worker 2` starts a thread of that name, which spins in `chore` meanwhile.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

#define SPINNER(name)                                              \
    __attribute__((noipa)) void name(double seconds) {             \
        for (double end = now() + seconds; now() < end;)           \
            for (volatile int turn = 0; turn < 100000; turn++) {   \
            }                                                      \
    }

SPINNER(calm)
SPINNER(spike)
SPINNER(chore)

__attribute__((noipa)) void nap(double seconds) {
    usleep(seconds * 1e6);
    __asm__ volatile("");
}

static void *work(void *seconds) {
    pthread_setname_np(pthread_self(), "worker");
    chore(atof(seconds));
    return NULL;
}

int main(int count, char **words) {
    pthread_t thread;
    for (int index = 1; index + 1 < count; index += 2) {
        const char *name = words[index];
        if (!strcmp(name, "worker"))
            pthread_create(&thread, NULL, work, words[index + 1]);
        else
            (!strcmp(name, "calm") ? calm : !strcmp(name, "spike") ? spike : nap)(atof(words[index + 1]));
    }
}
