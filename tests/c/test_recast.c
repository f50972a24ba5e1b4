/* Every way to recast is held to one literal reference, and so to the others. */
#include "recast_reference.h"

#include <stdlib.h>
#include <string.h>

#include "codec/codec.h"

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
        buffer_write(&input);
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
        RIG_TEST(every_16_bit_pattern_is_recast),
        RIG_TEST(fp8_rounds_ties_and_their_neighbours),
        RIG_TEST(rectangles_of_every_shape_are_recast),
        cmocka_unit_test(nans_on_the_host_are_those_of_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
