/* Collective allocation, and pointers to peers. */
#include "suite.h"

#include <stdlib.h>
#include <string.h>

static uint64_t offset_of(const void *memory) {
    return (const char *)memory - ww_heap_pe(me.heap).base;
}

/* Blocks come and go at random. Each is symmetric, aligned, zeroed and apart from the others. */
static void churn(void) {
    enum {
        SLOTS = 12,
        MOST = 40000
    };
    char *blocks[SLOTS] = {0};
    uint64_t sizes[SLOTS] = {0};
    char *bytes = zeroed(MOST);
    for (uint64_t step = 0; step < (is_thorough() ? 120 : 30); step++) {
        uint64_t slot = mix(step) % SLOTS;
        if (blocks[slot]) {
            memset(bytes, (int)slot + 1, sizes[slot]);
            EQUAL(difference(blocks[slot], bytes, sizes[slot]), sizes[slot]);
            MUST(ww_heap_free(me.heap, blocks[slot]));
            blocks[slot] = NULL;
            continue;
        }
        uint64_t alignment = (uint64_t)1 << mix(step + 1000) % 19;
        sizes[slot] = 1 + mix(step + 2000) % MOST;
        MUST(ww_heap_alloc((void **)&blocks[slot], me.heap, sizes[slot], alignment));
        EQUAL((uintptr_t)blocks[slot] % (alignment < 256 ? 256 : alignment), 0);
        EQUAL(offset_of(blocks[slot]), value_of_pe(0, offset_of(blocks[slot])));
        memset(bytes, 0, sizes[slot]);
        EQUAL(difference(blocks[slot], bytes, sizes[slot]), sizes[slot]);
        meet();
        memset(bytes, (int)slot + 1, sizes[slot]);
        MUST(ww_heap_put(me.heap, at(blocks[slot], me.next), bytes, sizes[slot], WW_BLOCKING));
        meet();
    }
    for (int slot = 0; slot < SLOTS; slot++) {
        MUST(ww_heap_free(me.heap, blocks[slot]));
    }
    free(bytes);
    EQUAL(offset_of(symmetric(HEAP_SIZE)), 0);
}

/* A put right after the allocation must not be wiped by a slower PE's zeroing, and one before a
 * free must not land after it. */
static void is_a_barrier(void) {
    for (uint64_t round = 1; round <= 8; round++) {
        pause_for((int)round % me.count == me.pe ? 0.002 : 0);
        char *memory = symmetric(MIB);
        char *last = memory + MIB - 8;
        EQUAL(load_word(memory, 8), 0);
        MUST(ww_heap_put_value(me.heap, at(last, me.next), round, 8, WW_NONBLOCKING));
        char *other = symmetric(8);
        EQUAL(load_word(last, 8), round);
        MUST(ww_heap_free(me.heap, other));
        MUST(ww_heap_put_value(me.heap, at(memory, me.next), round, 8, WW_NONBLOCKING));
        MUST(ww_heap_free(me.heap, memory));
    }
}

static void exhaustion(void) {
    char *thirds[3];
    for (int i = 0; i < 3; i++) {
        thirds[i] = symmetric(HEAP_SIZE / 3);
    }
    void *memory = thirds[0];
    FAILS(ww_heap_alloc(&memory, me.heap, 1, 1), WW_ERR_NO_MEMORY, "WARPWAY_HEAP_SIZE");
    CHECK(!memory, "a failed allocation gave a pointer");
    FAILS(ww_heap_alloc(&memory, me.heap, UINT64_MAX, 1), WW_ERR_NO_MEMORY, "");
    MUST(ww_heap_free(me.heap, thirds[0]));
    MUST(ww_heap_free(me.heap, thirds[2]));
    FAILS(ww_heap_alloc(&memory, me.heap, HEAP_SIZE / 3 + 1, 1), WW_ERR_NO_MEMORY, "");
    MUST(ww_heap_free(me.heap, thirds[1]));
    MUST(ww_heap_free(me.heap, symmetric(HEAP_SIZE)));

    symmetric(1);
    MUST(ww_heap_alloc(&memory, me.heap, 1, 2 * MIB));
    EQUAL((uintptr_t)memory % (2 * MIB), 0);
    MUST(ww_heap_alloc(&memory, me.heap, 0, 1));
    CHECK(!memory, "no bytes gave a pointer");
}

static void bad_arguments(void) {
    void *memory = NULL;
    FAILS(ww_heap_alloc(&memory, me.heap, 8, 48), WW_ERR_INVALID, "alignment");
    FAILS(ww_heap_alloc(&memory, me.heap, 8, 4 * MIB), WW_ERR_INVALID, "alignment");
    char *block = symmetric(1024);
    FAILS(ww_heap_free(me.heap, block + 256), WW_ERR_INVALID, "");
    FAILS(ww_heap_free(me.heap, me.outside), WW_ERR_INVALID, "");
    MUST(ww_heap_free(me.heap, block));
    FAILS(ww_heap_free(me.heap, block), WW_ERR_INVALID, "");
    EQUAL(offset_of(symmetric(HEAP_SIZE)), 0);
}

static void mismatches(void) {
    bool odd = me.pe == me.count - 1;
    char *blocks[2] = {symmetric(256), symmetric(256)};
    void *memory = NULL;
    FAILS(ww_heap_alloc(&memory, me.heap, odd ? 1001 : 1000, 256), WW_ERR_INVALID, "PE ");
    FAILS(ww_heap_alloc(&memory, me.heap, odd ? 0 : 1000, 256), WW_ERR_INVALID, "PE ");
    FAILS(ww_heap_alloc(&memory, me.heap, 1000, odd ? 512 : 256), WW_ERR_INVALID, "PE ");
    FAILS(ww_heap_alloc(&memory, me.heap, 1000, odd ? 3 : 256), WW_ERR_INVALID, "");
    FAILS(ww_heap_free(me.heap, blocks[odd]), WW_ERR_INVALID, "PE ");
    FAILS(ww_heap_free(me.heap, odd ? me.outside : blocks[0]), WW_ERR_INVALID, "");
    FAILS(odd ? ww_heap_free(me.heap, blocks[0]) : ww_heap_alloc(&memory, me.heap, 256, 256),
          WW_ERR_INVALID, "PE ");
    MUST(ww_heap_check(me.heap));
    MUST(ww_heap_free(me.heap, blocks[0]));
    MUST(ww_heap_free(me.heap, blocks[1]));
    EQUAL(offset_of(symmetric(HEAP_SIZE)), 0);
}

static void pointers(void) {
    uint64_t *words = (uint64_t *)symmetric(MOST_PES * sizeof *words);
    ww_pe self = ww_heap_pe(me.heap);
    begin();
    for (int pe = 0; pe < me.count; pe++) {
        add((call){POINTER, .local = (char *)&words[me.pe], .who = pe});
    }
    const call *bad = add((call){POINTER, .local = (char *)words, .who = me.count});
    add((call){POINTER, .local = (char *)words, .who = -1});
    add((call){POINTER, .local = self.base + self.size, .who = 0});
    add((call){POINTER, .local = me.outside, .who = 0});
    RUN();
    for (int i = 0; i < 4; i++) {
        EQUAL(bad[i].result, 0);
    }
    EQUAL(me.script->calls[me.pe].result, (uintptr_t)&words[me.pe]);
    for (int pe = 0; pe < me.count; pe++) {
        void *pointer = (void *)(uintptr_t)me.script->calls[pe].result;
        uint64_t value = 10 * pe + me.pe;
        CHECK(!pointer == is_far(pe), "the pointer to PE %d is %p", pe, pointer);
        if (pointer) {
            store(pointer, &value, 8);
        } else {
            MUST(ww_heap_put_value(me.heap, at(&words[me.pe], pe), value, 8, WW_BLOCKING));
        }
    }
    meet();
    for (int pe = 0; pe < me.count; pe++) {
        EQUAL(load_word(&words[pe], 8), 10 * me.pe + pe);
    }
    MUST(ww_heap_free(me.heap, words));
}

const test allocation_tests[] = {{"alloc/churn", churn, BLOCKING},
                                 {"alloc/is-a-barrier", is_a_barrier, BLOCKING},
                                 {"alloc/exhaustion", exhaustion, BLOCKING},
                                 {"alloc/bad-arguments", bad_arguments, BLOCKING},
                                 {"alloc/mismatches", mismatches, BLOCKING, .least_pes = 2},
                                 {"alloc/pointers", pointers, BLOCKING | THREAD},
                                 {0}};
