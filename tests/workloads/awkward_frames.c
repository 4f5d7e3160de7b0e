/* Spends its time where unwinding is hard. Usage: awkward_frames MODE [DEPTH] */
#include <alloca.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEPT __attribute__((noipa))
static volatile long sink;

#ifdef __aarch64__
#define CLOCK_COST 10 /* It runs emulated. */
#define CALLEE_SAVED "x19", "x20", "x21", "x30"
#define BARE "stp x30,x19,[sp,#-32]!; str x29,[sp,#16]; mov x29,#1; bl spin; ldr x29,[sp,#16]; ldp x30,x19,[sp],#32"
#else
#define CLOCK_COST 1
#define CALLEE_SAVED "rbx", "r12", "r13", "r14", "r15"
#define BARE "push %rbp; push %rbx; sub $24,%rsp; mov $1,%ebp; call spin; add $24,%rsp; pop %rbx; pop %rbp"
#endif

KEPT void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC * 2 / 5; clock() < end;)
        for (int round = 0; round < 200000; round++) sink++;
}

/* Nearly all prologue and epilogue. */
KEPT void tiny(void) { __asm__ volatile("" ::: CALLEE_SAVED); }
KEPT void prologues(void) { for (long round = 0; round < 200000000; round++) tiny(); }

KEPT void stubs(void) { for (int round = 0; round < 200000000; round++) sink = abs(round); }

KEPT void clocks(void) {
    struct timespec time;
    for (int round = 0; round < 15000000 / CLOCK_COST; round++) clock_gettime(CLOCK_MONOTONIC, &time);
}

KEPT void handler(int number) { spin(), sink = number; }
KEPT void signals(int on_other_stack) {
    stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    sigaltstack(&other, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = on_other_stack ? SA_ONSTACK : 0}, 0);
    raise(SIGUSR1), sink++;
}

KEPT void use(char *bytes) { sink = (long)bytes; }
/* A realigned frame of variable size, with pages that are never touched. */
KEPT void realigned(int size, long a, long b, long c, long d, long e, long on_stack) {
    char aligned[64] __attribute__((aligned(64)));
    use(aligned), use(alloca(size)), spin(), sink = a + b + c + d + e + on_stack;
}

/* Assembly with no unwind information, which also spoils the frame pointer. */
void bare(void);
__asm__(".text\n.type bare,@function\nbare: " BARE "; ret\n.size bare,.-bare");

KEPT void recurse(int depth) { depth > 1 ? recurse(depth - 1) : spin(), sink++; }

KEPT void endless(void) { spin(), exit(0); }

int main(int argc, char **argv) {
    const char *mode = argv[1];
    if (!strcmp(mode, "prologues")) prologues();
    if (!strcmp(mode, "stubs")) stubs();
    if (!strcmp(mode, "clocks")) clocks();
    if (!strcmp(mode, "signals")) signals(0);
    if (!strcmp(mode, "altstack"))
        for (int left = argc > 2 ? atoi(argv[2]) : 1; left > 0; left--) signals(1);
    if (!strcmp(mode, "realigned")) realigned(20000, 1, 2, 3, 4, 5, 6);
    if (!strcmp(mode, "endless")) endless();
    if (!strcmp(mode, "bare")) bare();
    if (!strcmp(mode, "recurse") && argc > 2) recurse(atoi(argv[2]));
    return 0;
}
