// Makes many of one thing. It is its own library, with -DLIBRARY.
// usage: crowds libraries FILE COUNT | mappings COUNT | processes COUNT | threads COUNT | regions FILE COUNT
//      | growth FILE COUNT
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

#ifdef LIBRARY
// It needs no relocation, and starts the file's second page.
KEPT long work(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {}
    return rounds;
}
#else
static KEPT void spin(long microseconds) {
    for (clock_t end = clock() + microseconds; clock() < end;)
        for (volatile int round = 0; round < 10000; round++) {}
}

static KEPT void steady(void) { spin(100); __asm__(""); }

static long (*map_code(const char *path, off_t offset))(long) {
    int file = open(path, O_RDONLY);
    void *code = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, offset);
    return close(file), code;
}

// Works in the first and the last, and then a little in each.
static KEPT void libraries(const char *path, int count) {
    long (**all)(long) = calloc(count, sizeof *all);
    for (int number = 0; number < count; number++) {
        char name[4096];
        snprintf(name, sizeof name, "%s.%d", path, number);
        int from = open(path, O_RDONLY), to = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0755);
        sendfile(to, from, 0, 1 << 24), close(from), close(to);
        all[number] = map_code(name, 4096);
    }
    all[0](200000000), all[count - 1](200000000);
    for (int number = 0; number < count; number++) all[number](50000);
}

// Each child is sampled once or twice and then waits, beside a parent that is sampled all along.
static void processes(int count) {
    int ends[2];
    if (pipe(ends)) exit(1);
    for (int number = 0; number < count; number++, steady())
        if (!fork()) spin(700), close(ends[1]), _exit(read(ends[0], ends, 1));
    close(ends[1]);
    while (wait(0) > 0) {}
}

static void *spin_and_pause(void *unused) {
    for (volatile int round = 0; round < 1000000; round++) {}
    pause();
    return unused;
}

// Each is sampled a few times, and lives until the end.
static void threads(int count) {
    pthread_t thread;
    for (int number = 0; number < count; number++, usleep(1000))
        if (pthread_create(&thread, 0, spin_and_pause, 0)) exit(1);
}

// Beside many mappings, it works in one that then grows, and goes on in the new part.
static KEPT void growth(const char *path, int count) {
    enum { PIECE = 65536 };
    for (int number = 0; number < count; number++) map_code(path, 0);
    char *code = mmap(0, 2 * PIECE, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 4096);
    for (char *piece = code; piece < code + 2 * PIECE; piece += PIECE) {
        if (mprotect(piece, PIECE, PROT_READ | PROT_EXEC)) exit(1);
        for (clock_t end = clock() + 700000; clock() < end;) ((long (*)(long))piece)(20000000);
    }
}

int main(int argc, char **argv) {
    int count = atoi(argv[argc - 1]);
    if (!strcmp(argv[1], "libraries")) libraries(argv[2], count);
    if (!strcmp(argv[1], "processes")) processes(count);
    if (!strcmp(argv[1], "growth")) growth(argv[2], count);
    if (!strcmp(argv[1], "threads")) threads(count);
    for (int number = 0; number < count; number++) {
        if (!strcmp(argv[1], "mappings")) map_code(argv[0], 0), spin(10);
        if (!strcmp(argv[1], "regions")) map_code(argv[2], 4096 + number * 65536l)(2000000), steady();
    }
    return 0;
}
#endif
