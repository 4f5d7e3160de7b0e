/* Times a page fault taken 32 frames deep. Usage: faults RESULT_FILE
 * Writes the median of many batches, in nanoseconds a fault. Build with frame pointers. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { PAGE = 4096, PAGES = 256, BATCHES = 801, DEPTH = 30 };
static double batches[BATCHES];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

__attribute__((noipa)) long descend(int depth, volatile char *pages) {
    volatile long locals[4] = {depth};
    if (depth > 0) return descend(depth - 1, pages) + locals[0];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now();
        for (int page = 0; page < PAGES; page++) locals[1] += pages[page * PAGE];
        batches[batch] = (now() - start) / PAGES;
        madvise((void *)pages, PAGES * PAGE, MADV_DONTNEED);
    }
    return 0;
}

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    descend(DEPTH, mmap(0, PAGES * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    qsort(batches, BATCHES, sizeof *batches, compare);
    FILE *result = fopen(argv[1], "w");
    return !result || fprintf(result, "%f", batches[BATCHES / 2]) < 0 || fclose(result);
}
