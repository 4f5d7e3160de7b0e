// Calls that the machine code cannot tell apart, since both callers call through a pointer.
// `short_leaf` is reached only from `first`, and `long_leaf` only from `second`.
#include <stdlib.h>

static volatile unsigned long sink;

void short_leaf(void) {
    for (int i = 0; i < 3000; i++) sink++;
}

void long_leaf(void) {
    for (int i = 0; i < 6000; i++) sink++;
}

void first(void (*leaf)(void)) { leaf(); }

void second(void (*leaf)(void)) { leaf(); }

// The work is fixed, not the time, so that a slow machine gives more samples and not fewer.
int main(int argc, char **argv) {
    for (int rounds = atoi(argv[argc - 1]); rounds > 0; rounds--) {
        first(short_leaf);
        second(long_leaf);
    }
}
