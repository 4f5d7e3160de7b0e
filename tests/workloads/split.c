/* Splits its time 60/30/10 over three call paths. Usage: split SECONDS [THREADS] */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noipa))
static volatile unsigned long calls;

KEPT unsigned long spin(unsigned long rounds) {
    unsigned long state = rounds;
    while (rounds--) state = state * 6364136223846793005UL + (state >> 29);
    return state;
}

/* The work after each call keeps it from becoming a jump. */
KEPT void tokenize(unsigned long unit) { calls += spin(6 * unit); }
KEPT void parse(unsigned long unit) { tokenize(unit), calls++; }
KEPT void render(unsigned long unit) { calls += spin(3 * unit); }
KEPT void flush(unsigned long unit) { calls += spin(unit); }

static double seconds;

KEPT void *work(void *unused) {
    struct timespec used = {0};
    /* Rounds of uneven length, so that none keeps step with the sampling. */
    for (unsigned long round = 0; used.tv_sec + used.tv_nsec / 1e9 < seconds; round++) {
        unsigned long unit = 20000 + round * 7919 % 20000;
        parse(unit), render(unit), flush(unit);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return unused;
}

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    pthread_t thread;
    for (int extra = argc > 2 ? atoi(argv[2]) - 1 : 0; extra > 0; extra--) pthread_create(&thread, 0, work, 0);
    work(0);
    return 0;
}
