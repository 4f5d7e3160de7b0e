/* Walks random paths of a tree of calls. Usage: many_stacks SECONDS THREADS DEPTH [PATHS] */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noipa))
typedef unsigned long word;

KEPT word leaf(word state) {
    for (int round = 0; round < 20000; round++) state = state * 6364136223846793005UL + (state >> 29);
    return state;
}

word left(word, int), right(word, int);
#define DESCEND (depth == 0 ? leaf(path) : (path & 1 ? left : right)(path >> 1 | path << 63, depth - 1))
KEPT word left(word path, int depth) { return DESCEND + 1; }
KEPT word right(word path, int depth) { return DESCEND + 2; }

static double seconds;
static int depth;
static word paths = -1;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

KEPT void *wander(void *seed) {
    word state = (word)seed * 2 + 1;
    for (double end = now() + seconds; now() < end;) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        left(state % paths, depth);
    }
    return 0;
}

int main(int argc, char **argv) {
    seconds = atof(argv[1]), depth = atoi(argv[3]);
    if (argc > 4) paths = atol(argv[4]);
    int count = atoi(argv[2]);
    pthread_t threads[count];
    for (long index = 0; index < count; index++) pthread_create(&threads[index], 0, wander, (void *)index);
    for (int index = 0; index < count; index++) pthread_join(threads[index], 0);
    return 0;
}
