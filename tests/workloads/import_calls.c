/* Spends ARGV[1] milliseconds of CPU time in each of two processes, under known callers. */
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static volatile unsigned long sink;

FRAME void leaf(void) {
    for (int i = 0; i < 20000; i++) sink += i;
}

FRAME void descend(int depth) {
    if (depth > 0) descend(depth - 1); else leaf();
    sink++;
}

FRAME void work(long milliseconds) {
    for (int round = 0; clock() < milliseconds * (CLOCKS_PER_SEC / 1000); round++) {
        descend(round % 5);
        for (int i = 0; i < 30; i++) getppid();
    }
}

int main(int argc, char **argv) {
    pid_t child = fork();
    work(argc > 1 ? atol(argv[1]) : 300);
    if (child > 0) waitpid(child, NULL, 0);
    return 0;
}
