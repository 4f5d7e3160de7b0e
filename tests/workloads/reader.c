/* Spends its time in read(2). */
#include <fcntl.h>
#include <unistd.h>

static char buffer[1 << 20];

__attribute__((noipa)) long fill(int zeros) { return read(zeros, buffer, sizeof buffer) + 1; }

int main(void) {
    int zeros = open("/dev/urandom", O_RDONLY);
    for (int round = 0; round < 300; round++) fill(zeros);
    return 0;
}
