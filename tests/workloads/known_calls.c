// Direct calls, calls through pointers, a tail call, a shared leaf and recursion, for the number of
// seconds given. The tests list every call that it can make.
#include <stdlib.h>
#include <time.h>

#define FUNCTION __attribute__((noipa))
#define SPIN(rounds) for (int i = 0; i < rounds; i++) sink += i

static volatile unsigned long sink;

FUNCTION void never_called(void) { SPIN(1); }
FUNCTION void shared_leaf(void) { SPIN(2000); }
FUNCTION void next_token(void) { SPIN(3000); }
FUNCTION void finish(void) { SPIN(1000); }
FUNCTION void on_key(void) { SPIN(1500); }
FUNCTION void on_value(void) { SPIN(2500); }

FUNCTION void emit(void) {
    shared_leaf();
    SPIN(500);
}

FUNCTION void parse(void) {
    next_token();
    emit();
    finish();
}

FUNCTION void read_key(void (*handler)(void)) {
    handler();
    SPIN(100);
}

FUNCTION void read_value(void (*handler)(void)) {
    handler();
    SPIN(200);
}

FUNCTION void descend(int depth) {
    if (depth) descend(depth - 1);
    else shared_leaf();
    SPIN(300);
}

int main(int argc, char **argv) {
    clock_t end = clock() + atof(argv[argc - 1]) * CLOCKS_PER_SEC;
    while (clock() < end) {
        for (int round = 0; round < 200; round++) {
            parse();
            read_key(on_key);
            read_value(on_value);
            descend(3);
        }
    }
}
