/* Samples a single-threaded arm64 command at each instruction that it meets, and keeps the truth.
 *
 * The truth owes nothing to unwind information: the command is single-stepped from its entry point,
 * and each call and return that it makes is noted. Writes `truth.jsonl`, and the same samples in
 * three recordings: `dump.data`, as from `perf record --call-graph dwarf`; `link.data`, as from
 * `perf record -g`; and `walk.data`, as from that before perf 5.17, which saved no link register.
 *
 * usage: shadow_stack SAMPLES PROGRAM ARGUMENT...
 */
#define _GNU_SOURCE
#include <asm/ptrace.h>
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DEPTH = 127, MAX_DUMP = 60000, FP = 29, LINK = 30, BREAK = 0xd4200000 };
/* A function runs on to its end after so many steps that show nothing new, or so many calls of it. */
enum { PATIENCE = 400, CALLS = 2 };
enum form { DUMP, WITH_LINK, WALK, FORMS };

struct call { uint64_t return_address, sp; };

static pid_t child;
static int memory, depth;
static struct user_pt_regs regs;
static struct call calls[MAX_DEPTH];
static FILE *recordings[FORMS];

static void read_registers(int set, void *into, size_t size) {
    ptrace(PTRACE_GETREGSET, child, set, &(struct iovec){into, size});
}

static int resume(int request) {
    int status;
    if (ptrace(request, child, 0, 0) || waitpid(child, &status, 0) < 0 || !WIFSTOPPED(status)) return 0;
    read_registers(NT_PRSTATUS, &regs, sizeof regs);
    return 1;
}

/* A deeper call of the same function may come there first. */
static int run_to(struct call place) {
    uint32_t original, trap = BREAK;
    if (pread(memory, &original, 4, place.return_address) != 4) err(1, "reading code");
    while (regs.pc != place.return_address || regs.sp < place.sp) {
        if (regs.pc == place.return_address && !resume(PTRACE_SINGLESTEP)) return 0;
        if (pwrite(memory, &trap, 4, place.return_address) != 4 || !resume(PTRACE_CONT) ||
            pwrite(memory, &original, 4, place.return_address) != 4)
            return 0;
    }
    return 1;
}

static int step(void) {
    uint64_t next = regs.pc + 4;
    if (!resume(PTRACE_SINGLESTEP)) return 0;
    if (regs.regs[LINK] == next && regs.pc != next) {
        if (depth == MAX_DEPTH) errx(1, "the stack is too deep");
        calls[depth++] = (struct call){next, regs.sp};
    }
    return 1;
}

static void forget_ended_calls(void) {
    if (depth && regs.pc == calls[depth - 1].return_address && regs.sp == calls[depth - 1].sp) depth--;
    /* longjmp. */
    while (depth && regs.sp > calls[depth - 1].sp) depth--;
}

static int count_visit(uint64_t address) {
    static struct { uint64_t address, visits; } seen[1 << 20];
    size_t slot = address * 0x9e3779b97f4a7c15 >> 44;
    while (seen[slot].address && seen[slot].address != address) slot = (slot + 1) % (1 << 20);
    seen[slot].address = address;
    return ++seen[slot].visits;
}

/* As `perf_callchain_user` does. */
static int walk(uint64_t *chain) {
    struct user_pac_mask masks = {0};
    uint64_t record[2], frame = regs.regs[FP];
    int length = 0;
    read_registers(NT_ARM_PAC_MASK, &masks, sizeof masks);
    chain[length++] = PERF_CONTEXT_USER;
    chain[length++] = regs.pc;
    while (length <= MAX_DEPTH && frame && frame % 8 == 0 && pread(memory, record, 16, frame) == 16) {
        chain[length++] = record[1] & ~masks.insn_mask;
        if (record[0] <= frame) break;
        frame = record[0];
    }
    return length;
}

static void write_record(enum form form, uint32_t type, const void *body, size_t size) {
    struct perf_event_header header = {type, PERF_RECORD_MISC_USER, sizeof header + size};
    fwrite(&header, sizeof header, 1, recordings[form]);
    fwrite(body, size, 1, recordings[form]);
}

static void write_sample(FILE *truth, uint64_t stack_end) {
    static uint64_t words[8192] = {0};
    fprintf(truth, "[%llu", regs.pc);
    for (int index = depth; index--;) fprintf(truth, ",%lu", calls[index].return_address);
    fputs("]\n", truth);
    words[0] = regs.pc;
    words[1] = (uint64_t)child << 32 | child;
    size_t used = 3 + (words[2] = walk(words + 3));
    write_record(WALK, PERF_RECORD_SAMPLE, words, 8 * used);
    words[used++] = PERF_SAMPLE_REGS_ABI_64;
    words[used++] = regs.regs[LINK];
    write_record(WITH_LINK, PERF_RECORD_SAMPLE, words, 8 * used);

    size_t size = stack_end - regs.sp;
    words[2] = 0;
    words[3] = PERF_SAMPLE_REGS_ABI_64;
    memcpy(words + 4, &regs, 8 * 33);
    if (size > MAX_DUMP || pread(memory, words + 38, size, regs.sp) < 0) errx(1, "the stack is too large");
    words[37] = words[38 + size / 8] = size;
    write_record(DUMP, PERF_RECORD_SAMPLE, words, 8 * 39 + size);
}

static void write_mappings(void) {
    char line[512], permissions[5];
    sprintf(line, "/proc/%d/maps", child);
    FILE *maps = fopen(line, "r");
    while (maps && fgets(line, sizeof line, maps)) {
        struct { uint32_t pid, tid; uint64_t start, size, offset; char path[256]; } it = {child, child};
        if (sscanf(line, "%lx-%lx %4s %lx %*s %*s %255s", &it.start, &it.size, permissions, &it.offset, it.path) != 5 ||
            permissions[2] != 'x')
            continue;
        it.size -= it.start;
        for (enum form form = 0; form < FORMS; form++) write_record(form, PERF_RECORD_MMAP, &it, sizeof it);
    }
}

/* The file's header, and its one event. */
struct head {
    char magic[8];
    uint64_t size, attr_size, sections[6], features[4];
    struct perf_event_attr attr;
    uint64_t ids[2];
};

static void finish(enum form form) {
    enum { HEADER_ARCH = 6, HEADER_SIZE = 104, ATTR_SIZE = sizeof(struct head) - HEADER_SIZE };
    FILE *file = recordings[form];
    uint64_t end = ftell(file);
    struct { uint64_t section[2]; uint32_t length; char name[12]; } arch = {{end + 16, 16}, 12, "aarch64"};
    struct head head = {"PERFILE2", HEADER_SIZE, ATTR_SIZE, {HEADER_SIZE, ATTR_SIZE, sizeof head, end - sizeof head},
                        {1 << HEADER_ARCH}, {PERF_TYPE_SOFTWARE, sizeof head.attr, .sample_period = 1000, .exclude_kernel = 1}};
    head.attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN;
    if (form != WALK) head.attr.sample_type |= PERF_SAMPLE_REGS_USER;
    if (form == WITH_LINK) head.attr.sample_regs_user = 1 << LINK;
    if (form == DUMP) {
        head.attr.sample_type |= PERF_SAMPLE_STACK_USER;
        head.attr.sample_regs_user = (1ULL << 33) - 1;
        head.attr.sample_stack_user = MAX_DUMP;
        head.attr.exclude_callchain_user = 1;
    }
    fwrite(&arch, sizeof arch, 1, file);
    rewind(file);
    fwrite(&head, sizeof head, 1, file);
    if (fclose(file)) err(1, "writing a recording");
}

static uint64_t entry_point(void) {
    char path[64];
    Elf64_auxv_t entry = {0};
    sprintf(path, "/proc/%d/auxv", child);
    FILE *file = fopen(path, "r");
    while (file && entry.a_type != AT_ENTRY && fread(&entry, sizeof entry, 1, file)) continue;
    return entry.a_un.a_val;
}

int main(int argc, char **argv) {
    static const char *names[FORMS] = {"dump.data", "link.data", "walk.data"};
    char path[64];
    if (argc < 3) errx(2, "usage: shadow_stack SAMPLES PROGRAM ARGUMENT...");
    if (!(child = fork())) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execvp(argv[2], argv + 2);
        err(127, "%s", argv[2]);
    }
    waitpid(child, NULL, 0);
    sprintf(path, "/proc/%d/mem", child);
    FILE *truth = fopen("truth.jsonl", "w");
    if ((memory = open(path, O_RDWR)) < 0 || !truth || !run_to((struct call){entry_point(), 0})) err(1, "starting");
    for (enum form form = 0; form < FORMS; form++)
        if (!(recordings[form] = fopen(names[form], "w")) || setvbuf(recordings[form], malloc(1 << 20), _IOFBF, 1 << 20) ||
            fseek(recordings[form], sizeof(struct head), SEEK_SET))
            err(1, "%s", names[form]);
    write_mappings();
    uint64_t stack_end = regs.sp + 16;
    for (int wanted = atoi(argv[1]), stale = 0, last_depth = 0; wanted > 0; forget_ended_calls()) {
        int visits = count_visit(regs.pc);
        if (visits == 1) write_sample(truth, stack_end), wanted--, stale = 0;
        int skips = depth > last_depth ? visits > CALLS : depth && ++stale > PATIENCE;
        if (stale > PATIENCE) stale = 0;
        last_depth = depth;
        if (!(skips ? run_to(calls[depth - 1]) : step())) break;
    }
    kill(child, SIGKILL);
    for (enum form form = 0; form < FORMS; form++) finish(form);
    return fclose(truth) != 0;
}
