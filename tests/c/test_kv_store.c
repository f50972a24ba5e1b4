/* A KV store's books and copies. Its pages here hold blocks of a cache, so that any byte can be
 * put into one and checked. */
#include "heap/heap.h"
#include "kv/store.h"

#include "job.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FILE_START 4352
#define MOST_PARTS 64
#define FOR_TIERS(tier)                                                                            \
    for (ww_tier tier = on_gpu ? WW_TIER_GPU : WW_TIER_HOST; (tier) <= WW_TIER_FILE; (tier)++)
#define NEAREST (on_gpu ? WW_TIER_GPU : WW_TIER_HOST)

/* Part p starts at skew + p * part_step. */
typedef struct layout {
    uint32_t parts;
    uint64_t piece_size;
    uint64_t stride;
    uint64_t part_step;
    uint64_t blocks;
    uint64_t skew;
} layout;

static layout packed(uint32_t parts, uint64_t piece_size, uint64_t blocks) {
    return (layout){parts, piece_size, piece_size, blocks * piece_size, blocks, 0};
}

typedef struct cache {
    buffer memory;
    void *parts[MOST_PARTS];
    ww_block_cache view;
} cache;

/* A store with a cache of patterns to put from, and one to get into. */
typedef struct depot {
    ww_context *context;
    ww_kv_options options;
    ww_kv *kv;
    void *stream;
    layout layout;
    cache source;
    cache sink;
} depot;

static uint64_t piece_at(const layout *shape, uint32_t part, int32_t block) {
    return shape->skew + (part * shape->part_step) + (block * shape->stride);
}

static void open_cache(cache *self, const rig *on, const layout *shape) {
    self->memory = buffer_new(
        on, true, piece_at(shape, shape->parts - 1, (int32_t)shape->blocks) + shape->piece_size);
    for (uint32_t part = 0; part < shape->parts; part++) {
        self->parts[part] = self->memory.start + piece_at(shape, part, 0);
    }
    self->view = (ww_block_cache){self->parts, shape->parts, shape->piece_size, shape->stride,
                                  shape->blocks};
}

/* Each tier that there can be gets room for so many pages, and the file for `in_file`. */
static void open_depot(depot *self, const rig *on, const member *owner, layout shape, uint64_t each,
                       uint64_t in_file) {
    uint64_t size = shape.parts * shape.piece_size;
    *self = (depot){.context = owner ? owner->context : on->context, .layout = shape};
    self->options = (ww_kv_options){.size = sizeof self->options,
                                    .block_size = size,
                                    .gpu_budget = on_gpu ? each * size : 0,
                                    .host_budget = each * size,
                                    .peer_budget = owner ? each * size : 0,
                                    .file_budget = in_file * size,
                                    .peer = {WW_PE_ENDPOINT(1), 256},
                                    .file.offset = FILE_START,
                                    .heap = owner ? owner->heap : NULL};
    assert_ok(ww_file_open(&self->options.file.endpoint, self->context, "pages", WW_ACCESS_CREATE));
    assert_ok(ww_kv_create(&self->kv, self->context, &self->options));
    assert_ok(ww_cuda_stream_create(&self->stream, self->context));
    open_cache(&self->source, on, &shape);
    open_cache(&self->sink, on, &shape);
    make_pattern(self->source.memory.copy, 0, self->source.memory.size);
    buffer_write(&self->source.memory);
}

static void close_depot(depot *self) {
    ww_kv_destroy(self->kv);
    ww_cuda_stream_destroy(self->context, self->stream);
    assert_ok(ww_endpoint_close(self->context, self->options.file.endpoint));
    buffer_free(&self->source.memory);
    buffer_free(&self->sink.memory);
}

static ww_status allocate_tier(member *me) {
    void *memory = NULL;
    return ww_heap_alloc(&memory, me->heap, 4 * MIB, 0);
}

/* PE 1 lends its memory. It is mapped unless `node_size` is 1. */
static job *start_pair(rig *self, uint64_t node_size) {
    job *pair = start(self, 2, node_size);
    on_all(pair, allocate_tier);
    expect_success(pair);
    return pair;
}

/* A failure comes from the call in a host context, and from the wait on a GPU. */
static ww_status finished(const depot *self, ww_status called) {
    return called == WW_OK ? ww_kv_wait(self->kv, self->stream) : called;
}

static void fill(const depot *self, ww_page *pages, const int32_t *blocks, size_t count,
                 ww_tier tier) {
    assert_ok(ww_kv_alloc(pages, self->kv, count, tier, self->stream));
    assert_ok(ww_kv_put_blocks(self->kv, pages, &self->source.view, blocks, count, self->stream));
}

static ww_tier tier_of(const depot *self, ww_page page) {
    ww_tier tier = WW_TIER_ANY;
    assert_ok(ww_kv_locate(&tier, NULL, self->kv, page));
    return tier;
}

static ww_tier_usage usage_of(const depot *self, ww_tier tier) {
    ww_tier_usage usage;
    assert_ok(ww_kv_usage(&usage, self->kv, tier));
    return usage;
}

static uint64_t place_of(const depot *self, ww_page page) {
    uint64_t place = 0;
    assert_ok(ww_memory_copy(self->context, &place, ww_kv_pages_of(self->kv)->places + page, 8));
    return place;
}

/* As attention finds it: through the directory, and without the store's own copies. */
static void read_page(unsigned char *bytes, const depot *self, ww_page page) {
    uint64_t size = self->options.block_size;
    uint64_t place = place_of(self, page);
    ww_address located;
    assert_ok(ww_kv_locate(NULL, &located, self->kv, page));
    assert_int_not_equal(place, 0);
    if (!(place & WW_PLACE_FAR)) {
        assert_ok(ww_memory_copy(self->context, bytes, (void *)place, size));
        return;
    }
    ww_address address = ww_kv_far_address(ww_kv_pages_of(self->kv), place, 0);
    assert_int_equal(address.endpoint, located.endpoint);
    assert_int_equal(address.offset, located.offset);
    assert_ok(place & WW_PLACE_ON_PEER
                  ? ww_heap_get(self->options.heap, bytes, address, size, WW_BLOCKING)
                  : ww_get(self->context, bytes, address, size, NULL));
}

static void assert_in_place(const depot *self, ww_page page, int32_t block) {
    const layout *shape = &self->layout;
    unsigned char *bytes = malloc(self->options.block_size);
    read_page(bytes, self, page);
    for (uint32_t part = 0; part < shape->parts; part++) {
        if (memcmp(bytes + (part * shape->piece_size),
                   self->source.memory.copy + piece_at(shape, part, block),
                   shape->piece_size) != 0) {
            fail_msg("page %d, in the %s tier, lacks part %u of block %d", page,
                     ww_tier_name(tier_of(self, page)), part, block);
        }
    }
    free(bytes);
}

/* Block `targets[i]` of the sink is block `blocks[i]` of the source, and nothing else is written.
 * This clears the sink. */
static void assert_sink(depot *self, const int32_t *targets, const int32_t *blocks, size_t count) {
    const layout *shape = &self->layout;
    buffer_read(&self->sink.memory);
    for (size_t i = 0; i < count; i++) {
        for (uint32_t part = 0; part < shape->parts; part++) {
            unsigned char *got = self->sink.memory.copy + piece_at(shape, part, targets[i]);
            if (memcmp(got, self->source.memory.copy + piece_at(shape, part, blocks[i]),
                       shape->piece_size) != 0) {
                fail_msg("item %zu of %zu: part %u of block %d came back wrong", i, count, part,
                         blocks[i]);
            }
            memset(got, GUARD, shape->piece_size);
        }
    }
    assert_true(is_guard(self->sink.memory.copy, self->sink.memory.size));
    buffer_write(&self->sink.memory);
}

static void assert_hold(depot *self, const ww_page *pages, const int32_t *blocks, size_t count) {
    int32_t *targets = calloc(count + 1, sizeof *targets);
    for (size_t i = 0; i < count; i++) {
        targets[i] = (int32_t)(self->layout.blocks - 1 - i);
    }
    assert_ok(finished(
        self, ww_kv_get_blocks(self->kv, pages, &self->sink.view, targets, count, self->stream)));
    assert_sink(self, targets, blocks, count);
    for (size_t i = 0; i < count; i += 1 + (count / 16)) {
        assert_in_place(self, pages[i], blocks[i]);
    }
    free(targets);
}

static void shuffle(int32_t *numbers, size_t count, uint64_t *seed) {
    for (size_t i = count; i > 1; i--) {
        size_t other = random_below(seed, i);
        int32_t held = numbers[other];
        numbers[other] = numbers[i - 1];
        numbers[i - 1] = held;
    }
}

static int32_t *permutation(size_t count, uint64_t seed) {
    int32_t *numbers = calloc(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = (int32_t)i;
    }
    shuffle(numbers, count, &seed);
    return numbers;
}

static void move_between_all_tiers(depot *self) {
    int32_t first = 0;
    uint64_t bytes = 3 * self->options.block_size;
    FOR_TIERS(from) {
        FOR_TIERS(to) {
            ww_page pages[3];
            first = (first + 1) % 5;
            int32_t blocks[3] = {first + 2, first, first + 1};
            fill(self, pages, blocks, 3, from);
            uint64_t out = usage_of(self, from).bytes_out;
            uint64_t in = usage_of(self, to).bytes_in;
            assert_ok(finished(self, ww_kv_move(self->kv, pages, 3, to, self->stream)));
            assert_int_equal(usage_of(self, from).bytes_out - out, from == to ? 0 : bytes);
            assert_int_equal(usage_of(self, to).bytes_in - in, from == to ? 0 : bytes);
            assert_int_equal(usage_of(self, from).pages, from == to ? 3 : 0);
            assert_int_equal(tier_of(self, pages[2]), to);
            assert_int_equal(ww_kv_has_far_pages(self->kv), self->kv->tiers[to].far);
            assert_hold(self, pages, blocks, 3);
            assert_ok(finished(self, ww_kv_free(self->kv, pages, 3, self->stream)));
            assert_int_equal(place_of(self, pages[1]), 0);
        }
    }
}

/* Larger than a request to a proxy and than either machine's bounce, and then small and odd. */
static void pages_move_between_every_pair_of_tiers(void **state) {
    for (uint64_t node_size = 0; node_size < 2; node_size++) {
        job *pair = start_pair(*state, node_size);
        const layout shapes[] = {packed(2, (257 * KIB) + 16, 7), packed(3, 333, 7)};
        for (size_t i = 0; i < COUNT(shapes); i++) {
            depot self;
            open_depot(&self, *state, pair->members, shapes[i], 4, 4);
            const char *far =
                network_path(self.options.heap) == WW_HEAP_UCX ? "ucx" : "verbs-staged";
            assert_string_equal(usage_of(&self, WW_TIER_PEER).path, node_size ? far : "peer");
            move_between_all_tiers(&self);
            close_depot(&self);
        }
        stop(pair);
    }
}

static void engines_layouts_come_back_exactly(void **state) {
    const layout shapes[] = {
        packed(8, 4096, 24),              /* vLLM: each layer is [2][blocks][...] */
        {2, 4096, 8192, 4096, 24, 0},     /* or [blocks][2][...] */
        packed(64, 256, 24),              /* SGLang: a token of each layer's keys, then values */
        packed(27, 1152, 24),             /* and its latent cache */
        {5, 1028, 1100, 30000, 24, 4},    /* aligned to words only */
        {3, 4096, 4096, 96 * KIB, 24, 2}, /* only the start is not aligned */
        {7, 1, 3, 100, 24, 1},            /* single bytes */
        {1, 70001, 70003, 0, 24, 0}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        depot self;
        open_depot(&self, *state, NULL, shapes[i], 7, 14);
        int32_t *blocks = permutation(24, i);
        ww_page pages[21];
        blocks[20] = blocks[0]; /* a source may be named twice */
        assert_ok(ww_kv_alloc(pages, self.kv, 21, WW_TIER_ANY, self.stream));
        shuffle(pages, 21, &(uint64_t){i});
        assert_ok(ww_kv_put_blocks(self.kv, pages, &self.source.view, blocks, 21, self.stream));
        assert_hold(&self, pages, blocks, 21);
        assert_hold(&self, (ww_page[]){pages[3], pages[3]}, (int32_t[]){blocks[3], blocks[3]}, 2);
        free(blocks);
        close_depot(&self);
    }
}

static void thousands_of_scattered_blocks_go_and_return(void **state) {
    enum {
        BLOCKS = 4096
    };
    static ww_page pages[BLOCKS];
    int32_t *blocks = permutation(BLOCKS + 100, 1);
    for (uint64_t size = 4 * KIB; size <= (on_gpu ? 32 : 4) * KIB; size *= 8) {
        depot self;
        open_depot(&self, *state, NULL, packed(2, size / 2, BLOCKS + 100), BLOCKS, BLOCKS);
        assert_ok(ww_kv_alloc(pages, self.kv, BLOCKS, WW_TIER_HOST, self.stream));
        shuffle(pages, BLOCKS, &(uint64_t){2});
        assert_ok(ww_kv_put_blocks(self.kv, pages, &self.source.view, blocks, BLOCKS, self.stream));
        assert_hold(&self, pages, blocks, BLOCKS);
        assert_ok(ww_kv_move(self.kv, pages, BLOCKS / 4, WW_TIER_FILE, self.stream));
        assert_ok(ww_kv_move(self.kv, pages, BLOCKS, NEAREST, self.stream));
        assert_hold(&self, pages, blocks, BLOCKS);
        close_depot(&self);
    }
    free(blocks);
}

/* It outgrows the ring of lists, and gives each block of the kernel many rounds. */
static void a_list_may_be_longer_than_the_store(void **state) {
    enum {
        LENGTH = 140000
    };
    depot self;
    open_depot(&self, *state, NULL, packed(1, 16, LENGTH), 3, 0);
    ww_page *pages = calloc(LENGTH, sizeof *pages);
    int32_t *blocks = calloc(LENGTH, sizeof *blocks);
    fill(&self, pages, (int32_t[]){0, 1, 2}, 3, WW_TIER_HOST);
    for (int32_t i = 0; i < LENGTH; i++) {
        blocks[i] = i % 3;
        pages[i] = pages[i % 3];
    }
    assert_hold(&self, pages, blocks, LENGTH);
    free(pages);
    free(blocks);
    close_depot(&self);
}

static void a_full_store_refuses_and_changes_nothing(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(1, 512, 12), 4, 4);
    size_t all = on_gpu ? 12 : 8;
    int32_t *blocks = permutation(12, 3);
    ww_page pages[13];
    assert_status(ww_kv_alloc(pages, self.kv, all + 1, WW_TIER_ANY, self.stream), WW_ERR_NO_MEMORY,
                  "the store is full");
    assert_status(ww_kv_alloc(pages, self.kv, 5, WW_TIER_FILE, self.stream), WW_ERR_NO_MEMORY,
                  "the file tier is full: 4 of its 4 pages are free, and the call needs 5");
    assert_status(ww_kv_alloc(pages, self.kv, 1, WW_TIER_PEER, self.stream), WW_ERR_NO_MEMORY,
                  "raise peer_budget");
    fill(&self, pages, blocks, all - 1, WW_TIER_ANY);
    for (size_t i = 0; i < all - 1; i++) {
        ww_address address;
        assert_ok(ww_kv_locate(NULL, &address, self.kv, pages[i]));
        bool in_file = i >= all - 4;
        assert_int_equal(address.offset, (in_file ? FILE_START : 0) + (i % 4 * 512));
        assert_int_equal(address.endpoint, in_file        ? self.options.file.endpoint
                                           : i >= all - 8 ? WW_KV_HOST_ENDPOINT
                                                          : WW_KV_GPU_ENDPOINT);
    }
    assert_status(ww_kv_move(self.kv, pages, 2, WW_TIER_FILE, self.stream), WW_ERR_NO_MEMORY,
                  "1 of its 4 pages are free, and the call needs 2");
    assert_int_equal(tier_of(&self, pages[0]), NEAREST);
    assert_hold(&self, pages, blocks, all - 1);

    assert_ok(ww_kv_free(self.kv, pages, 1, self.stream));
    assert_ok(ww_kv_move(self.kv, pages + all - 3, 2, WW_TIER_ANY, self.stream));
    assert_int_equal(tier_of(&self, pages[all - 3]), NEAREST);
    assert_int_equal(tier_of(&self, pages[all - 2]), WW_TIER_FILE);
    assert_hold(&self, pages + 1, blocks + 1, all - 2);
    free(blocks);
    close_depot(&self);
}

static void bad_ids_are_refused(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(2, 256, 4), 4, 0);
    ww_kv *kv = self.kv;
    ww_page pages[2];
    const int32_t blocks[2] = {3, 1};
    fill(&self, pages, blocks, 2, WW_TIER_HOST);
    const struct {
        ww_page second;
        const char *words;
    } lists[] = {{-1, "page -1 (item 1 of the list) is out of range"},
                 {on_gpu ? 8 : 4, "is out of range"},
                 {INT32_MIN, "is out of range"},
                 {3, "page 3 (item 1 of the list) is not allocated"},
                 {pages[0], "page 0 is named twice"}};
    for (size_t i = 0; i < COUNT(lists); i++) {
        ww_page bad[2] = {pages[0], lists[i].second};
        assert_status(ww_kv_free(kv, bad, 2, self.stream), WW_ERR_INVALID, lists[i].words);
        assert_status(ww_kv_move(kv, bad, 2, NEAREST, self.stream), WW_ERR_INVALID, lists[i].words);
        assert_status(
            ww_kv_put_blocks(kv, bad, &self.source.view, (int32_t[]){0, 0}, 2, self.stream),
            WW_ERR_INVALID, lists[i].words);
    }
    assert_status(ww_kv_get_blocks(kv, pages, &self.sink.view, (int32_t[]){2, 2}, 2, self.stream),
                  WW_ERR_INVALID, "block 2 is named twice");
    assert_status(ww_kv_get_blocks(kv, pages, &self.sink.view, (int32_t[]){2, 4}, 2, self.stream),
                  WW_ERR_INVALID, "blocks go from 0 to 3");
    assert_status(ww_kv_locate(NULL, NULL, kv, 3), WW_ERR_INVALID, "not allocated");
    assert_status(ww_kv_free(kv, NULL, 1, self.stream), WW_ERR_INVALID, "is NULL");
    assert_status(ww_kv_free(NULL, pages, 1, self.stream), WW_ERR_INVALID, "the store is NULL");
    assert_status(ww_kv_free(kv, pages, SIZE_MAX, self.stream), WW_ERR_INVALID, "a list has up to");
    assert_status(ww_kv_alloc(pages, kv, SIZE_MAX, NEAREST, self.stream), WW_ERR_NO_MEMORY, "full");
    assert_status(ww_kv_move(kv, pages, 2, (ww_tier)4, self.stream), WW_ERR_INVALID, "not a tier");
    assert_status(ww_kv_usage(&(ww_tier_usage){0}, kv, WW_TIER_ANY), WW_ERR_INVALID, "not a tier");
    assert_ok(ww_kv_alloc(NULL, kv, 0, WW_TIER_PEER, self.stream));
    assert_ok(ww_kv_move(kv, NULL, 0, WW_TIER_FILE, self.stream));
    assert_ok(ww_kv_free(kv, NULL, 0, self.stream));
    assert_hold(&self, pages, blocks, 2);
    close_depot(&self);
}

static void bad_caches_are_refused(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(2, 256, 4), 4, 0);
    ww_page page = 0;
    const int32_t block = 1;
    fill(&self, &page, &block, 1, WW_TIER_HOST);
    void *const *parts = self.sink.parts;
    char on_host[1024];
    const struct {
        ww_block_cache view;
        const char *words;
    } caches[] = {{{NULL, 2, 256, 256, 4}, "list of parts is NULL"},
                  {{(void *[]){parts[0], NULL}, 2, 256, 256, 4}, "part 1 of the cache is NULL"},
                  {{parts, 0, 256, 256, 4}, "1 to 1024 parts"},
                  {{parts, 2, 128, 256, 4}, "2 x 128 bytes, but the store's block_size is 512"},
                  {{parts, 2, (UINT64_C(1) << 63) + 256, 256, 1}, "block_size is 512"},
                  {{parts, 2, 256, 255, 4}, "overlap"},
                  {{parts, 2, 256, 256, 0}, "cannot have 0 blocks"},
                  {{parts, 2, 256, UINT64_MAX / 2, 4}, "cannot have 4 blocks"},
                  {{parts, 2, 256, 256, GIB}, "past the end of their GPU allocation"},
                  {{(void *[]){parts[0], on_host}, 2, 256, 256, 4}, "is not memory of cuda"}};
    for (size_t i = 0; i < COUNT(caches) - (on_gpu ? 0 : 2); i++) {
        assert_status(ww_kv_get_blocks(self.kv, &page, &caches[i].view, &block, 1, self.stream),
                      WW_ERR_INVALID, caches[i].words);
    }
    assert_hold(&self, &page, &block, 1);
    close_depot(&self);
}

static void assert_refused(ww_context *context, ww_kv_options options, ww_status status,
                           const char *words) {
    ww_kv *kv = NULL;
    options.size = sizeof options;
    assert_status(ww_kv_create(&kv, context, &options), status, words);
    assert_null(kv);
}

static void bad_options_are_refused(void **state) {
    rig *self = *state;
    ww_address read_only = {open_pattern(self, "data", 100), 0};
    const ww_dtype bf16 = WW_DTYPE_BF16;
    const struct {
        ww_kv_options options;
        const char *words;
    } cases[] = {
        {{.host_budget = MIB}, "set heads, or else block_size"},
        {{.heads = 1025, .head_size = 64, .dtype = bf16}, "1 to 1024 heads"},
        {{.heads = 1, .head_size = 96, .dtype = bf16}, "a head size of 96 is not supported"},
        {{.heads = 1, .head_size = 64, .dtype = bf16, .page_tokens = 24}, "a multiple of 16"},
        {{.heads = 1, .head_size = 64, .dtype = WW_DTYPE_F32}, "pages of F32 are not supported"},
        // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
        {{.heads = 1, .head_size = 64, .dtype = (ww_dtype)999}, "an unknown dtype"},
        {{.block_size = 64, .summaries = true}, "a store of blocks has no"},
        {{.block_size = GIB + 1}, "more than 1 GiB"},
        {{.block_size = 64, .host_budget = 63}, "no budget has room for a page"},
        {{.block_size = 1, .host_budget = 1, .file_budget = UINT64_MAX},
         "more than 67108864 pages"},
        {{.block_size = 64, .peer_budget = MIB}, "needs a heap"},
        {{.block_size = 64, .file_budget = MIB}, "needs a file"},
        {{.block_size = 64, .file_budget = MIB, .file = {77, 0}}, "77"},
        {{.block_size = 64, .file_budget = MIB, .file = {read_only.endpoint, 8}}, "not aligned"},
        {{.block_size = 64, .file_budget = MIB, .file = {1, UINT64_MAX - 255}}, "any file holds"},
        {{.block_size = 64, .file_budget = MIB, .file = read_only}, "data: is open for reading"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_refused(self->context, cases[i].options, WW_ERR_INVALID, cases[i].words);
    }
    assert_refused(self->context, (ww_kv_options){.block_size = GIB, .host_budget = MIB * GIB},
                   WW_ERR_NO_MEMORY, "lower host_budget");
    assert_refused(self->context, (ww_kv_options){.block_size = GIB, .gpu_budget = KIB * GIB},
                   on_gpu ? WW_ERR_NO_MEMORY : WW_ERR_INVALID,
                   on_gpu ? "lower gpu_budget" : "a host context takes no GPU budget");

    job *pair = start_pair(self, 0);
    ww_kv_options options = {.block_size = 64,
                             .peer_budget = 4 * MIB,
                             .peer = {WW_PE_ENDPOINT(1), 256},
                             .heap = pair->members->heap};
    assert_refused(self->context, options, WW_ERR_INVALID, "another context");
    assert_refused(pair->members->context, options, WW_ERR_INVALID, "outside the heap's alloc");
    options.peer.endpoint = WW_PE_ENDPOINT(2);
    assert_refused(pair->members->context, options, WW_ERR_INVALID, "in no heap of this job of 2");
    stop(pair);
}

static void pages_of_tokens_have_their_size(void **state) {
    rig *self = *state;
    ww_kv_options options = {.size = sizeof options,
                             .heads = 8,
                             .head_size = 128,
                             .dtype = WW_DTYPE_BF16,
                             .summaries = true,
                             .host_budget = (192 * KIB) - 1};
    assert_int_equal(ww_kv_page_size(&options), 64 * KIB);
    ww_kv *kv = NULL;
    assert_ok(ww_kv_create(&kv, self->context, &options));
    assert_int_equal(ww_kv_overhead(kv), 2 * (8 + (8 * 2 * 128 * 2)));
    assert_false(ww_kv_has_far_tier(kv));
    assert_status(ww_kv_put_blocks(kv, NULL, NULL, NULL, 0, NULL), WW_ERR_INVALID, "hold tokens");
    ww_kv_destroy(kv);
    options.dtype = WW_DTYPE_F8_E4M3;
    options.page_tokens = 32;
    assert_int_equal(ww_kv_page_size(&options), 8 * 2 * 32 * (128 + 4));
    options.head_size = 80;
    assert_int_equal(ww_kv_page_size(&options), 0);
}

static void the_file_is_sized_and_keeps_its_other_bytes(void **state) {
    const uint64_t end = FILE_START + 4000;
    for (uint64_t before = 1000; before < 20000; before += 18000) {
        write_pattern("pages", 0, before);
        depot self;
        open_depot(&self, *state, NULL, packed(1, 1000, 4), 1, 4);
        ww_page pages[4];
        const int32_t blocks[4] = {0, 1, 2, 3};
        assert_ok(ww_kv_alloc(pages, self.kv, 4, WW_TIER_FILE, self.stream));
        assert_ok(finished(
            &self, ww_kv_get_blocks(self.kv, pages, &self.sink.view, blocks, 4, self.stream)));
        assert_ok(finished(
            &self, ww_kv_put_blocks(self.kv, pages, &self.source.view, blocks, 4, self.stream)));
        static unsigned char bytes[20000];
        uint64_t size = 0;
        ww_address start = {self.options.file.endpoint, 0};
        assert_ok(ww_endpoint_size(&size, self.context, start.endpoint));
        assert_int_equal(size, before > end ? before : end);
        assert_ok(ww_get(self.context, bytes, start, size, NULL));
        assert_true(is_pattern(bytes, 0, before < FILE_START ? before : FILE_START));
        assert_true(is_pattern(bytes + end, end, size - end));
        close_depot(&self);
    }
}

static void the_file_may_be_stripes(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(1, 50000, 5), 1, 0);
    ww_kv_destroy(self.kv);
    assert_ok(ww_stripes_open(&self.options.file.endpoint, self.context,
                              (const char *[]){"a", "b", "c"}, 3, 64 * KIB, WW_ACCESS_CREATE));
    self.options.file_budget = 250000;
    assert_ok(ww_kv_create(&self.kv, self.context, &self.options));
    ww_page pages[5];
    const int32_t blocks[5] = {4, 2, 0, 1, 3};
    assert_ok(ww_kv_alloc(pages, self.kv, 5, WW_TIER_FILE, self.stream));
    assert_ok(
        finished(&self, ww_kv_get_blocks(self.kv, pages, &self.sink.view, blocks, 5, self.stream)));
    buffer_clear(&self.sink.memory);
    assert_ok(ww_kv_put_blocks(self.kv, pages, &self.source.view, blocks, 5, self.stream));
    assert_hold(&self, pages, blocks, 5);
    close_depot(&self);
}

static void a_failed_write_leaves_its_page_where_it_was(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(2, 4096, 6), 6, 6);
    ww_page pages[6];
    const int32_t blocks[6] = {5, 3, 1, 0, 2, 4};
    fill(&self, pages, blocks, 6, NEAREST);
    inject((fault_plan){.kind = FAULT_FULL});
    assert_status(finished(&self, ww_kv_move(self.kv, pages, 6, WW_TIER_FILE, self.stream)),
                  WW_ERR_IO, "pages: writing failed");
    assert_non_null(strstr(ww_error_message(), "No space left"));
    assert_ok(ww_kv_wait(self.kv, self.stream));
    assert_int_equal(usage_of(&self, WW_TIER_FILE).pages, 0);
    assert_false(ww_kv_has_far_pages(self.kv));

    inject((fault_plan){.kind = FAULT_EIO, .after = 2});
    assert_status(finished(&self, ww_kv_move(self.kv, pages, 6, WW_TIER_FILE, self.stream)),
                  WW_ERR_IO, "Input/output error");
    assert_int_equal(usage_of(&self, NEAREST).pages, 1);
    assert_int_equal(usage_of(&self, WW_TIER_FILE).pages, 5);
    assert_int_equal(usage_of(&self, WW_TIER_FILE).bytes_in, 5 * 8192);
    assert_hold(&self, pages, blocks, 6);
    assert_ok(finished(&self, ww_kv_move(self.kv, pages, 6, WW_TIER_FILE, self.stream)));
    assert_int_equal(usage_of(&self, NEAREST).pages, 0);
    assert_hold(&self, pages, blocks, 6);
    close_depot(&self);
}

static void a_truncated_file_fails_only_the_pages_past_its_end(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(2, 4096, 6), 6, 6);
    ww_page pages[6];
    const int32_t blocks[6] = {5, 3, 1, 0, 2, 4};
    fill(&self, pages, blocks, 6, WW_TIER_FILE);
    assert_ok(ww_kv_wait(self.kv, self.stream));
    const uint64_t cut = FILE_START + (4 * 8192) + 100;
    assert_int_equal(truncate("pages", cut), 0);
    assert_status(finished(&self, ww_kv_move(self.kv, pages, 6, NEAREST, self.stream)),
                  WW_ERR_TRUNCATED, "pages: ends before byte");
    for (size_t i = 0; i < 6; i++) {
        assert_int_equal(tier_of(&self, pages[i]), i < 4 ? NEAREST : WW_TIER_FILE);
    }
    assert_int_equal(place_of(&self, pages[5]), WW_PLACE_FAR | (FILE_START + (5 * 8192)));
    assert_hold(&self, pages, blocks, 4);
    assert_status(finished(&self, ww_kv_get_blocks(self.kv, pages + 5, &self.sink.view, blocks, 1,
                                                   self.stream)),
                  WW_ERR_TRUNCATED, "page 5 could not be read or written");
    ww_page more[2];
    assert_ok(ww_kv_alloc(more, self.kv, 2, NEAREST, self.stream));
    assert_ok(finished(&self, ww_kv_free(self.kv, pages, 6, self.stream)));
    close_depot(&self);
}

static void a_peer_that_is_gone_gives_an_error(void **state) {
    job *pair = start_pair(*state, 1);
    depot self;
    open_depot(&self, *state, pair->members, packed(1, 4096, 4), 4, 0);
    ww_page pages[4];
    const int32_t blocks[4] = {3, 2, 1, 0};
    fill(&self, pages, blocks, 4, NEAREST);
    assert_ok(finished(&self, ww_kv_move(self.kv, pages, 2, WW_TIER_PEER, self.stream)));
    ww_heap_destroy(pair->members[1].heap);
    pair->members[1].heap = NULL;
    assert_status(finished(&self, ww_kv_move(self.kv, pages, 4, WW_TIER_PEER, self.stream)),
                  WW_ERR_PEER, "PE 1");
    assert_status(finished(&self, ww_kv_move(self.kv, pages, 2, NEAREST, self.stream)), WW_ERR_PEER,
                  "PE 1 has left");
    assert_int_equal(tier_of(&self, pages[0]), WW_TIER_PEER);
    for (size_t i = 2; i < 4; i++) {
        assert_int_equal(tier_of(&self, pages[i]), NEAREST);
        assert_in_place(&self, pages[i], blocks[i]);
    }
    close_depot(&self);
    stop(pair);
}

/* Holds a stream up for 20 ms, by a slow write to a page in the file. */
static void hold_up(const depot *self, ww_page in_file, void *stream) {
    assert_ok(ww_kv_put_blocks(self->kv, &in_file, &self->source.view, &(int32_t){0}, 1, stream));
}

static void room_that_one_stream_gives_up_waits_for_it(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(1, 8192, 4), 2, 3);
    ww_page pages[2];
    ww_page in_file = 0;
    const int32_t old[2] = {0, 1};
    const int32_t new[2] = {2, 3};
    assert_ok(ww_kv_alloc(&in_file, self.kv, 1, WW_TIER_FILE, self.stream));
    fill(&self, pages, old, 2, NEAREST);
    assert_ok(ww_kv_wait(self.kv, self.stream));
    inject((fault_plan){.kind = on_gpu ? FAULT_SLOW : FAULT_NONE});
    /* By a free, by a move to the file and, on a GPU, by a move to the host. */
    for (int way = 0; way < (on_gpu ? 3 : 2); way++) {
        void *slow = NULL;
        ww_page later[2];
        assert_ok(ww_cuda_stream_create(&slow, self.context));
        hold_up(&self, in_file, slow);
        assert_ok(ww_kv_get_blocks(self.kv, pages, &self.sink.view, old, 2, slow));
        assert_ok(way ? ww_kv_move(self.kv, pages, 2, way == 1 ? WW_TIER_FILE : WW_TIER_HOST, slow)
                      : ww_kv_free(self.kv, pages, 2, slow));
        ww_cuda_stream_destroy(self.context, slow);
        fill(&self, later, new, 2, NEAREST);
        assert_ok(ww_kv_wait(self.kv, self.stream));
        assert_sink(&self, old, old, 2);
        assert_hold(&self, later, new, 2);
        if (way) {
            assert_hold(&self, pages, old, 2);
            assert_ok(ww_kv_free(self.kv, pages, 2, self.stream));
        }
        memcpy(pages, later, sizeof pages);
        assert_ok(finished(
            &self, ww_kv_put_blocks(self.kv, pages, &self.source.view, old, 2, self.stream)));
    }
    close_depot(&self);
}

/* First more steps than may be under way, and then more bytes of lists than the ring holds. */
static void calls_may_run_far_ahead_of_their_stream(void **state) {
    enum {
        PAGES = 1000
    };
    depot self;
    open_depot(&self, *state, NULL, packed(1, 16, PAGES), PAGES, 1);
    static ww_page pages[PAGES];
    ww_page in_file = 0;
    int32_t *blocks = permutation(PAGES, 5);
    assert_ok(ww_kv_alloc(&in_file, self.kv, 1, WW_TIER_FILE, self.stream));
    inject((fault_plan){.kind = on_gpu ? FAULT_SLOW : FAULT_NONE});
    for (size_t count = 1; count < PAGES; count += PAGES - 2) {
        hold_up(&self, in_file, self.stream);
        for (int round = 0; round < (count == 1 ? WW_KV_MOST_STEPS : 100); round++) {
            fill(&self, pages, blocks + (round % 2), count, WW_TIER_HOST);
            assert_ok(ww_kv_free(self.kv, pages, count, self.stream));
        }
        fill(&self, pages, blocks, count, WW_TIER_HOST);
        assert_hold(&self, pages, blocks, count);
        assert_ok(ww_kv_free(self.kv, pages, count, self.stream));
    }
    free(blocks);
    close_depot(&self);
}

enum {
    THREADS = 4,
    ROUNDS = 40,
    EACH = 3
};

typedef struct tenant {
    depot *depot;
    uint64_t number;
    ww_error error;
} tenant;

static ww_status take_turns(const tenant *me, void *stream) {
    ww_kv *kv = me->depot->kv;
    uint64_t seed = me->number * 1000;
    for (int round = 0; round < ROUNDS; round++) {
        ww_page pages[EACH];
        int32_t blocks[EACH];
        for (int i = 0; i < EACH; i++) {
            blocks[i] = (int32_t)((((me->number * ROUNDS) + round) * EACH) + i);
        }
        WW_TRY(ww_kv_alloc(pages, kv, EACH, WW_TIER_ANY, stream));
        WW_TRY(ww_kv_put_blocks(kv, pages, &me->depot->source.view, blocks, EACH, stream));
        ww_tier tiers[] = {WW_TIER_FILE, WW_TIER_HOST, WW_TIER_ANY, NEAREST};
        ww_status moved = ww_kv_move(kv, pages, EACH, tiers[random_below(&seed, 4)], stream);
        WW_TRY(moved == WW_ERR_NO_MEMORY ? WW_OK : moved);
        WW_TRY(ww_kv_get_blocks(kv, pages, &me->depot->sink.view, blocks, EACH, stream));
        WW_TRY(ww_kv_free(kv, pages, EACH, stream));
    }
    return ww_kv_wait(kv, stream);
}

static void *run_tenant(void *argument) {
    tenant *me = argument;
    void *stream = NULL;
    if (ww_cuda_stream_create(&stream, me->depot->context) != WW_OK ||
        take_turns(me, stream) != WW_OK) {
        me->error = *ww_error_last();
    }
    ww_cuda_stream_destroy(me->depot->context, stream);
    return NULL;
}

static void threads_share_a_store(void **state) {
    enum {
        BLOCKS = THREADS * ROUNDS * EACH
    };
    depot self;
    open_depot(&self, *state, NULL, packed(2, 1024, BLOCKS), 5, 8);
    pthread_t threads[THREADS];
    tenant tenants[THREADS];
    for (uint64_t i = 0; i < THREADS; i++) {
        tenants[i] = (tenant){.depot = &self, .number = i};
        assert_int_equal(pthread_create(&threads[i], NULL, run_tenant, &tenants[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    for (size_t i = 0; i < THREADS; i++) {
        assert_ok(ww_error_recall(&tenants[i].error));
    }
    int32_t *blocks = permutation(BLOCKS, 0);
    assert_sink(&self, blocks, blocks, BLOCKS);
    FOR_TIERS(tier) {
        assert_int_equal(usage_of(&self, tier).pages, 0);
    }
    free(blocks);
    close_depot(&self);
}

enum {
    ROOM = 6,
    MOST_LIVE = ROOM * WW_KV_TIERS
};

/* What the store should hold: by page id, a tier and a block. */
typedef struct model {
    ww_page live[MOST_LIVE];
    size_t count;
    ww_tier tiers[MOST_LIVE];
    int32_t blocks[MOST_LIVE];
    size_t room[WW_KV_TIERS];
    uint64_t seed;
} model;

static ww_tier first_with_room(const size_t *room, ww_tier wanted) {
    ww_tier tier = WW_TIER_GPU;
    while (tier < WW_KV_TIERS && (room[tier] == 0 || (wanted != WW_TIER_ANY && tier != wanted))) {
        tier++;
    }
    return tier;
}

static void model_put(model *books, const depot *self, const ww_page *pages, size_t count) {
    int32_t blocks[MOST_LIVE];
    for (size_t i = 0; i < count; i++) {
        books->blocks[pages[i]] = blocks[i] = (int32_t)random_below(&books->seed, 100);
    }
    assert_ok(ww_kv_put_blocks(self->kv, pages, &self->source.view, blocks, count, self->stream));
}

static void model_alloc(model *books, const depot *self, size_t count, ww_tier wanted) {
    size_t room = 0;
    FOR_TIERS(tier) {
        room += wanted == WW_TIER_ANY || wanted == tier ? books->room[tier] : 0;
    }
    ww_page pages[MOST_LIVE];
    assert_status(ww_kv_alloc(pages, self->kv, count, wanted, self->stream),
                  count <= room ? WW_OK : WW_ERR_NO_MEMORY, "is full");
    for (size_t i = 0; count <= room && i < count; i++) {
        assert_in_range(pages[i], 0, MOST_LIVE - 1);
        books->live[books->count++] = pages[i];
        books->tiers[pages[i]] = first_with_room(books->room, wanted);
        books->room[books->tiers[pages[i]]]--;
    }
    model_put(books, self, pages, count <= room ? count : 0);
}

static void model_move(model *books, const depot *self, size_t count, ww_tier wanted) {
    model after = *books;
    size_t room[WW_KV_TIERS];
    memcpy(room, books->room, sizeof room);
    bool fits = true;
    for (size_t i = 0; i < count && fits; i++) {
        ww_tier *tier = &after.tiers[books->live[i]];
        ww_tier to = first_with_room(room, wanted);
        bool stays = wanted == WW_TIER_ANY ? to >= *tier : wanted == *tier;
        fits = stays || to < WW_KV_TIERS;
        if (!stays && fits) {
            room[to]--;
            after.room[to]--;
            after.room[*tier]++;
            *tier = to;
        }
    }
    assert_status(ww_kv_move(self->kv, books->live, count, wanted, self->stream),
                  fits ? WW_OK : WW_ERR_NO_MEMORY, "is full");
    *books = fits ? after : *books;
}

static void model_free(model *books, const depot *self, size_t count) {
    books->count -= count;
    assert_ok(ww_kv_free(self->kv, books->live + books->count, count, self->stream));
    for (size_t i = 0; i < count; i++) {
        books->room[books->tiers[books->live[books->count + i]]]++;
    }
}

static void model_compare(const model *books, depot *self) {
    int32_t blocks[MOST_LIVE];
    for (size_t i = 0; i < books->count; i++) {
        blocks[i] = books->blocks[books->live[i]];
        assert_int_equal(tier_of(self, books->live[i]), books->tiers[books->live[i]]);
    }
    FOR_TIERS(tier) {
        assert_int_equal(usage_of(self, tier).pages, ROOM - books->room[tier]);
    }
    assert_hold(self, books->live, blocks, books->count);
}

static void random_calls_match_a_model(void **state) {
    for (uint64_t node_size = 0; node_size < 2; node_size++) {
        job *pair = start_pair(*state, node_size);
        depot self;
        open_depot(&self, *state, pair->members, packed(2, 640, 100), ROOM, ROOM);
        model books = {.room = {on_gpu ? ROOM : 0, ROOM, ROOM, ROOM}, .seed = node_size << 20};
        for (int call = 0; call < (node_size ? 300 : 1500); call++) {
            shuffle(books.live, books.count, &books.seed);
            size_t wanted = random_below(&books.seed, 6);
            size_t some = wanted < books.count ? wanted : books.count;
            ww_tier tier = (ww_tier)((int)random_below(&books.seed, WW_KV_TIERS + 1) - 1);
            uint64_t kind = random_below(&books.seed, 16);
            if (kind < 4) {
                model_alloc(&books, &self, wanted, tier);
            } else if (kind < 12) {
                model_move(&books, &self, some, tier);
            } else if (kind < 14) {
                model_free(&books, &self, some);
            } else if (kind < 15) {
                model_put(&books, &self, books.live, some);
            } else {
                model_compare(&books, &self);
            }
        }
        model_compare(&books, &self);
        close_depot(&self);
        stop(pair);
    }
}

/* A store makes one only on a GPU. */
static void a_private_heap_is_small_and_serves_files(void **state) {
    rig *self = *state;
    ww_heap *heap = NULL;
    unsigned char bytes[1000];
    ww_address address = {open_pattern(self, "data", 2000), 500};
    assert_ok(ww_heap_create_private(&heap, self->context));
    assert_int_equal(ww_heap_pe(heap).stride, 2 * MIB);
    assert_ok(ww_heap_serve_files(heap));
    assert_ok(ww_heap_get(heap, bytes, address, sizeof bytes, WW_BLOCKING));
    assert_true(is_pattern(bytes, 500, sizeof bytes));
    ww_heap_destroy(heap);
}

static void a_forked_child_gets_a_clear_error(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(1, 4096, 2), 1, 1);
    ww_page pages[2];
    const int32_t blocks[2] = {1, 0};
    fill(&self, pages, blocks, 2, WW_TIER_ANY);
    assert_ok(ww_kv_wait(self.kv, self.stream));
    pid_t child = fork();
    if (child == 0) {
        bool refused = ww_kv_free(self.kv, pages, 2, NULL) == WW_ERR_FORKED &&
                       ww_kv_locate(NULL, NULL, self.kv, pages[0]) == WW_ERR_FORKED &&
                       ww_kv_wait(self.kv, NULL) == WW_ERR_FORKED;
        ww_kv_destroy(self.kv);
        _exit(!refused);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_hold(&self, pages, blocks, 2);
    close_depot(&self);
}

int main(int argc, char **argv) {
    setenv("UCX_TLS", "tcp", 0);
    job_support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        RIG_TEST(engines_layouts_come_back_exactly),
        RIG_TEST(thousands_of_scattered_blocks_go_and_return),
        RIG_TEST(a_list_may_be_longer_than_the_store),
        RIG_TEST(a_full_store_refuses_and_changes_nothing),
        RIG_TEST(bad_ids_are_refused),
        RIG_TEST(bad_caches_are_refused),
        RIG_TEST(bad_options_are_refused),
        RIG_TEST(pages_of_tokens_have_their_size),
        RIG_TEST(the_file_is_sized_and_keeps_its_other_bytes),
        RIG_TEST(the_file_may_be_stripes),
        RIG_TEST(a_failed_write_leaves_its_page_where_it_was),
        RIG_TEST(a_truncated_file_fails_only_the_pages_past_its_end),
        RIG_TEST(room_that_one_stream_gives_up_waits_for_it),
        RIG_TEST(calls_may_run_far_ahead_of_their_stream),
        RIG_TEST(threads_share_a_store),
        RIG_TEST(a_private_heap_is_small_and_serves_files),
        RIG_TEST(a_forked_child_gets_a_clear_error),
        RIG_TEST(pages_move_between_every_pair_of_tiers),
        RIG_TEST(random_calls_match_a_model),
        RIG_TEST(a_peer_that_is_gone_gives_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
