// Touches each page of one array once, and prints where the array is.
#include <stdio.h>
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 2000 };

_Alignas(PAGE) volatile char big_array[PAGES * PAGE];

__attribute__((noinline)) void touch_pages(void) {
    for (int page = 0; page < PAGES; page++) big_array[page * PAGE] = 1;
}

int main(void) {
    madvise((void *)big_array, sizeof big_array, MADV_NOHUGEPAGE);
    touch_pages();
    fprintf(stderr, "array at %p\n", (void *)big_array);
}
