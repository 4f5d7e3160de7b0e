// Calls that the machine code cannot tell apart, since both callers call through a pointer.
// `short_leaf` is reached only from `first`, and `long_leaf` only from `second`.
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

void short_leaf(void) {
    for (int i = 0; i < 3000; i++) sink++;
}

void long_leaf(void) {
    for (int i = 0; i < 6000; i++) sink++;
}

void first(void (*leaf)(void)) { leaf(); }

void second(void (*leaf)(void)) { leaf(); }

int main(int argc, char **argv) {
    clock_t end = atof(argv[argc - 1]) * CLOCKS_PER_SEC;
    while (clock() < end) {
        for (int i = 0; i < 200; i++) {
            first(short_leaf);
            second(long_leaf);
        }
    }
}
