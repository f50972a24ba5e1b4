/* Every way to pack, unpack and recast is held to one literal reference, and so to the others. */
#include "codec_reference.h"
#include "support.h"

#include <isa-l/crc.h>
#include <stdio.h>

#include "codec/codec.h"
#include "codec/huffman.h"
#include "codec/simd.h"

#define GAP 32 /* guard bytes between neighbours */

typedef enum way {
    BASELINE,
    FASTEST,
    CONTEXT
} way;

static const char *const way_names[] = {"baseline", "fastest", "context"};

static way first_way(void) {
    return on_gpu ? CONTEXT : BASELINE;
}

static bool uses_avx2(way how) {
    return how == FASTEST && ww_has_avx2();
}

static uint8_t *exact_copy(const void *bytes, uint64_t size) {
    void *copy = NULL;
    assert_int_equal(posix_memalign(&copy, 16, size), 0);
    return memcpy(copy, bytes, size);
}

static void upload(buffer *memory) {
    if (memory->on_device) {
        assert_ok(ww_memory_copy(memory->context, memory->start, memory->copy, memory->size));
    }
}

static uint64_t random_below(uint64_t *seed, uint64_t limit) {
    /* Successive numbers of next_random are too alike in their low bits. */
    uint64_t mixed = next_random(seed) * UINT64_C(0xD6E8FEB86659FD93);
    return (mixed >> 32) * limit >> 32;
}

static uint32_t crc_of(const uint8_t *bytes, uint32_t size) {
    return ~crc32_iscsi((unsigned char *)bytes, (int)size, UINT32_MAX);
}

/* Chunks. */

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
    upload(&input);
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

/* Recasts. */

/* Their addresses are offsets: the sources' into one piece of memory, and the rest into another. */
static ww_recast recasts[1024];
static size_t recast_count;
static uint8_t sources[8 * MIB];
static uint64_t sources_size;
static uint64_t results_size;

static const ww_element pairs[][2] = {
    {WW_ELEMENT_BYTE, WW_ELEMENT_BYTE},      {WW_ELEMENT_F32, WW_ELEMENT_F16},
    {WW_ELEMENT_F32, WW_ELEMENT_BF16},       {WW_ELEMENT_F32, WW_ELEMENT_FP8_BLOCKS},
    {WW_ELEMENT_F16, WW_ELEMENT_F32},        {WW_ELEMENT_F16, WW_ELEMENT_BF16},
    {WW_ELEMENT_F16, WW_ELEMENT_FP8_BLOCKS}, {WW_ELEMENT_BF16, WW_ELEMENT_F32},
    {WW_ELEMENT_BF16, WW_ELEMENT_F16},       {WW_ELEMENT_BF16, WW_ELEMENT_FP8_BLOCKS}};

static void forget_recasts(void) {
    recast_count = sources_size = results_size = 0;
}

static uint64_t extent(uint64_t rows, uint64_t pitch, uint64_t row_bytes) {
    return (rows - 1) * pitch + row_bytes;
}

static uint64_t reserve(uint64_t *size, uint64_t skew, uint64_t bytes) {
    uint64_t start = up_to_16((uint32_t)*size) + GAP + skew;
    *size = start + bytes;
    return start;
}

/* Each hexadecimal digit of `skews` puts a start or a pitch off by that many elements. */
static const ww_recast *add_recast(const ww_element pair[2], uint64_t rows, uint64_t columns,
                                   uint64_t skews) {
    uint64_t from = WW_ELEMENT_BYTES(pair[0]);
    uint64_t to = WW_ELEMENT_BYTES(pair[1]);
    ww_recast made = {.source_pitch = (columns + skews % 16) * from,
                      .destination_pitch = (columns + (skews >> 4) % 16) * to,
                      .rows = rows,
                      .columns = columns,
                      .from = pair[0],
                      .to = pair[1]};
    made.source = reserve(&sources_size, (skews >> 8) % 16 * from,
                          extent(rows, made.source_pitch, columns * from));
    made.destination = reserve(&results_size, (skews >> 12) % 16 * to,
                               extent(rows, made.destination_pitch, columns * to));
    if (made.to == WW_ELEMENT_FP8_BLOCKS) {
        made.scales_pitch = ((columns + 127) / 128 + skews % 3) * sizeof(float);
        made.scales = reserve(&results_size, skews % 4 * sizeof(float),
                              (rows + 127) / 128 * made.scales_pitch);
    }
    if (recast_count >= COUNT(recasts) || sources_size > sizeof sources) {
        abort();
    }
    /* What lies between the rows is large, so that it would spoil a scale. */
    memset(sources + made.source - GAP, 0x7B, sources_size - made.source + GAP);
    recasts[recast_count] = made;
    return &recasts[recast_count++];
}

static void set_source(const ww_recast *recast, uint64_t index, uint32_t element) {
    unsigned width = WW_ELEMENT_BYTES(recast->from);
    set_element(sources + recast->source + index / recast->columns * recast->source_pitch +
                    index % recast->columns * width,
                width, element);
}

static ww_recast placed(ww_recast recast, const uint8_t *source, const uint8_t *results) {
    recast.source += (uintptr_t)source;
    recast.destination += (uintptr_t)results;
    recast.scales += recast.to == WW_ELEMENT_FP8_BLOCKS ? (uintptr_t)results : 0;
    return recast;
}

/* One NaN is as good as another. */
static void compare_recasts(way how, const uint8_t *got, const uint8_t *wanted) {
    const ww_recast *recast = recasts;
    for (uint64_t at = 0; at < results_size + GAP; at++) {
        if (at % 64 == 0 && at + 64 < results_size && memcmp(got + at, wanted + at, 64) == 0) {
            at += 63;
        } else if (got[at] != wanted[at]) {
            while (recast + 1 < recasts + recast_count && recast[1].destination <= at) {
                recast++;
            }
            unsigned width = WW_ELEMENT_BYTES(recast->to);
            uint32_t is = element_at(got + at - at % width, width);
            uint32_t should_be = element_at(wanted + at - at % width, width);
            int64_t offset = (int64_t)(at - recast->destination);
            int64_t pitch = (int64_t)recast->destination_pitch;
            if (!is_nan(is, recast->to) || !is_nan(should_be, recast->to)) {
                fail_msg("%s: recast %td, %u to %u, %zu x %zu, source at %zu by %zu, result at %zu "
                         "by %zu, scales at %zu: byte %zu (row %zd, column %zd) is of %#x, not %#x",
                         way_names[how], recast - recasts, recast->from, recast->to, recast->rows,
                         recast->columns, recast->source, recast->source_pitch, recast->destination,
                         recast->destination_pitch, recast->scales, at, offset / pitch,
                         offset % pitch / width, is, should_be);
            }
        }
    }
}

/* Flushes denormals and rounds towards zero, or puts that back. */
static void toggle_odd_arithmetic(void) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() ^ 0xE040);
#elif defined(__aarch64__)
    uint64_t control = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control ^ 0x1C00000));
#endif
}

static void check_recasts(const rig *self) {
    static ww_recast work[COUNT(recasts)];
    buffer wanted = buffer_new(self, false, results_size + GAP);
    for (size_t i = 0; i < recast_count; i++) {
        reference_recast(placed(recasts[i], sources, wanted.start));
    }
    for (way how = first_way(); how <= CONTEXT; how++) {
        buffer input = buffer_new(self, true, sources_size);
        buffer output = buffer_new(self, true, results_size + GAP);
        memcpy(input.copy, sources, sources_size);
        upload(&input);
        for (size_t i = 0; i < recast_count; i++) {
            work[i] = placed(recasts[i], input.start, output.start);
        }
        if (how == CONTEXT) {
            assert_ok(ww_recast_run(self->context, on_gpu, work, recast_count));
        }
        for (size_t i = 0; i < recast_count && how != CONTEXT; i++) {
            volatile float denormal = 0x1p-140F;
            toggle_odd_arithmetic();
            ww_recast_using(&work[i], uses_avx2(how));
            volatile bool mode_is_back = denormal * 2 == 0;
            toggle_odd_arithmetic();
            assert_true(mode_is_back);
        }
        compare_recasts(how, buffer_read(&output), wanted.start);
        buffer_free(&input);
        buffer_free(&output);
    }
    buffer_free(&wanted);
}

/* For F32, the low halves are at and beside the ties of F16 and BF16. */
static void every_16_bit_pattern_is_recast(void **state) {
    static const uint32_t lows[] = {0,      1,      0x0FFF, 0x1000, 0x1001, 0x2000, 0x3000,
                                    0x4000, 0x7FFF, 0x8000, 0x8001, 0xEFFF, 0xFFFF};
    forget_recasts();
    for (size_t pair = 1; pair < COUNT(pairs); pair++) {
        bool wide = pairs[pair][0] == WW_ELEMENT_F32;
        /* A block has one exponent, or a few rows have a few. */
        for (uint64_t rows = 1; rows <= (wide ? 8 : 1); rows *= 8) {
            const ww_recast *recast = add_recast(pairs[pair], rows, 65536 / rows, 0);
            for (uint32_t i = 0; i < 65536; i++) {
                uint32_t high = (uint32_t)(i % recast->columns * rows + i / recast->columns);
                set_source(recast, i, wide ? high << 16 | lows[(high + rows) % COUNT(lows)] : high);
            }
        }
    }
    check_recasts(*state);
}

/* With 448 times a power of two in the block, each tie of FP8 is met exactly. With another number,
 * a division differs from a product with the reciprocal. */
static void fp8_rounds_ties_and_their_neighbours(void **state) {
    static const float scales[] = {1, 0x1p-126F, 0x1p-130F, 0x1p119F, 3, 0.7F, 1e-20F, 1.9e-38F};
    const number_format *fp8 = &formats[WW_ELEMENT_FP8_BLOCKS];
    forget_recasts();
    for (size_t i = 0; i < COUNT(scales); i++) {
        const ww_recast *recast = add_recast(pairs[3], 6, 127, 0);
        for (uint32_t at = 0; at < 6 * 127; at++) {
            uint32_t code = at / 6;
            double tie = (magnitude_of(code, fp8) + magnitude_of(code + (code < 126), fp8)) / 2;
            uint32_t bits = nearest_code(tie * scales[i], &formats[WW_ELEMENT_F32]);
            set_source(recast, at, (bits + (code < 126 ? at % 3 - 1 : 0)) | at % 2 << 31);
        }
    }
    /* Blocks with nothing to take a scale from. */
    static const uint32_t unscaled[] = {0, 0x80000000, 0x7F800000, 0xFF800000, 0xFFC00001};
    for (size_t i = 0; i < COUNT(unscaled); i++) {
        const ww_recast *recast = add_recast(pairs[3], 2, 130, 0);
        for (uint32_t at = 0; at < 2 * 130; at++) {
            set_source(recast, at, unscaled[at % 3 ? i : 0]);
        }
    }
    check_recasts(*state);
}

static void add_random_recast(const ww_element pair[2], uint64_t rows, uint64_t columns,
                              uint64_t skews, uint64_t *seed) {
    const ww_recast *recast = add_recast(pair, rows, columns, skews);
    unsigned shift = 32 - 8 * WW_ELEMENT_BYTES(pair[0]);
    for (uint64_t i = 0; i < rows * columns; i++) {
        uint32_t bits = (uint32_t)random_below(seed, UINT32_MAX);
        /* Mostly under 2, and near enough to each other to be told apart in FP8. */
        bool tame = pair[0] != WW_ELEMENT_BYTE && (recast_count % 4 || i % 61);
        set_source(recast, i, (tame ? (bits & 0x87FFFFFF) | 0x38000000 : bits) >> shift);
    }
}

static void rectangles_of_every_shape_are_recast(void **state) {
    static const uint64_t shapes[][2] = {{1, 1},     {1, 9001},  {1100, 1}, {300, 3},   {257, 16},
                                         {128, 128}, {129, 131}, {3, 1024}, {130, 144}, {2, 4112}};
    uint64_t seed = 3;
    forget_recasts();
    for (size_t pair = 0; pair < COUNT(pairs); pair++) {
        for (size_t i = 0; i < COUNT(shapes); i++) {
            add_random_recast(pairs[pair], shapes[i][0], shapes[i][1], 0, &seed);
            if (shapes[i][0] * shapes[i][1] < 10000 || shapes[i][0] == 129) {
                add_random_recast(pairs[pair], shapes[i][0], shapes[i][1],
                                  random_below(&seed, 65536), &seed);
            }
        }
    }
    /* Some have only one thing out of line. */
    static const uint64_t masks[] = {0xFFFF, 0xF, 0xF0, 0xF00, 0xF000, 0x8888, 0x4444};
    for (uint64_t i = 0; i < 70 * COUNT(pairs); i++) {
        uint64_t columns = i % 3 ? 1 + i / COUNT(pairs) : 16 + 16 * random_below(&seed, 10);
        add_random_recast(pairs[i % COUNT(pairs)], 1 + random_below(&seed, 4), columns,
                          random_below(&seed, 65536) & masks[i % COUNT(masks)], &seed);
    }
    check_recasts(*state);
}

/* As PyTorch 2.16 gave them on x86-64. Where its loops differ, these are from the strided one. */
static void nans_on_the_host_are_those_of_pytorch(void **state) {
    (void)state;
    static const uint32_t cases[][4] = {{WW_ELEMENT_F32, WW_ELEMENT_F16, 0xFF812345, 0xFE09},
                                        {WW_ELEMENT_F32, WW_ELEMENT_BF16, 0xFF812345, 0x7FC0},
                                        {WW_ELEMENT_F16, WW_ELEMENT_F32, 0xFD23, 0xFFE46000},
                                        {WW_ELEMENT_F16, WW_ELEMENT_BF16, 0xFD23, 0x7FC0},
                                        {WW_ELEMENT_BF16, WW_ELEMENT_F32, 0xFFA3, 0xFFA30000},
                                        {WW_ELEMENT_BF16, WW_ELEMENT_F16, 0xFFA3, 0xFF18}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint32_t result = 0;
        ww_recast_on_host(&(ww_recast){.source = (uintptr_t)&cases[i][2],
                                       .destination = (uintptr_t)&result,
                                       .rows = 1,
                                       .columns = 1,
                                       .from = cases[i][0],
                                       .to = cases[i][1]});
        assert_int_equal(result, cases[i][3]);
    }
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
        RIG_TEST(every_16_bit_pattern_is_recast),
        RIG_TEST(fp8_rounds_ties_and_their_neighbours),
        RIG_TEST(rectangles_of_every_shape_are_recast),
        cmocka_unit_test(nans_on_the_host_are_those_of_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
