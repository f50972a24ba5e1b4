/* Numbers, noise, and memory on either kind of heap. */
#include "gpu.h"
#include "suite.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void pause_for(double seconds) {
    long nanoseconds = (long)(seconds * 1e9);
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

uint64_t mix(uint64_t number) {
    number = (number + 1) * 0x9E3779B97F4A7C15;
    number = (number ^ number >> 32) * 0x9E3779B97F4A7C15;
    return number ^ number >> 29;
}

uint64_t round_up(uint64_t number, uint64_t unit) {
    return (number + unit - 1) / unit * unit;
}

uint64_t extent(uint64_t rows, uint64_t row_size, uint64_t pitch) {
    return rows ? (rows - 1) * pitch + row_size : 0;
}

bool is_thorough(void) {
    return suite.rounds >= 100000;
}

bool is_full_size(void) {
    return is_thorough() || (me.test->flags & FULL_SIZE);
}

bool is_hasty(void) {
    return suite.rounds < 32;
}

/* compute-sanitizer's synccheck takes GPU memory for every node of a graph, so those get fewer. */
bool is_sampled(uint64_t index) {
    uint64_t one_in = is_hasty() ? 24 : me.actor.way == BY_GRAPH ? 16 : 8;
    return is_thorough() || mix(index * 8 + me.actor.way) % one_in == 0;
}

void *zeroed(uint64_t size) {
    void *memory = calloc(size + 8, 1);
    if (!memory) {
        abort();
    }
    return memory;
}

/* The buffer is this thread's alone, and checking each store would take most of a sanitized run. */
__attribute__((no_sanitize("address", "thread", "undefined"))) char *noise(uint64_t size,
                                                                           uint64_t seed) {
    uint64_t *words = zeroed(size);
    uint64_t state = mix(seed * 8 + me.actor.way) | 1;
    for (uint64_t i = 0; i * 8 < size; i++) {
        state ^= state << 13;
        state ^= state >> 7;
        words[i] = state ^= state << 17;
    }
    return (char *)words;
}

char *symmetric(uint64_t size) {
    void *memory = NULL;
    MUST(ww_heap_alloc(&memory, me.heap, size, 256));
    return memory;
}

ww_address at(const void *memory, int pe) {
    return ww_heap_at(me.heap, memory, pe);
}

void store(void *destination, const void *source, uint64_t size) {
    MUST(size <= ARENA ? WW_OK : WW_ERR_INVALID);
    memcpy(suite.on_gpu ? me.bounce : destination, source, size);
    if (suite.on_gpu) {
        gpu_copy(destination, me.bounce, size);
    }
}

static const char *readable(const void *source, uint64_t size) {
    MUST(size <= ARENA ? WW_OK : WW_ERR_INVALID);
    if (!suite.on_gpu) {
        return source;
    }
    gpu_copy(me.bounce, source, size);
    return me.bounce;
}

void load(void *destination, const void *source, uint64_t size) {
    memcpy(destination, readable(source, size), size);
}

uint64_t load_word(const void *source, unsigned size) {
    uint64_t word = 0;
    load(&word, source, size);
    return word;
}

uint64_t common_start(const char *found, const char *expected, uint64_t size) {
    uint64_t offset = memcmp(found, expected, size) == 0 ? size : 0;
    while (offset < size && found[offset] == expected[offset]) {
        offset++;
    }
    return offset;
}

uint64_t difference(const void *memory, const char *expected, uint64_t size) {
    return common_start(readable(memory, size), expected, size);
}
