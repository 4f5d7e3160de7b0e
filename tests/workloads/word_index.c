// Counts and ranks the words of a made-up text, for SECONDS of CPU time. It has short calls that
// a skid crosses, an inlined function, a global table and library calls.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CALLED __attribute__((noipa))
#define SLOTS 1024

struct slot {
    unsigned hash, count;
};

char text[1 << 16];
struct slot table[SLOTS];
static FILE *null;

static inline __attribute__((always_inline)) unsigned mix(unsigned state) {
    state ^= state << 13;
    state ^= state >> 17;
    return state ^ state << 5;
}

CALLED void make_text(unsigned seed) {
    for (size_t at = 0; at < sizeof text - 1; at++) {
        seed = mix(seed);
        text[at] = seed % 5 ? 'a' + seed / 5 % 3 : ' ';
    }
}

CALLED size_t next_word(const char **cursor) {
    while (**cursor == ' ')
        ++*cursor;
    size_t length = 0;
    while ((*cursor)[length] > ' ')
        length++;
    return length;
}

CALLED unsigned hash_word(const char *word, size_t length) {
    unsigned hash = 1;
    while (length--)
        hash = mix(hash + *word++);
    return hash;
}

CALLED void count_word(const char *word, size_t length) {
    unsigned hash = hash_word(word, length);
    table[hash % SLOTS].hash = hash;
    table[hash % SLOTS].count++;
}

CALLED void index_text(void) {
    const char *cursor = text;
    for (size_t length; (length = next_word(&cursor)); cursor += length)
        count_word(cursor, length);
}

CALLED int by_count(const void *left, const void *right) {
    return (int)((const struct slot *)right)->count - (int)((const struct slot *)left)->count;
}

CALLED void rank_words(void) {
    qsort(table, SLOTS, sizeof *table, by_count);
}

CALLED void print_ranking(void) {
    for (int rank = 0; rank < SLOTS / 2; rank++)
        fprintf(null, "%08x %u\n", table[rank].hash, table[rank].count);
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 1;
    null = fopen("/dev/null", "w");
    for (unsigned round = 1; clock() < seconds * CLOCKS_PER_SEC; round++) {
        memset(table, 0, sizeof table);
        make_text(round);
        index_text();
        rank_words();
        print_ranking();
    }
    return fclose(null);
}
