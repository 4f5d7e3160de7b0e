/* One long task and a row of short ones take turns to run. Prints the CPU seconds of each side.
 * Usage: relay forks|threads SECONDS MEAN_MICROSECONDS_A_TURN */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
static long turn_ns;
static struct { long in_long, in_short; } *used;

static long thread_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

KEPT long take_turn(void) {
    long start = thread_ns(), passed = 0;
    for (; passed < turn_ns; passed = thread_ns() - start)
        for (volatile int round = 0; round < 10000; round++) continue;
    return passed;
}

KEPT void long_turn(void) { used->in_long += take_turn(); }

KEPT void *short_turn(void *unused) {
    used->in_short += take_turn();
    return unused;
}

static void in_thread(void) {
    pthread_t thread;
    if (pthread_create(&thread, 0, short_turn, 0)) exit(1);
    pthread_join(thread, 0);
}

static void in_child(void) {
    pid_t child = fork();
    if (child < 0) exit(1);
    if (child == 0) short_turn(0), _exit(0);
    waitpid(child, 0, 0);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    void (*start_short)(void) = strcmp(argv[1], "forks") ? in_thread : in_child;
    long mean_ns = atol(argv[3]) * 1000;
    used = mmap(0, sizeof *used, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    srand48(1);
    while (used->in_long + used->in_short < atof(argv[2]) * 1e9) {
        /* Turns of one length can fall in step with the samples, which then favour one side. */
        turn_ns = mean_ns * (0.5 + drand48());
        long_turn();
        start_short();
    }
    printf("%f %f\n", used->in_long / 1e9, used->in_short / 1e9);
    return 0;
}
