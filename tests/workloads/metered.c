/* Runs a command and writes the CPU seconds that it used, so that a benchmark can tell a profiler's
 * own time from its workload's. Usage: metered RESULT_FILE COMMAND... */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    if (fork() == 0) return execvp(argv[2], argv + 2), 127;
    int status;
    struct rusage used;
    wait4(-1, &status, 0, &used);
    double seconds = used.ru_utime.tv_sec + used.ru_stime.tv_sec + (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
    FILE *result = fopen(argv[1], "w");
    return status || !result || fprintf(result, "%f", seconds) < 0 || fclose(result);
}
