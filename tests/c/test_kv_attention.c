/* Attention over every shape and placement. */
#include "attention_reference.h"

static const uint32_t head_sizes[] = {64, 128, 256};
static const uint32_t page_sizes[] = {16, 48, 256};

/* A GPU takes each group with each of its kernels; the CPU's code is the same for all. */
static void every_dtype_head_size_and_group(void **state) {
    static const uint32_t groups[] = {1, 3, 4, 8, 16, 17, 48, 71};
    for (uint32_t i = 0; i < FORMATS * COUNT(head_sizes); i++) {
        kv_plan plan = {formats[i % FORMATS], 1 + (i % 2), head_sizes[i % 3], page_sizes[i / 4],
                        .lengths = {1, 15, 16, 17, on_gpu ? 700 : 50}};
        scene *self = scene_open_filled(*state, plan, 1);
        for (uint32_t group = 0; group < COUNT(groups); group++) {
            if (on_gpu || group == i % COUNT(groups)) {
                draw_queries(self, groups[group], 8);
                check_attention(self, "shapes");
            }
        }
        check_with_zero_queries(self, "shapes, with zero queries");
        scene_close(self);
    }
}

static void the_largest_shapes(void **state) {
    const kv_plan plans[] = {{formats[0], 1, 64, 1024, .lengths = {on_gpu ? 1030 : 2}},
                             {formats[3], on_gpu ? 1024 : 128, 64, 16, .lengths = {18}}};
    for (size_t i = 0; i < COUNT(plans); i++) {
        scene *self = scene_open_filled(*state, plans[i], i ? 1 : 1024);
        check_attention(self, "the most query heads");
        scene_close(self);
    }
}

static void batches_of_every_size(void **state) {
    static const uint32_t sizes[] = {1, 2, 33, 31, 32, 64, 133, 1000, WW_KV_MOST_SEQUENCES};
    for (uint32_t i = 0; i < (on_gpu ? COUNT(sizes) : 3); i++) {
        kv_plan plan = {formats[i % FORMATS],
                        1 + (i % 3 == 1),
                        64,
                        16,
                        sizes[i],
                        .lengths = {70, 1, 16, 33, 2, 17, 15}};
        scene *self = scene_open_filled(*state, plan, 2);
        check_attention(self, "batches");
        scene_close(self);
    }
}

/* Keys that outweigh all the others together, at the edges of tiles, of pages and of the
 * sequence. */
static void plant_keys(scene *self) {
    for (size_t sequence = 0; sequence < self->sequences.count; sequence++) {
        size_t length = (size_t)lengths_of(self)[sequence];
        size_t last_page = ww_round_down(length - 1, self->plan.page_tokens);
        const size_t tokens[] = {0,         15,        16, length / 3, length / 2, last_page - 1,
                                 last_page, length - 1};
        for (size_t i = 0; i < COUNT(tokens); i++) {
            if (tokens[i] < length) {
                plant_key(self, sequence, tokens[i], (sequence + i) % self->queries.heads, 20);
            }
        }
    }
}

static void no_token_is_dropped_or_counted_twice(void **state) {
    int32_t unit = on_gpu ? 32768 : 512;
    const kv_plan plans[] = {
        {formats[0], 1, 128, 16, .lengths = {(4 * unit) + 5}},
        {formats[1], 2, 64, 48, .lengths = {1, 2 * unit, 17, 300, unit - 1, 1}},
        {formats[2], 1, 64, 256, .lengths = {16, (2 * unit) + 1}},
        {formats[3], 3, 256, 16, .lengths = {unit / 8, 3}},
        {formats[0], 2, 256, 48, on_gpu ? 45 : 3, .lengths = {5, unit / 64, 129, 1, unit / 16}},
    };
    for (size_t i = 0; i < COUNT(plans); i++) {
        scene *self = scene_open(*state, plans[i], 2);
        plant_keys(self);
        store_tokens(self);
        check_attention(self, "planted keys");
        check_with_zero_queries(self, "long sequences, with zero queries");
        scene_close(self);
    }
}

static void check_placement(rig *test, unsigned tiers, bool unmapped, uint32_t turn) {
    kv_plan plan = {formats[turn % FORMATS],
                    2,
                    head_sizes[turn % 3],
                    page_sizes[turn % 2],
                    .lengths = {on_gpu ? 3001 : 150, 1, 17, 100, 48},
                    .tiers = tiers,
                    .unmapped = unmapped};
    scene *self = scene_open_filled(test, plan, 3);
    check_attention(self, "placement");
    draw_selection(self, 5, turn % 2);
    draw_mask(self, 140);
    check_attention(self, "placement, with a selection and a mask");
    drop_mask_and_selection(self);
    for (int tier = TIERS - 1; tiers == EVERY_TIER && tier >= (int)own_tier(); tier--) {
        for (size_t sequence = 0; sequence < self->sequences.count; sequence++) {
            move_sequence(self, sequence, (ww_tier)tier);
        }
        check_attention(self, ww_tier_name((ww_tier)tier));
    }
    scene_close(self);
}

static void pages_in_host_memory(void **state) {
    for (uint32_t turn = 0; turn < (on_gpu ? FORMATS : 1); turn++) {
        check_placement(*state, TIER(HOST), false, turn);
    }
}

static void pages_in_a_file(void **state) {
    check_placement(*state, TIER(FILE), false, 1);
    check_placement(*state, TIER(FILE), false, 2);
}

static void pages_on_a_mapped_peer(void **state) {
    check_placement(*state, TIER(PEER), false, 3);
}

static void pages_on_an_unmapped_peer(void **state) {
    check_placement(*state, TIER(PEER), true, 6);
}

static void pages_everywhere(void **state) {
    check_placement(*state, EVERY_TIER, false, 0);
}

static void pages_everywhere_with_an_unmapped_peer(void **state) {
    check_placement(*state, EVERY_TIER, true, 7);
}

/* A GPU's waves hold 64 MiB. */
static void check_waves(rig *test, kv_plan plan, uint32_t selected) {
    if (!on_gpu) {
        skip();
    }
    scene *self = scene_open(test, plan, 1);
    assert_true(self->slot_count * self->page_size > 64 * MIB);
    plant_keys(self);
    store_tokens(self);
    check_attention(self, "waves");
    check_with_zero_queries(self, "waves, with zero queries");
    if (selected) {
        draw_selection(self, selected, true);
        draw_mask(self, (uint32_t)plan.lengths[0] - 1000);
        check_attention(self, "waves, with a selection and a mask");
    }
    scene_close(self);
}

static void waves_over_a_long_sequence(void **state) {
    kv_plan plan = {
        formats[0], 4, 128, 48, .lengths = {66001, 40}, .tiers = TIER(GPU) | TIER(FILE)};
    check_waves(*state, plan, 700);
}

static void waves_over_many_sequences(void **state) {
    kv_plan plan = {formats[3],         8, 128, 256, 70, .lengths = {700, 256, 1, 770},
                    .tiers = TIER(FILE)};
    check_waves(*state, plan, 0);
}

static void waves_from_an_unmapped_peer(void **state) {
    kv_plan plan = {formats[1],      2, 256, 16, .lengths = {33000, 17}, .tiers = TIER(PEER),
                    .unmapped = true};
    check_waves(*state, plan, 0);
}

/* Some end within a page that is full for others. */
static void sequences_share_pages(void **state) {
    kv_plan plan = {formats[2],  2,
                    64,          16,
                    9,           {100, 64, 65, 40, 3},
                    .shared = 4, .tiers = TIER(GPU) | TIER(FILE)};
    scene *self = scene_open_filled(*state, plan, 4);
    check_attention(self, "shared pages");
    scene_close(self);
}

/* Gives them NaN, infinities or huge numbers, and a page that has nothing else a bad id. */
static void spoil_masked_tokens(scene *self, size_t sequence) {
    const kv_plan *plan = &self->plan;
    const uint16_t junk[] = {A_NAN, narrow(INFINITY, plan->format.given), 0x7B00};
    for (size_t column = 0; column < columns_of(self, sequence); column++) {
        bool needed = false;
        size_t end = ww_min((column + 1) * plan->page_tokens, (uint64_t)lengths_of(self)[sequence]);
        for (size_t token = column * plan->page_tokens; token < end; token++) {
            bool visible = is_visible(self, sequence, token);
            for (size_t i = 0; !visible && i < (size_t)plan->heads * plan->head_size; i++) {
                vector_of(self, KEYS, sequence, token, 0)[i] = junk[token % 3];
                vector_of(self, VALUES, sequence, token, 0)[i] = junk[token / 3 % 3];
            }
            needed |= visible;
        }
        if (!needed && column % 2 == 0) {
            pages_of(self, sequence)[column] = column % 4 ? -1 : WW_KV_MOST_PAGES;
        }
    }
}

static void masked_tokens_are_not_looked_at(void **state) {
    int32_t longest = on_gpu ? 3000 : 130;
    for (uint32_t i = 0; i < (on_gpu ? 12 : FORMATS); i++) {
        kv_plan plan = {formats[i % FORMATS],
                        2,
                        head_sizes[on_gpu ? i % 3 : 0],
                        page_sizes[i / 2 % 2],
                        on_gpu ? 15 : 7,
                        {longest, 110, 17},
                        .tiers = i == 2 ? TIER(GPU) | TIER(FILE) : 0};
        scene *self = scene_open(*state, plan, 3);
        draw_mask(self, (uint32_t)longest + (i % 2 ? 71 : -21));
        for (size_t sequence = 0; sequence < self->sequences.count; sequence++) {
            spoil_masked_tokens(self, sequence);
        }
        store_tokens(self);
        check_attention(self, "masks");
        self->mask_width = 0;
        check_attention(self, "a mask with no columns");
        scene_close(self);
    }
}

static size_t vector_count(const scene *self) {
    return (size_t)self->slot_count * self->plan.page_tokens * self->plan.heads;
}

static void huge_scores_do_not_overflow(void **state) {
    for (uint32_t i = 0; i < FORMATS; i++) {
        kv_plan plan = {formats[i], 1, 64, 16, .lengths = {on_gpu ? 9000 : 1100, 1, 40}};
        scene *self = scene_open(*state, plan, 2);
        /* All of one head's are near 500, and the other's near -500. */
        for (size_t key = 0; key < vector_count(self); key++) {
            self->vectors[KEYS][key * 64] = narrow(8, plan.format.given);
        }
        for (size_t row = 0; row < rows_of(self); row++) {
            *query_of(self, 0, row) = narrow(row % 2 ? -500 : 500, plan.format.given);
        }
        store_tokens(self);
        check_attention(self, "scores far from 0");

        draw_queries(self, 1, 8);
        for (size_t sequence = 0; sequence < self->sequences.count; sequence++) {
            plant_key(self, sequence, (size_t)lengths_of(self)[sequence] * 2 / 3, 0, 100);
        }
        store_tokens(self);
        self->scale = 1e25F;
        check_attention(self, "a scale of 1e25");
        self->scale = 0.3F;
        draw_queries(self, 2, 1);
        check_attention(self, "a scale of 0.3");
        scene_close(self);
    }
}

/* By 2 to the power of `exponent`, less up to `variety` for each vector. */
static void rescale(scene *self, int side, int exponent, uint64_t variety) {
    const kv_plan *plan = &self->plan;
    for (size_t vector = 0; vector < vector_count(self); vector++) {
        float factor = ldexpf(1, exponent - (int)random_below(&self->seed, variety + 1));
        uint16_t *elements = self->vectors[side] + (vector * plan->head_size);
        for (size_t i = 0; i < plan->head_size; i++) {
            float element = vector % 11 == 5 ? 0 : widen(elements[i], plan->format.given);
            elements[i] = narrow(element * factor, plan->format.given);
        }
    }
}

/* The queries make up for the keys. Some vectors are zero, and must not drown tiny ones. */
static void fp8_scales_may_be_tiny_or_huge(void **state) {
    static const struct {
        int format, keys, values, variety;
    } cases[] = {{2, 0, 0, 0},   {2, 80, 80, 0},   {2, 0, 40, 80},
                 {3, 12, 15, 4}, {3, -11, -12, 4}, {2, -80, -80, 0}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        kv_plan plan = {formats[cases[i].format], 1, 64, 16,
                        .lengths = {on_gpu ? 5000 : 100, 1, 33}};
        scene *self = scene_open(*state, plan, 3);
        rescale(self, KEYS, cases[i].keys, 2);
        rescale(self, VALUES, cases[i].values, (uint64_t)cases[i].variety);
        draw_queries(self, 3, ldexpf(8, -cases[i].keys));
        store_tokens(self);
        char what[64];
        snprintf(what, sizeof what, "keys of 2^%d, values of 2^%d", cases[i].keys, cases[i].values);
        check_attention(self, what);
        scene_close(self);
    }
}

static void check_bad_sequences(rig *test, unsigned tiers) {
    kv_plan plan = {formats[0], 2, 64, 16, .lengths = {40, 1100, 17}, .tiers = tiers};
    scene *self = scene_open_filled(test, plan, 2);
    const int32_t lengths[] = {0, -5, (int32_t)(self->sequences.width * 16) + 1, INT32_MAX};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        lengths_of(self)[1] = lengths[i];
        check_failing_attention(self, WW_ERR_INVALID, "sequence 1", "a bad length");
    }
    lengths_of(self)[1] = 1100;

    ww_page freed = 0;
    assert_ok(ww_kv_alloc(&freed, self->kv, 1, WW_TIER_ANY, self->stream));
    assert_ok(ww_kv_free(self->kv, &freed, 1, self->stream));
    const ww_page ids[] = {-1, freed, WW_KV_MOST_PAGES};
    for (size_t i = 0; i < COUNT(ids); i++) {
        char words[32];
        snprintf(words, sizeof words, " %d", ids[i]);
        pages_of(self, 1)[i * 34] = ids[i];
        check_failing_attention(self, WW_ERR_INVALID, words, "a bad page id");
        pages_of(self, 1)[i * 34] = self->ids[slot_of(self, 1, i * 34)];
    }
    check_attention(self, "after bad sequences");
    scene_close(self);
}

static void a_bad_sequence_spoils_only_its_own_rows(void **state) {
    check_bad_sequences(*state, 0);
    check_bad_sequences(*state, TIER(GPU) | TIER(FILE));
}

static void a_failure_that_nobody_waited_for_stops_the_next_call(void **state) {
    if (!on_gpu) {
        skip();
    }
    scene *self = scene_open_filled(*state, (kv_plan){formats[0], 1, 64, 16, .lengths = {9}}, 1);
    buffer output = output_new(*state, 64 * sizeof(float));
    buffer workspace = workspace_new(self);
    ww_attention call = describe(self, &workspace, output.start, NULL);
    *lengths_of(self) = 0;
    upload(self);
    assert_ok(ww_kv_attend(self->kv, &call, NULL));
    assert_true(isnan(*(const float *)output_read(&output)));
    buffer_clear(&output);
    *lengths_of(self) = 9;
    upload(self);
    assert_status(ww_kv_attend(self->kv, &call, NULL), WW_ERR_INVALID, "sequence 0");
    assert_true(is_guard(buffer_read(&output), output.size));
    check_attention(self, "after a reported failure");
    buffer_free(&output);
    buffer_free(&workspace);
    scene_close(self);
}

static void a_file_is_truncated_under_attention(void **state) {
    for (size_t i = 0; i < FORMATS; i += 2) {
        kv_plan plan = {
            formats[i], 2, 64, 16, .lengths = {50, 200, 17}, .tiers = TIER(GPU) | TIER(FILE)};
        scene *self = scene_open_filled(*state, plan, 2);
        move_sequence(self, 0, own_tier());
        move_sequence(self, 2, own_tier());
        cut_file(self);
        check_failing_attention(self, WW_ERR_TRUNCATED, KV_FILE, "a truncated file");
        mend_file(self);
        check_attention(self, "after a truncated file");
        scene_close(self);
    }
}

/* Changes one field of a sound call. */
#define assert_refused(field, value, words)                                                        \
    (call = sound, call.field = (value),                                                           \
     assert_status(ww_kv_attend(self->kv, &call, self->stream), WW_ERR_INVALID, words))

static void bad_calls_are_refused(void **state) {
    scene *self = scene_open_filled(*state, (kv_plan){formats[0], 2, 64, 16, .lengths = {40}}, 2);
    buffer output = output_new(*state, sizeof(float) * 4 * 64);
    buffer workspace = workspace_new(self);
    const ww_attention sound = describe(self, &workspace, output.start, NULL);
    ww_attention call = sound;
    assert_status(ww_kv_attend(NULL, &call, NULL), WW_ERR_INVALID, "kv is NULL");
    assert_status(ww_kv_attend(self->kv, NULL, NULL), WW_ERR_INVALID, "attention is NULL");
    assert_refused(size, 0, "size is 0");
    assert_refused(size, offsetof(ww_attention, output), on_gpu ? "workspace" : "output is NULL");
    assert_refused(sequences.count, WW_KV_MOST_SEQUENCES + 1, "4097 sequences");
    assert_refused(sequences.width, 0, "every sequence is empty");
    assert_refused(sequences.width, (1 << 26) + 1, "limit of 2^30 tokens");
    assert_refused(sequences.pages, NULL, "page table is NULL");
    assert_refused(sequences.lengths, NULL, "lengths is NULL");
    assert_refused(queries.heads, 0, "0 query heads");
    assert_refused(queries.heads, 3, "multiple of the store's 2");
    assert_refused(queries.heads, 1026, "up to 1024");
    assert_refused(queries.dtype, WW_DTYPE_F16, "are F16, but a store of BF16 takes BF16");
    assert_refused(queries.memory, self->query_memory.start + 8, "not aligned to 16");
    assert_refused(scale, -1, "scale is -1");
    assert_refused(scale, NAN, "scale is nan");
    assert_refused(scale, INFINITY, "scale is inf");
    assert_refused(selection.columns, sound.sequences.pages, "count is 0");
    assert_refused(selection, ((ww_selection){sound.sequences.pages, 1 << 27, false}), "2^30");
    assert_refused(output, NULL, "output is NULL");
    assert_refused(output, (void *)(UINTPTR_MAX - 15), "past the end of memory");
    if (on_gpu) {
        assert_refused(workspace_size, sound.workspace_size - 1, "see ww_kv_workspace_size");
        assert_refused(workspace, NULL, "workspace is NULL");
        assert_refused(workspace, workspace.start + 128, "not aligned to 256");
        assert_refused(output, output.copy, "not device memory");
        assert_refused(sequences.width, 1 << 26, "past the end of their GPU allocation");
    }
    call = (ww_attention){.size = sizeof call, .queries = {NULL, 2, WW_DTYPE_BF16}};
    assert_ok(outcome(self, ww_kv_attend(self->kv, &call, self->stream)));
    assert_true(is_guard(buffer_read(&output), output.size));
    uint64_t size = 0;
    assert_status(ww_kv_workspace_size(&size, self->kv, 1, 3), WW_ERR_INVALID, "3 query heads");
    assert_status(ww_kv_workspace_size(&size, self->kv, 5000, 2), WW_ERR_INVALID, "5000 sequences");
    check_attention(self, "after refusals");
    buffer_free(&output);
    buffer_free(&workspace);
    scene_close(self);
}

static void pinned_memory_serves_as_the_devices(void **state) {
    if (!on_gpu) {
        skip();
    }
    scene *self = scene_open_filled(*state, (kv_plan){formats[0], 1, 64, 16, .lengths = {40}}, 1);
    const size_t size = 64 * KIB;
    float *pinned = aligned_alloc(size, 2 * size);
    assert_ok(ww_memory_register(self->context, pinned, size));
    buffer workspace = workspace_new(self);
    upload(self);
    ww_attention call = describe(self, &workspace, pinned, pinned + 64);
    assert_ok(outcome(self, ww_kv_attend(self->kv, &call, self->stream)));
    check_results(self, &(result){pinned, WW_DTYPE_F32, pinned + 64}, 1, "pinned outputs");
    call.output = (char *)pinned + size - 16;
    assert_status(ww_kv_attend(self->kv, &call, self->stream), WW_ERR_INVALID, "pinned memory");
    assert_ok(ww_memory_unregister(self->context, pinned));
    free(pinned);
    buffer_free(&workspace);
    scene_close(self);
}

int main(int argc, char **argv) {
    scene_support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        SCENE_TEST(every_dtype_head_size_and_group),
        SCENE_TEST(the_largest_shapes),
        SCENE_TEST(batches_of_every_size),
        SCENE_TEST(no_token_is_dropped_or_counted_twice),
        SCENE_TEST(masked_tokens_are_not_looked_at),
        SCENE_TEST(huge_scores_do_not_overflow),
        SCENE_TEST(fp8_scales_may_be_tiny_or_huge),
        SCENE_TEST(bad_calls_are_refused),
        SCENE_TEST(pinned_memory_serves_as_the_devices),
        SCENE_TEST(sequences_share_pages),
        SCENE_TEST(a_bad_sequence_spoils_only_its_own_rows),
        SCENE_TEST(a_failure_that_nobody_waited_for_stops_the_next_call),
        SCENE_TEST(a_file_is_truncated_under_attention),
        SCENE_TEST(pages_in_host_memory),
        SCENE_TEST(pages_in_a_file),
        SCENE_TEST(pages_on_a_mapped_peer),
        SCENE_TEST(pages_everywhere),
        SCENE_TEST(waves_over_a_long_sequence),
        SCENE_TEST(waves_over_many_sequences),
        SCENE_TEST(pages_on_an_unmapped_peer),
        SCENE_TEST(pages_everywhere_with_an_unmapped_peer),
        SCENE_TEST(waves_from_an_unmapped_peer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
