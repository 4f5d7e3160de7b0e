/* Runs in an arm64 linker's veneer, if `.far` is linked out of a call's reach, and then in a fiber. */
#include <ucontext.h>

#define KEPT __attribute__((noipa))
static volatile long sink;

KEPT __attribute__((section(".far"))) void far_away(void) { sink++; }
KEPT void call_far(void) { for (int round = 0; round < 200000000; round++) far_away(); }
KEPT void fiber(void) { for (int round = 0; round < 100000000; round++) sink++; }

int main(void) {
    static char stack[1 << 16];
    ucontext_t caller, callee;
    call_far();
    getcontext(&callee);
    callee.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    callee.uc_link = &caller;
    makecontext(&callee, fiber, 0);
    return swapcontext(&caller, &callee);
}
