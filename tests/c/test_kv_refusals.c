/* What a KV store refuses, and that a refusal changes nothing. */
#include "depot.h"

#include <dlfcn.h>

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
    assert_status(ww_kv_get_blocks(kv, &self.sink.view, (int32_t[]){2, 2}, pages, 2, self.stream),
                  WW_ERR_INVALID, "block 2 is named twice");
    assert_status(ww_kv_get_blocks(kv, &self.sink.view, (int32_t[]){2, 4}, pages, 2, self.stream),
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

static void a_list_leaves_no_mark_on_the_next(void **state) {
    depot self;
    open_depot(&self, *state, NULL, packed(1, 256, 1000), 4, 0);
    int32_t *blocks = permutation(1000, 7);
    ww_page pages[1000];
    fill(&self, pages, blocks, 1, WW_TIER_HOST);
    for (size_t i = 1; i < COUNT(pages); i++) {
        pages[i] = pages[0];
    }
    for (size_t count = 10; count <= COUNT(pages); count *= 10) {
        int32_t last = blocks[count - 1];
        const int32_t ends[] = {blocks[0], last, 1000, last};
        for (size_t i = 0; i < COUNT(ends); i++) {
            blocks[count - 1] = ends[i];
            assert_int_equal(
                ww_kv_get_blocks(self.kv, &self.sink.view, blocks, pages, count, self.stream),
                ends[i] == last ? WW_OK : WW_ERR_INVALID);
        }
    }
    free(blocks);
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
        assert_status(ww_kv_get_blocks(self.kv, &caches[i].view, &block, &page, 1, self.stream),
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

/* A second context on the same GPU is as foreign to the driver as another GPU's. */
static void a_foreign_stream_is_refused(void **state) {
    if (!on_gpu) {
        skip();
    }
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    int (*create_context)(void **, unsigned, int) = dlsym(cuda, "cuCtxCreate_v2");
    int (*create_stream)(void **, unsigned) = dlsym(cuda, "cuStreamCreate");
    int (*pop_context)(void **) = dlsym(cuda, "cuCtxPopCurrent_v2");
    int (*destroy_context)(void *) = dlsym(cuda, "cuCtxDestroy_v2");
    void *other = NULL;
    void *foreign = NULL;
    assert_int_equal(create_context(&other, 0, 0), 0);
    assert_int_equal(create_stream(&foreign, 0), 0);
    assert_int_equal(pop_context(&other), 0);
    depot self;
    open_depot(&self, *state, NULL, packed(1, 512, 2), 2, 0);
    ww_page pages[2];
    const int32_t blocks[2] = {1, 0};
    fill(&self, pages, blocks, 2, WW_TIER_GPU);
    assert_status(ww_kv_move(self.kv, pages, 2, WW_TIER_HOST, foreign), WW_ERR_GPU,
                  "is the stream of the store's GPU?");
    assert_int_equal(tier_of(&self, pages[0]), WW_TIER_GPU);
    assert_hold(&self, pages, blocks, 2);
    close_depot(&self);
    assert_int_equal(destroy_context(other), 0);
    dlclose(cuda);
}

int main(int argc, char **argv) {
    setenv("UCX_TLS", "tcp", 0);
    job_support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_full_store_refuses_and_changes_nothing),
        RIG_TEST(bad_ids_are_refused),
        RIG_TEST(a_list_leaves_no_mark_on_the_next),
        RIG_TEST(bad_caches_are_refused),
        RIG_TEST(bad_options_are_refused),
        RIG_TEST(a_foreign_stream_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
