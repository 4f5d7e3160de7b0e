// Two loops: one begins with a load, and the other never touches memory.
#include <stdlib.h>
#include <sys/syscall.h>

#define FUNCTION __attribute__((noipa))

FUNCTION void loads(long rounds) {
    static long word;
    __asm__ volatile("1: mov %1, %%rax; dec %0; jnz 1b" : "+r"(rounds) : "m"(word) : "rax");
}

// It ends the process, since a return is a load.
FUNCTION void sums(long rounds) {
    __asm__ volatile("1: add %0, %%rax; dec %0; jnz 1b" : "+r"(rounds)::"rax");
    __asm__ volatile("syscall" ::"a"(SYS_exit_group), "D"(0));
    __builtin_unreachable();
}

int main(int argc, char **argv) {
    loads(atol(argv[argc - 1]));
    sums(atol(argv[argc - 1]));
}
