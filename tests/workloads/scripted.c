// Does what its arguments say, in order. Its time is spent in a function that is not exported, and
// whose name is set with -DNAME, so that each build can be told from the others.
//
//   spin MS       spin for so much CPU time
//   calls MS      the same, in calls through the PLT and into the vDSO
//   jit MS        the same, in anonymous memory at JIT_CODE
//   load LIB MS   dlopen a build of this file, spin in it, and dlclose it
//   exec PROGRAM  go on with the remaining arguments in another program
//   orphan        go on in a second thread, once the main thread has exited
//   ready         print a line
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifndef NAME
#define NAME hidden_work
#endif
#define JIT_CODE ((void *)0x10000000)

static volatile unsigned long sink;

static long cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

#define REPEAT_FOR(ms) for (long end = cpu_microseconds() + (ms)*1000; cpu_microseconds() < end;)

static inline __attribute__((always_inline)) void inlined_step(void) {
    for (int i = 0; i < 100000; i++) sink += i;
}

// It lies just before NAME, so it is the nearest exported name.
void exported_neighbour(void) { sink++; }

static __attribute__((noipa)) void NAME(long ms) { REPEAT_FOR(ms) inlined_step(); }

__attribute__((noipa)) void exported_entry(long ms) {
    NAME(ms);
    sink++;
}

// A cheap function of the C library, under a name that the compiler knows nothing about.
extern void *library_call(void) __asm__("__errno_location");

static void calls(long ms) {
    struct timespec now;
    REPEAT_FOR(ms) for (int i = 0; i < 1000; i++) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        for (int j = 0; j < 100; j++) sink += (unsigned long)library_call();
    }
}

static void jit(long ms) {
    // mov $100000,%ecx; 1: dec %ecx; jnz 1b; ret
    static const unsigned char code[] = {0xb9, 0xa0, 0x86, 0x01, 0x00, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
    void *page = mmap(JIT_CODE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(page, code, sizeof code);
    REPEAT_FOR(ms)((void (*)(void))page)();
}

static void load(const char *path, long ms) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) abort();
    ((void (*)(long))dlsym(library, "exported_entry"))(ms);
    dlclose(library);
}

static pthread_t main_thread;
static void run(char **words);

static void *run_orphaned(void *words) {
    pthread_join(main_thread, NULL);
    run(words);
    exit(0);
}

static void run(char **words) {
    for (const char *word; (word = *words++);) {
        if (!strcmp(word, "spin")) {
            exported_entry(atol(*words++));
        } else if (!strcmp(word, "calls")) {
            calls(atol(*words++));
        } else if (!strcmp(word, "jit")) {
            jit(atol(*words++));
        } else if (!strcmp(word, "load")) {
            load(words[0], atol(words[1]));
            words += 2;
        } else if (!strcmp(word, "exec")) {
            execv(words[0], words);
            abort();
        } else if (!strcmp(word, "orphan")) {
            pthread_t thread;
            main_thread = pthread_self();
            pthread_create(&thread, NULL, run_orphaned, words);
            pthread_exit(NULL);
        } else if (!strcmp(word, "ready")) {
            puts("ready");
            fflush(stdout);
        } else {
            abort();
        }
    }
}

int main(int count, char **words) {
    run(words + (count > 0));
    return 0;
}
