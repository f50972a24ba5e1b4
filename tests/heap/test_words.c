/* Values, atomics, signals, waits and tests. */
#include "elements.h"
#include "suite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const ww_dtype integers[] = {WW_DTYPE_U8,  WW_DTYPE_I8,  WW_DTYPE_U16, WW_DTYPE_I16,
                                    WW_DTYPE_U32, WW_DTYPE_I32, WW_DTYPE_U64, WW_DTYPE_I64};

static uint64_t low_bytes(uint64_t value, uint64_t size) {
    return value & UINT64_MAX >> (64 - 8 * size);
}

static uint64_t updated(uint64_t old, ww_atomic_op op, uint64_t operand, uint64_t expected) {
    const uint64_t results[] = {operand,       old + operand, old & operand,
                                old | operand, old ^ operand, old == expected ? operand : old};
    return results[op];
}

/* Every PE's memory starts alike, so what this PE does to the next is also what is done to it. */
static void add_update(char *memory, char *image, call c) {
    uint64_t offset = 32 * (uint64_t)me.script->count + 8 + mix(c.value) % 16 / c.size * c.size;
    uint64_t old = 0;
    memcpy(&old, image + offset, c.size);
    c.address = at(memory + offset, me.next);
    c.signal = (ww_signal){c.address, c.op, c.value};
    c.expected ^= old;
    add(c);
    me.script->strand++;
}

static void add_updates(char *memory, char *image) {
    for (unsigned i = 0; i < 32; i++) {
        add_update(memory, image,
                   (call){i % 2 ? GET_VALUE : PUT_VALUE, .size = 1 << i / 8, .value = mix(i)});
    }
    for (unsigned i = 0; i < 4; i++) {
        add_update(memory, image, (call){SIGNAL, .size = 8, .op = (int)i % 2, .value = mix(i)});
    }
    for (unsigned i = 0; i < 6 * 2 * 2 * 3; i++) {
        uint64_t size = i % 2 ? 8 : 4;
        const uint64_t misses[] = {0, 1, (uint64_t)1 << (8 * size - 1)};
        add_update(memory, image,
                   (call){i / 2 % 2 ? FETCH : ATOMIC, .size = size, .op = (int)i / 12,
                          .value = mix(i), .expected = misses[i / 4 % 3]});
    }
}

static void updates(void) {
    char *memory = symmetric(4 * KIB);
    char *image = noise(4 * KIB, 0);
    store(memory, image, 4 * KIB);
    begin();
    add_updates(memory, image);
    meet();
    RUN();
    meet();
    char found[4 * KIB];
    load(found, memory, sizeof found);
    for (const call *c = me.script->calls; c < me.script->calls + me.script->count; c++) {
        NOTE("%s of %" PRIu64 " bytes, op %d", verb_name(c->verb), c->size, c->op);
        uint64_t offset = c->address.offset - at(memory, 0).offset;
        uint64_t word = 0;
        memcpy(&word, image + offset, c->size);
        if (c->verb == FETCH || c->verb == GET_VALUE) {
            EQUAL(c->result, word);
        }
        word = c->verb == GET_VALUE ? word : updated(word, c->op, c->value, c->expected);
        memcpy(image + offset, &word, c->size);
        CHECK(memcmp(found + offset / 32 * 32, image + offset / 32 * 32, 32) == 0,
              "the word or its neighbours are wrong");
    }
    free(image);
    MUST(ww_heap_free(me.heap, memory));
}

/* Strands of all PEs contend for words on PE 0. */
static unsigned strands(void) {
    return !is_thorough() ? 16 : in_kernel() ? 512 : suite.on_gpu ? 64 : 4096;
}

static uint64_t hashed_results(verb what, int op) {
    uint64_t hash = 0;
    for (const call *c = me.script->calls; c < me.script->calls + me.script->count; c++) {
        hash += c->verb == what && c->op == op ? mix(c->result) : 0;
    }
    return sum_over_pes(hash);
}

/* Adds hand out each ticket once, swaps pass each value on once, and each word has one winner. */
static void contend_for_values(char *memory, unsigned size) {
    uint64_t total = (uint64_t)strands() * me.count;
    char *races = memory + 256;
    begin();
    for (uint64_t i = 0; i < strands(); i++, me.script->strand++) {
        uint64_t id = 1 + i * me.count + me.pe;
        add((call){FETCH, at(memory, 0), .size = size, .op = WW_ATOMIC_ADD, .value = 1});
        add((call){FETCH, at(memory + 8, 0), .size = size, .op = WW_ATOMIC_SET, .value = id});
        add((call){FETCH, at(races + i / 4 * size, 0), .size = size, .op = WW_ATOMIC_COMPARE_SWAP,
                   .value = id});
    }
    meet();
    RUN();
    uint64_t tickets = 0;
    for (uint64_t i = 0; i < total; i++) {
        tickets += mix(i);
    }
    EQUAL(hashed_results(FETCH, WW_ATOMIC_ADD), tickets);
    uint64_t last = value_of_pe(0, load_word(memory + 8, size));
    EQUAL(hashed_results(FETCH, WW_ATOMIC_SET) + mix(last), tickets + mix(total));
    uint64_t wins = 0;
    for (uint64_t i = 0; i < strands(); i++) {
        wins += me.script->calls[3 * i + 2].result == 0;
    }
    EQUAL(sum_over_pes(wins), strands() / 4);
}

/* Each strand owns a bit among the bits of others, and must always find it as it left it. */
static void contend_for_bits(char *memory, unsigned size) {
    unsigned owners = strands() < 64 ? strands() : 64;
    uint64_t repeats = strands() / owners;
    begin();
    me.script->repeats = repeats;
    for (uint64_t i = 0; i < owners; i++, me.script->strand++) {
        uint64_t id = i * me.count + me.pe;
        uint64_t bit = (uint64_t)1 << id % 32 * (size / 4);
        ww_address word = at(memory + 128 + id / 32 * 8, 0);
        add((call){ATOMIC, word, .size = size, .op = WW_ATOMIC_OR, .value = bit});
        add((call){.verb = FENCE});
        add((call){FETCH, word, .size = size, .op = WW_ATOMIC_XOR, .value = bit});
        add((call){FETCH, word, .size = size, .op = WW_ATOMIC_OR, .value = bit});
        add((call){ATOMIC, word, .size = size, .op = WW_ATOMIC_AND, .value = ~bit});
        add((call){ATOMIC, at(memory + 16, 0), .size = size, .op = WW_ATOMIC_ADD, .value = 1});
        add((call){SIGNAL, .signal = {at(memory + 24, 0), WW_ATOMIC_ADD, 1}});
        add((call){.verb = FENCE});
    }
    meet();
    RUN();
    meet();
    for (const call *c = me.script->calls; c < me.script->calls + me.script->count; c++) {
        if (c->verb == FETCH) {
            EQUAL(c->result & c->value, c->op == WW_ATOMIC_XOR ? c->value : 0);
        }
    }
    if (me.pe == 0) {
        EQUAL(load_word(memory + 16, size), repeats * owners * me.count);
        EQUAL(load_word(memory + 24, 8), repeats * owners * me.count);
        EQUAL(difference(memory + 128, (char[128]){0}, 128), 128);
    }
}

static void contention(void) {
    for (unsigned size = 4; size <= 8; size += 4) {
        NOTE("words of %u bytes", size);
        char *memory = symmetric(16 * KIB);
        contend_for_values(memory, size);
        contend_for_bits(memory, size);
        MUST(ww_heap_free(me.heap, memory));
    }
}

/* 0, 1, the largest and least signed values, and all ones. */
static uint64_t edge(ww_dtype dtype, unsigned which) {
    uint64_t top = (uint64_t)1 << (ww_dtype_bits(dtype) - 1);
    uint64_t bits = (uint64_t[]){0, 1, top - 1, top, 2 * top - 1}[which];
    bool negative = ordinal(dtype, bits) < ordinal(dtype, 0);
    return negative ? bits | ~(top - 1) : bits;
}

static bool holds(ww_dtype dtype, uint64_t word, ww_comparison comparison, uint64_t value) {
    uint64_t a = ordinal(dtype, word);
    uint64_t b = ordinal(dtype, value);
    return (bool[]){a == b, a != b, a > b, a <= b, a < b, a >= b}[comparison];
}

static void comparisons(void) {
    char *memory = symmetric(KIB);
    char *image = noise(KIB, 0);
    begin();
    for (unsigned i = 0; i < COUNT(integers) * 5 * 5 * 6; i++) {
        ww_dtype dtype = integers[i / 150];
        uint64_t word = edge(dtype, i / 30 % 5);
        uint64_t offset = i / 30 * 16 + element_size(dtype);
        memcpy(image + offset, &word, element_size(dtype));
        call c = {TEST,
                  .local = memory + offset,
                  .value = edge(dtype, i / 6 % 5),
                  .op = (int)i % 6,
                  .dtype = dtype,
                  .who = WW_ANY_PE};
        c.expected = holds(dtype, word, c.op, c.value);
        if (c.expected && mix(i) % 2) {
            c.verb = WAIT;
            c.expected = low_bytes(word, element_size(dtype));
        }
        if (is_sampled(i)) {
            add(c);
            me.script->strand++;
        }
    }
    store(memory, image, KIB);
    RUN();
    for (const call *c = me.script->calls; c < me.script->calls + me.script->count; c++) {
        CHECK(c->result == c->expected,
              "%s of %s word %td, comparison %d with %#" PRIx64 ", gave %#" PRIx64,
              verb_name(c->verb), ww_dtype_name(c->dtype), (c->local - memory) / 16 % 5, c->op,
              c->value, c->result);
    }
    free(image);
    MUST(ww_heap_free(me.heap, memory));
}

/* A word goes round the ring for each type, late enough for the waits to be real. */
static void waits(void) {
    char *memory = symmetric(KIB);
    begin();
    for (unsigned i = 0; i < COUNT(integers); i++) {
        ww_dtype dtype = integers[i];
        uint64_t ones = low_bytes(UINT64_MAX, element_size(dtype));
        char *word = memory + 16 * (uint64_t)i + element_size(dtype);
        call wait = {WAIT,
                     .local = word,
                     .expected = ones,
                     .op = i % 2 ? WW_LT : WW_GT,
                     .dtype = dtype,
                     .who = i % 3 ? me.previous : WW_ANY_PE};
        if (me.pe != 0) {
            add(wait);
        }
        add((call){PAUSE, .value = 100});
        add((call){PUT_VALUE, at(word, me.next), .size = element_size(dtype), .value = ones});
        if (me.pe == 0) {
            add(wait);
        }
    }
    RUN();
    for (const call *c = me.script->calls; c < me.script->calls + me.script->count; c++) {
        if (c->verb == WAIT) {
            EQUAL(c->result, c->expected);
        }
    }
    MUST(ww_heap_free(me.heap, memory));
}

/* The receiver copies the bytes away as soon as it sees the signal. */
static void signal_covers_bytes(void) {
    uint64_t size = me.actor.way == BY_THREAD || !is_thorough() ? 4 * KIB : MIB;
    char *memory = symmetric(3 * size + 8);
    char *flag = memory + 3 * size;
    for (uint64_t round = 1; round <= 4; round++) {
        char *sent = noise(size, round * MOST_PES + me.pe);
        char *received = noise(size, round * MOST_PES + me.previous);
        ww_signal signal = {at(flag, me.next), round % 2 ? WW_ATOMIC_SET : WW_ATOMIC_ADD,
                            round % 2 ? round : 1};
        store(memory, sent, size);
        begin();
        if (round <= 2) {
            add((call){PUT_SIGNAL, at(memory + size, me.next), memory, .size = size,
                       .signal = signal});
        } else {
            add((call){PUT, at(memory + size, me.next), memory, .size = size, .nbi = true});
            add((call){.verb = FENCE});
            add((call){SIGNAL, .signal = signal});
        }
        add((call){WAIT, .local = flag, .value = round, .op = WW_EQ, .dtype = WW_DTYPE_U64,
                   .who = me.previous});
        add((call){GET, at(memory + size, me.pe), memory + 2 * size, .size = size});
        add((call){.verb = QUIET});
        meet();
        RUN();
        EQUAL(difference(memory + 2 * size, received, size), size);
        free(sent);
        free(received);
    }
    MUST(ww_heap_free(me.heap, memory));
}

const test word_tests[] = {{"word/updates", updates, ANYONE},
                           {"word/contention", contention, ANYONE},
                           {"word/comparisons", comparisons, ANYONE},
                           {"word/waits", waits, ANYONE},
                           {"word/signal-covers-bytes", signal_covers_bytes, ANYONE},
                           {0}};
