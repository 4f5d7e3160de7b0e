// For each argument: loads a BPF program of that name, runs it for a while, and unloads it.
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LENGTH = 2000 };

static int run(const char *name) {
    static struct bpf_insn code[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
    code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};

    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
                           .insn_cnt = LENGTH,
                           .insns = (unsigned long)code,
                           .license = (unsigned long)"MIT"};
    strncpy(load.prog_name, name, sizeof load.prog_name - 1);
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (program < 0) return -1;

    // The thread's name tells which program its samples should name.
    prctl(PR_SET_NAME, name);
    static char packet[64];
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;) {
        union bpf_attr test;
        memset(&test, 0, sizeof test);
        test.test.prog_fd = program;
        test.test.data_in = (unsigned long)packet;
        test.test.data_size_in = sizeof packet;
        test.test.repeat = 1000;
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &test, sizeof test) < 0) return -1;
    }
    close(program);
    // Time for the kernel to free its addresses, so that the next program gets them.
    return usleep(200000);
}

int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        if (run(names[i]) < 0) {
            perror(names[i]);
            return 1;
        }
    }
    return 0;
}
