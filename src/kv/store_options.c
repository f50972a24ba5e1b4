/* What a store's options come to, and which are refused. */
#include "kv/store.h"

#include "base/numbers.h"
#include "heap/heap.h"

#include <inttypes.h>
#include <warpway/text.h>

#define MOST_HEADS 1024
#define MOST_PAGE_TOKENS 1024
#define MOST_BLOCK_SIZE (1024 * WW_MIB)
#define TIER_ALIGNMENT 256

const char *ww_tier_name(ww_tier tier) {
    static const char *const names[WW_KV_TIERS] = {"gpu", "host", "peer", "file"};
    return (unsigned)tier < WW_KV_TIERS ? names[tier] : NULL;
}

static ww_status shape_blocks(ww_kv_pages *pages, const ww_kv_options *options) {
    if (options->heads || options->head_size || options->page_tokens || options->summaries) {
        return ww_fail(WW_ERR_INVALID, "a store of blocks has no heads, tokens or summaries; give "
                                       "either block_size or those");
    }
    if (options->block_size > MOST_BLOCK_SIZE) {
        return ww_fail(WW_ERR_INVALID, "a block_size of %" PRIu64 " bytes is more than 1 GiB",
                       options->block_size);
    }
    pages->page_size = options->block_size;
    return WW_OK;
}

static ww_status shape_tokens(ww_kv_pages *pages, const ww_kv_options *options) {
    uint32_t tokens = options->page_tokens ? options->page_tokens : 16;
    uint32_t head_size = options->head_size;
    ww_dtype dtype = options->dtype;
    if (options->heads == 0 || options->heads > MOST_HEADS) {
        return ww_fail(WW_ERR_INVALID, "a page has 1 to %d heads, not %u%s", MOST_HEADS,
                       options->heads, options->heads ? "" : "; set heads, or else block_size");
    }
    if (head_size != 64 && head_size != 128 && head_size != 256) {
        return ww_fail(WW_ERR_INVALID, "a head size of %u is not supported; use 64, 128 or 256",
                       head_size);
    }
    if (tokens % 16 != 0 || tokens > MOST_PAGE_TOKENS) {
        return ww_fail(WW_ERR_INVALID, "page_tokens is a multiple of 16 up to %d, not %u",
                       MOST_PAGE_TOKENS, tokens);
    }
    if (dtype != WW_DTYPE_BF16 && dtype != WW_DTYPE_F16 && dtype != WW_DTYPE_F8_E4M3) {
        const char *name = ww_dtype_name(dtype);
        return ww_fail(WW_ERR_INVALID, "pages of %s are not supported; use BF16, F16 or F8_E4M3",
                       name ? name : "an unknown dtype");
    }
    uint32_t vector_size =
        dtype == WW_DTYPE_F8_E4M3 ? head_size + (uint32_t)sizeof(float) : 2 * head_size;
    *pages = (ww_kv_pages){.heads = options->heads,
                           .head_size = head_size,
                           .page_tokens = tokens,
                           .slice_size = 2 * tokens * vector_size,
                           .dtype = dtype};
    pages->page_size = (uint64_t)pages->heads * pages->slice_size;
    return WW_OK;
}

static ww_status shape(ww_kv_pages *pages, const ww_kv_options *options) {
    return options->block_size ? shape_blocks(pages, options) : shape_tokens(pages, options);
}

uint64_t ww_kv_page_size(const ww_kv_options *options) {
    ww_kv_options given;
    ww_kv_pages pages = {0};
    return ww_options_copy(&given, sizeof given, options) == WW_OK && shape(&pages, &given) == WW_OK
               ? pages.page_size
               : 0;
}

static ww_status check_start(const char *tier, ww_address start) {
    return start.offset % TIER_ALIGNMENT == 0 ? WW_OK
                                              : ww_fail(WW_ERR_INVALID,
                                                        "the %s tier starts at offset %" PRIu64
                                                        ", which is not aligned to %d bytes",
                                                        tier, start.offset, TIER_ALIGNMENT);
}

static ww_status check_peer(const ww_kv_options *options, uint64_t size) {
    ww_heap *heap = options->heap;
    int pe = wwi_peer_of(options->peer);
    if (!heap) {
        return ww_fail(WW_ERR_INVALID, "a peer budget needs a heap; set `heap` and `peer`");
    }
    if ((unsigned)pe >= (unsigned)heap->pe.count) {
        return ww_fail(WW_ERR_INVALID,
                       "`peer` is in no heap of this job of %d; get an address from ww_heap_at",
                       heap->pe.count);
    }
    WW_TRY(check_start("peer", options->peer));
    if (!ww_heap_is_allocated(heap, (ww_extent){options->peer.offset, size})) {
        return ww_fail(WW_ERR_INVALID,
                       "the peer tier, %s from offset %" PRIu64
                       ", runs outside the heap's allocations; lower peer_budget or allocate more",
                       ww_size_format(size).text, options->peer.offset);
    }
    return heap->bases[pe] || heap->network
               ? WW_OK
               : ww_fail(WW_ERR_UNAVAILABLE,
                         "only cft reaches PE %d, and a store does not use it; set WARPWAY_NETWORK",
                         pe);
}

static ww_status check_file(const ww_kv_options *options, uint64_t size) {
    if (!wwi_is_file(options->file)) {
        return ww_fail(WW_ERR_INVALID,
                       "a file budget needs a file; set `file` to an endpoint from ww_file_open");
    }
    WW_TRY(check_start("file", options->file));
    return options->file.offset < WW_PLACE_ON_PEER - size
               ? WW_OK
               : ww_fail(WW_ERR_INVALID, "the file tier ends past what any file holds");
}

ww_status ww_kv_plan(ww_kv_pages *pages, uint32_t capacities[WW_KV_TIERS],
                     const ww_kv_options *options, const ww_context *context) {
    WW_TRY(shape(pages, options));
    if (options->gpu_budget && !context->gpu) {
        return ww_fail(WW_ERR_INVALID,
                       "a host context takes no GPU budget; set host_budget, or use a GPU");
    }
    if (options->heap && options->heap->context != context) {
        return ww_fail(WW_ERR_INVALID, "the heap belongs to another context");
    }
    uint64_t budgets[WW_KV_TIERS] = {options->gpu_budget, options->host_budget,
                                     options->peer_budget, options->file_budget};
    uint64_t page_size = pages->page_size;
    for (ww_tier tier = 0; tier < WW_KV_TIERS; tier++) {
        if (budgets[tier] / page_size > WW_KV_MOST_PAGES - pages->count) {
            return ww_fail(WW_ERR_INVALID,
                           "the budgets come to more than %d pages of %s; lower them, or make "
                           "pages larger",
                           WW_KV_MOST_PAGES, ww_size_format(page_size).text);
        }
        capacities[tier] = (uint32_t)(budgets[tier] / page_size);
        pages->count += capacities[tier];
    }
    if (pages->count == 0) {
        return ww_fail(WW_ERR_INVALID, "no budget has room for a page of %s; raise one",
                       ww_size_format(page_size).text);
    }
    uint64_t on_peer = capacities[WW_TIER_PEER] * page_size;
    uint64_t in_file = capacities[WW_TIER_FILE] * page_size;
    WW_TRY(on_peer ? check_peer(options, on_peer) : WW_OK);
    return in_file ? check_file(options, in_file) : WW_OK;
}
