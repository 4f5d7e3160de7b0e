// Spins in a function that a test renames, under a thread name that tries to escape.
#include <sys/prctl.h>
#include <time.h>

__attribute__((noipa)) void renamed(void) {
    for (volatile int turn = 0; turn < 1000000; turn++) {
    }
}

int main(void) {
    prctl(PR_SET_NAME, "<b>\"';\n\033[2J\xff& 7");
    while (clock() < CLOCKS_PER_SEC / 4)
        renamed();
}
