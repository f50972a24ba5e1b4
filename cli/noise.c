#include "noise.h"

#include <string.h>

#define SPREAD UINT64_C(0x9E3779B97F4A7C15)

static uint64_t word_at(uint64_t offset, uint64_t generation) {
    uint64_t mixed = ((offset / 8) + 1 + (generation << 40)) * SPREAD;
    return mixed ^ (mixed >> 29);
}

static char byte_at(uint64_t offset, uint64_t generation) {
    uint64_t word = word_at(offset, generation);
    return ((const char *)&word)[offset % 8];
}

void noise_fill(char *bytes, uint64_t offset, uint64_t size, uint64_t generation) {
    uint64_t at = 0;
    for (; at < size && (offset + at) % 8 != 0; at++) {
        bytes[at] = byte_at(offset + at, generation);
    }
    for (; at + 8 <= size; at += 8) {
        uint64_t word = word_at(offset + at, generation);
        memcpy(bytes + at, &word, 8);
    }
    for (; at < size; at++) {
        bytes[at] = byte_at(offset + at, generation);
    }
}

/* Each step permutes the numbers below a power of two. Repeating until the result is in range
 * makes that a permutation of the range. */
uint64_t noise_shuffle(uint64_t index, uint64_t count) {
    int bits = 64 - __builtin_clzll(count);
    do {
        for (int step = 0; step < 3; step++) {
            index = ((index + 1) * SPREAD) & (UINT64_MAX >> (64 - bits));
            index ^= index >> ((bits + 1) / 2);
        }
    } while (index >= count);
    return index;
}
