/* Every way to pack and unpack is held to one literal reference, and so to the others. */
#include "codec_reference.h"

#include <isa-l/crc.h>
#include <stdio.h>

#include "codec/codec.h"
#include "codec/huffman.h"

static uint8_t *exact_copy(const void *bytes, uint64_t size) {
    void *copy = NULL;
    assert_int_equal(posix_memalign(&copy, 16, size), 0);
    return memcpy(copy, bytes, size);
}

static uint32_t crc_of(const uint8_t *bytes, uint32_t size) {
    return ~crc32_iscsi((unsigned char *)bytes, (int)size, UINT32_MAX);
}

typedef struct chunk {
    const char *name;
    unsigned width;
    uint32_t size;
    uint8_t *plain; /* NULL if it has a fault */
    uint8_t *stored;
    uint32_t stored_size;
    uint32_t crc;
    ww_pack_fault fault;
} chunk;

static chunk chunks[4096];
static size_t chunk_count;
static uint8_t scratch[3 * WW_PACK_CHUNK];

static void forget_chunks(void) {
    while (chunk_count > 0) {
        free(chunks[--chunk_count].plain);
        free(chunks[chunk_count].stored);
    }
}

static const chunk *add_chunk(chunk made) {
    if (chunk_count >= COUNT(chunks)) {
        abort();
    }
    chunks[chunk_count] = made;
    return &chunks[chunk_count++];
}

static const chunk *add_plain(const char *name, const uint8_t *plain, uint32_t size,
                              unsigned width) {
    uint32_t stored_size = reference_pack(scratch, plain, size, width);
    return add_chunk((chunk){name, width, size, exact_copy(plain, size),
                             exact_copy(scratch, stored_size), stored_size,
                             crc_of(scratch, stored_size), WW_PACK_SOUND});
}

/* Other bytes in the place of a chunk's, with the CRC repaired. */
static ww_pack_fault add_mutant(const char *name, const chunk *of, const uint8_t *stored,
                                uint32_t stored_size) {
    static uint8_t plain[WW_PACK_CHUNK];
    bool sound = reference_unpack(plain, of->size, of->width, stored, stored_size);
    return add_chunk((chunk){name, of->width, of->size, sound ? exact_copy(plain, of->size) : NULL,
                             exact_copy(stored, stored_size), stored_size,
                             crc_of(stored, stored_size),
                             sound ? WW_PACK_SOUND : WW_PACK_MALFORMED})
        ->fault;
}

static bool is_coded(const chunk *which) {
    return which->stored_size < up_to_16(which->size);
}

static void expect(bool truth, const chunk *which, way how, const char *what, uint64_t got,
                   uint64_t wanted) {
    if (!truth) {
        fail_msg("%s: chunk %td (%s, width %u, %u bytes stored as %u): %s: got %#llx, not %#llx",
                 way_names[how], which - chunks, which->name, which->width, which->size,
                 which->stored_size, what, (unsigned long long)got, (unsigned long long)wanted);
    }
}

static void expect_number(const chunk *which, way how, const char *what, uint64_t got,
                          uint64_t wanted) {
    expect(got == wanted, which, how, what, got, wanted);
}

static void expect_bytes(const chunk *which, way how, const uint8_t *got, const uint8_t *wanted,
                         uint32_t size) {
    if (memcmp(got, wanted, size) != 0) {
        uint32_t at = 0;
        while (got[at] == wanted[at]) {
            at++;
        }
        char what[32];
        snprintf(what, sizeof what, "byte %u", at);
        expect_number(which, how, what, got[at], wanted[at]);
    }
}

static void check_result(const chunk *which, way how, bool packing, const ww_pack_task *task,
                         const uint8_t *output) {
    if (packing) {
        expect_number(which, how, "stored size", task->stored_size, which->stored_size);
        expect_bytes(which, how, output, which->stored, which->stored_size);
        expect_number(which, how, "CRC", task->crc, which->crc);
    } else {
        expect_number(which, how, "fault", task->fault, which->fault);
        if (which->plain) {
            expect_bytes(which, how, output, which->plain, which->size);
        }
    }
}

static ww_pack_task task_for(const chunk *which, bool packing, void *input, void *output) {
    return (ww_pack_task){.plain = (uintptr_t)(packing ? input : output),
                          .stored = (uintptr_t)(packing ? output : input),
                          .plain_size = which->size,
                          .stored_size = packing ? 0 : which->stored_size,
                          .crc = packing ? 0 : which->crc,
                          .width = (uint16_t)which->width};
}

static uint32_t output_size(const chunk *which, bool packing) {
    return packing ? up_to_16(which->size) : which->size;
}

/* In allocations of the exact size, where AddressSanitizer sees any overrun. */
static void check_alone(way how, bool packing) {
    memset(scratch, GUARD, WW_PACK_CHUNK);
    for (const chunk *which = chunks; which < chunks + chunk_count; which++) {
        uint8_t *output = exact_copy(scratch, output_size(which, packing));
        ww_pack_task task =
            task_for(which, packing, packing ? which->plain : which->stored, output);
        (packing ? ww_pack_using : ww_unpack_using)(&task, uses_avx2(how));
        check_result(which, how, packing, &task, output);
        free(output);
    }
}

/* In one call. Nothing follows the last stored chunk, so that a memory checker sees its overrun. */
static void check_together(const rig *self, bool packing) {
    static ww_pack_task tasks[COUNT(chunks)];
    static uint64_t places[COUNT(chunks) + 1] = {GAP};
    for (size_t i = 0; i < chunk_count; i++) {
        places[i + 1] = places[i] + up_to_16(chunks[i].size) + GAP;
    }
    uint64_t size = places[chunk_count];
    buffer input = buffer_new(
        self, true, packing ? size : places[chunk_count - 1] + chunks[chunk_count - 1].stored_size);
    buffer output = buffer_new(self, true, size);
    for (size_t i = 0; i < chunk_count; i++) {
        const chunk *which = &chunks[i];
        uint64_t at = places[i] + (packing && i % 2 ? i / 2 * which->width % 16 : 0);
        memcpy(input.copy + at, packing ? which->plain : which->stored,
               packing ? which->size : which->stored_size);
        tasks[i] = task_for(which, packing, input.start + at, output.start + places[i]);
    }
    buffer_write(&input);
    assert_ok((packing ? ww_pack_run : ww_unpack_run)(self->context, on_gpu, tasks, chunk_count));
    const uint8_t *result = buffer_read(&output);
    assert_true(is_guard(result, GAP));
    for (size_t i = 0; i < chunk_count; i++) {
        uint64_t end = places[i] + output_size(&chunks[i], packing);
        check_result(&chunks[i], CONTEXT, packing, &tasks[i], result + places[i]);
        expect_number(&chunks[i], CONTEXT, "whether the bytes after it are intact",
                      is_guard(result + end, places[i + 1] - end), true);
    }
    buffer_free(&input);
    buffer_free(&output);
}

static void check_chunks(const rig *self, bool packing) {
    for (way how = first_way(); how < CONTEXT; how++) {
        check_alone(how, packing);
    }
    check_together(self, packing);
}

static void check_round_trips(const rig *self) {
    check_chunks(self, true);
    check_chunks(self, false);
}

typedef enum spread {
    ONE_SYMBOL,
    TWO_SYMBOLS,
    WEIGHTS,     /* each half as likely as the one above */
    BELL,        /* about 100 */
    ALL_SYMBOLS, /* most of them rare */
    FAR_APART,   /* the exponents of zeros, denormals, infinities and NaNs */
    EQUAL_COUNTS,
    FIBONACCI,
    NOISE,
    SPREADS
} spread;

static const char *const spread_names[] = {"one symbol",   "two symbols", "weights",
                                           "bell",         "all symbols", "far apart",
                                           "equal counts", "Fibonacci",   "noise"};

static unsigned draw_symbol(spread kind, uint32_t index, uint32_t random) {
    switch (kind) {
    case ONE_SYMBOL:
        return 127;
    case TWO_SYMBOLS:
        return 254 + (random % 8 == 0);
    case WEIGHTS:
        return 125 - (unsigned)__builtin_ctz(random | 1U << 20);
    case BELL:
        return 40 + random % 32 + (random >> 5) % 32 + (random >> 10) % 32;
    case ALL_SYMBOLS:
        return index % 8 ? 200 + random % 3 : index / 8 % 256;
    case FAR_APART:
        return random % 2 ? 0 : 255;
    case EQUAL_COUNTS:
        return 3 * (index % 37);
    case FIBONACCI: {
        unsigned symbol = 0;
        for (uint32_t last = 1, end = 1; index * 7919 % 6765 >= end; symbol++) {
            end += last;
            last = end - last;
        }
        return symbol;
    }
    default:
        return random % 256;
    }
}

/* Only the planes whose bits are set in `planes` are not zeros. */
static const chunk *add_drawn(spread kind, uint32_t size, unsigned width, unsigned planes) {
    static uint8_t plain[WW_PACK_CHUNK];
    uint64_t seed = chunk_count << 32;
    for (uint32_t at = 0; at < size; at += width) {
        uint32_t random = (uint32_t)random_below(&seed, UINT32_MAX);
        uint8_t parts[4] = {(uint8_t)draw_symbol(kind, at / width, random),
                            planes & 1 ? random >> 24 : 0, planes & 2 ? random >> 16 : 0,
                            planes & 4 ? random >> 12 : 0};
        set_element(plain + at, width, element_of(parts, width));
    }
    return add_plain(spread_names[kind], plain, size, width);
}

static void a_chunk_worked_out_on_paper_is_matched(void **state) {
    /* 1.0, 1.0, 2.0 and 0.5 in BF16 have the codes 0, 0, 11 and 10. The very last is negative. */
    uint16_t plain[256];
    for (size_t i = 0; i < COUNT(plain); i++) {
        plain[i] = i % 4 < 2 ? 0x3F80 : i % 4 == 2 ? 0x4000 : 0x3F00;
    }
    plain[255] |= 0x8000;
    uint8_t stored[464] = {126, 128, 1, 0, [132] = 0x12, 0x02, [463] = 0x80};
    for (size_t stream = 0; stream < 32; stream++) {
        stored[4 + stream] = 2;
        stored[134 + 2 * stream] = 0x38;
        stored[135 + 2 * stream] = 0xE0;
    }
    forget_chunks();
    const chunk *made = add_plain("on paper", (const uint8_t *)plain, sizeof plain, 2);
    assert_int_equal(made->stored_size, sizeof stored);
    assert_memory_equal(made->stored, stored, sizeof stored);
    assert_int_equal(crc_of((const uint8_t *)"123456789", 9), 0xE3069283);
    check_round_trips(*state);
}

static void every_spread_of_symbols_round_trips(void **state) {
    forget_chunks();
    for (unsigned width = 1; width <= 4; width *= 2) {
        for (spread kind = 0; kind < SPREADS; kind++) {
            assert_int_equal(is_coded(add_drawn(kind, WW_PACK_CHUNK, width, 7)), kind != NOISE);
            add_drawn(kind, 5000 + 2100 * kind, width, 0);
        }
        for (unsigned planes = 0; planes < 1U << (width - 1); planes++) {
            assert_int_equal(add_drawn(WEIGHTS, 4500, width, planes)->stored[2], planes);
        }
    }
    check_round_trips(*state);
}

static void every_16_bit_pattern_round_trips(void **state) {
    static uint16_t plain[WW_PACK_CHUNK / 2];
    forget_chunks();
    for (uint32_t part = 0; part < 4; part++) {
        for (size_t i = 0; i < COUNT(plain); i++) {
            plain[i] = (uint16_t)(part << 14 | i * 40503 % COUNT(plain));
        }
        for (unsigned width = 2; width <= 4; width *= 2) {
            assert_true(is_coded(add_plain("patterns", (uint8_t *)plain, sizeof plain, width)));
        }
    }
    check_round_trips(*state);
}

static void a_plane_is_kept_for_one_bit(void **state) {
    uint8_t plain[2100];
    forget_chunks();
    for (unsigned width = 2; width <= 4; width *= 2) {
        for (unsigned bit = 0; bit < 16 * width; bit++) {
            memset(plain, 0, sizeof plain);
            set_element(bit % 2 ? plain : plain + sizeof plain - width, width, 1U << bit / 2);
            assert_true(is_coded(add_plain("one bit", plain, sizeof plain, width)));
        }
    }
    check_round_trips(*state);
}

static void every_tail_round_trips(void **state) {
    forget_chunks();
    for (unsigned width = 1; width <= 4; width *= 2) {
        /* Up to where coding starts to pay, and then a last element in each place of a group. */
        for (uint32_t size = width; size <= 176; size += width) {
            add_drawn(size % 3 ? ONE_SYMBOL : TWO_SYMBOLS, size, width, 0);
        }
        for (uint32_t tail = width; tail <= 16; tail += width) {
            add_drawn(WEIGHTS, 2032 + tail, width, 7);
            add_drawn(WEIGHTS, 2048 + tail, width, 7);
        }
        for (uint32_t stream = 0; stream < 128; stream++) {
            uint32_t size = (stream % 4 ? 0 : 2048) + 16 * stream + stream * width % 16 + width;
            add_drawn(WEIGHTS, size, width, stream % 8);
        }
        add_drawn(WEIGHTS, WW_PACK_CHUNK - width, width, 7);
    }
    check_round_trips(*state);
}

/* Stream 77 takes ever more rare symbols, until it no longer fits. */
static void a_long_stream_leaves_the_chunk_plain(void **state) {
    static uint8_t plain[WW_PACK_CHUNK];
    forget_chunks();
    for (uint32_t at = 0; at < sizeof plain; at++) {
        plain[at] = (uint8_t)__builtin_ctz((at / 16 + at % 16 * 5) | 1U << 5);
    }
    unsigned seen = 0;
    for (uint32_t at = 77 * 16, rare = 0; at < sizeof plain; at = next_in_stream(at, 1), rare++) {
        plain[at] = (uint8_t)(10 + rare % 240);
        uint32_t longest = 0;
        if (rare >= 170 && seen < 3) {
            assert_true(reference_code(scratch, &longest, plain, sizeof plain, 1) <
                        sizeof plain / 2);
        }
        if (longest == 255 || longest == 256) {
            assert_int_equal(is_coded(add_plain("long", plain, sizeof plain, 1)), longest == 255);
            seen |= 1U << (longest - 255);
        }
    }
    assert_int_equal(seen, 3);
    assert_false(is_coded(add_plain("longest", plain, sizeof plain, 1)));
    check_round_trips(*state);
}

static void lengths_are_complete_and_optimal(void **state) {
    (void)state;
    uint64_t seed = 1;
    unsigned limited = 0;
    for (unsigned round = 0; round < 200; round++) {
        uint32_t counts[256] = {[7] = 1, [200] = 1};
        for (uint64_t i = random_below(&seed, round % 20 ? 40 : 2000); i > 0; i--) {
            uint64_t most = UINT64_C(1) << random_below(&seed, 1 + round % 13);
            counts[random_below(&seed, 256)] = 1 + (uint32_t)random_below(&seed, most);
        }
        ww_huffman code;
        uint8_t lengths[256];
        ww_huffman_choose(&code, counts);
        reference_lengths(lengths, counts);
        assert_memory_equal(code.lengths, lengths, sizeof lengths);
        uint32_t bits = 0;
        uint32_t kraft = 0;
        for (unsigned symbol = 0; symbol < 256; symbol++) {
            assert_true(lengths[symbol] <= 10 && !lengths[symbol] == !counts[symbol]);
            bits += counts[symbol] * lengths[symbol];
            kraft += lengths[symbol] ? 1024U >> lengths[symbol] : 0;
        }
        assert_int_equal(kraft, 1024);
        assert_int_equal(bits, fewest_bits(counts));
        limited += lengths[7] == 10;
    }
    assert_in_range(limited, 20, 180);
}

/* Damage. */

static ww_pack_fault add_changed(const char *name, const chunk *of, uint32_t at, unsigned byte) {
    memcpy(scratch, of->stored, of->stored_size);
    assert_int_not_equal(scratch[at], byte);
    scratch[at] = (uint8_t)byte;
    return add_mutant(name, of, scratch, of->stored_size);
}

static void add_each_flaw(unsigned width) {
    const chunk *one = add_drawn(ONE_SYMBOL, 1000, width, 7);
    const chunk *two = add_drawn(TWO_SYMBOLS, 1000, width, 7);
    const ww_pack_fault faults[] = {
        add_changed("lowest over highest", one, 0, 128),
        add_changed("a plane that cannot be", two, 2, width == 1 ? 1 : 2U * two->stored[2]),
        add_changed("the fourth byte", two, 3, 0x80),
        add_changed("a length for a lone symbol", one, 132, 1),
        add_changed("a stream for a lone symbol", one, 4, 1),
        add_changed("an incomplete code", two, 132, 0x21),
        add_changed("half a code", two, 132, 0x10),
        add_changed("no code", two, 132, 0),
        add_changed("a length of 11", two, 132, 0xB1),
        add_changed("a byte in a stream without symbols", two, 131, 1),
        add_changed("a stream too short", two, 4 + 61, two->stored[4 + 61] - 1U),
        add_changed("a stream too long", two, 4 + 62, two->stored[4 + 62] + 1U),
        add_mutant("a group too few", two, two->stored, two->stored_size - 16),
        add_mutant("a group too many", two, scratch, two->stored_size + 16),
        add_mutant("one group", two, two->stored, 16)};
    for (size_t i = 0; i < COUNT(faults); i++) {
        assert_int_equal(faults[i], WW_PACK_MALFORMED);
    }
    const ww_pack_fault harmless[] = {add_changed("the last half byte", one, 132, 0xF0),
                                      add_changed("after the streams", one, 143, 0xFF),
                                      add_changed("the end", one, one->stored_size - 1, 0xFF)};
    for (size_t i = 0; i < COUNT(harmless); i++) {
        assert_int_equal(harmless[i], WW_PACK_SOUND);
        assert_memory_equal(chunks[chunk_count - 1 - i].plain, one->plain, one->size);
    }
}

/* Every stream but the last is empty, and all that is there spells the longest code. */
static void add_longest_overrun(unsigned width) {
    uint8_t stored[144] = {0, 10, [131] = 6, 0x21, 0x43, 0x65, 0x87, 0xA9, 0x0A};
    memset(stored + 138, 0xFF, 6);
    chunk whole = {.width = width, .size = WW_PACK_CHUNK};
    assert_int_equal(add_mutant("overrun", &whole, stored, sizeof stored), WW_PACK_MALFORMED);
}

static void each_flaw_is_refused_and_padding_is_not(void **state) {
    forget_chunks();
    for (unsigned width = 4; width > 0; width /= 2) {
        add_each_flaw(width);
        add_longest_overrun(width);
    }
    check_chunks(*state, false);
}

static void mutate(uint8_t *stored, uint32_t *size, uint32_t room, uint64_t *seed) {
    uint32_t lengths = 1 + (uint8_t)(stored[1] - stored[0]) / 2;
    uint8_t *size_of_stream = stored + 4 + random_below(seed, 128);
    uint8_t *length = stored + 132 + random_below(seed, lengths);
    uint32_t at = (uint32_t)random_below(seed, *size);
    uint8_t bit = (uint8_t)(1U << random_below(seed, 8));
    switch (random_below(seed, 9)) {
    case 0:
        stored[at % 4] ^= bit;
        break;
    case 1: /* the same code for other symbols */
        stored[0] += bit;
        stored[1] += bit;
        break;
    case 2: /* the sizes still add up */
        *size_of_stream += bit;
        stored[4 + at % 128] -= bit;
        break;
    case 3:
        *length ^= bit;
        break;
    case 4: /* the code is still complete */
        *length = (uint8_t)(*length << 4 | *length >> 4);
        break;
    case 5:
        *size = 16 + 16 * (uint32_t)random_below(seed, room / 16);
        break;
    case 6:
        memset(stored + at, bit % 3 == 1 ? 0xFF : 0, *size - at);
        break;
    default:
        stored[at] ^= bit;
    }
}

static void mutants_get_the_verdict_of_the_specification(void **state) {
    uint64_t seed = 2;
    unsigned verdicts[3] = {0};
    forget_chunks();
    for (unsigned round = 0; round < 6 * SPREADS; round++) {
        unsigned width = 1U << round / SPREADS % 3;
        uint32_t size = round % 13 ? 4 * (300 + (uint32_t)random_below(&seed, 900)) : WW_PACK_CHUNK;
        const chunk *of = add_drawn(round % SPREADS, size, width, round < 3 * SPREADS ? 7 : round);
        for (unsigned i = 0; i < 30; i++) {
            uint32_t stored_size = of->stored_size;
            memcpy(scratch, of->stored, stored_size);
            for (unsigned changes = 0; changes <= i / 24; changes++) {
                mutate(scratch, &stored_size, up_to_16(size), &seed);
            }
            add_mutant(of->name, of, scratch, stored_size);
            chunk *mutant = &chunks[chunk_count - 1];
            if (i % 10 == 0 && mutant->crc != of->crc) {
                free(mutant->plain);
                mutant->plain = NULL;
                mutant->crc = of->crc;
                mutant->fault = WW_PACK_BAD_CRC;
            }
            verdicts[mutant->fault]++;
        }
    }
    for (size_t i = 0; i < COUNT(verdicts); i++) {
        assert_true(verdicts[i] > 100);
    }
    check_chunks(*state, false);
}

int main(int argc, char **argv) {
    support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_chunk_worked_out_on_paper_is_matched),
        RIG_TEST(every_spread_of_symbols_round_trips),
        RIG_TEST(every_16_bit_pattern_round_trips),
        RIG_TEST(a_plane_is_kept_for_one_bit),
        RIG_TEST(every_tail_round_trips),
        RIG_TEST(a_long_stream_leaves_the_chunk_plain),
        cmocka_unit_test(lengths_are_complete_and_optimal),
        RIG_TEST(each_flaw_is_refused_and_padding_is_not),
        RIG_TEST(mutants_get_the_verdict_of_the_specification),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
