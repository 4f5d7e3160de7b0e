// Holds a perf event of the type given, says so on standard output, and waits to be killed.
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct perf_event_attr attr = {.size = sizeof attr, .type = argc > 1 ? atoi(argv[1]) : 0};
    if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0) {
        perror("perf_event_open");
        return 1;
    }
    puts("holding");
    fflush(stdout);
    pause();
}
