// Runs the simulated PMU's guest: in its user code, at an address that is also a function of this
// program, and then in its kernel.
#include <stdio.h>

void never_called(void) {}

static void run_guest(unsigned long address) {
    FILE *control = fopen("/sys/module/precise_pmu/parameters/run_guest", "w");
    fprintf(control, "%lu", address);
    fclose(control);
}

int main(void) {
    // Often, so that the guest also stops between a record and its interrupt.
    for (int turn = 0; turn < 100; turn++) run_guest((unsigned long)never_called);
    for (int turn = 0; turn < 50; turn++) run_guest(0xffffffff81001000);
}
