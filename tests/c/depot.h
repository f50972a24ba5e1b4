/* A KV store whose pages hold blocks of a cache, so that any byte can be put into one and checked.
 */
#ifndef WW_TESTS_DEPOT_H
#define WW_TESTS_DEPOT_H

#include "kv/store.h"

#include "job.h"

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

layout packed(uint32_t parts, uint64_t piece_size, uint64_t blocks);

/* Each tier that there can be gets room for so many pages, and the file for `in_file`. */
void open_depot(depot *self, const rig *on, const member *owner, layout shape, uint64_t each,
                uint64_t in_file);

void close_depot(depot *self);

/* PE 1 lends its memory. It is mapped unless `node_size` is 1. */
job *start_pair(rig *self, uint64_t node_size);

/* A failure comes from the call in a host context, and from the wait on a GPU. */
ww_status finished(const depot *self, ww_status called);

void fill(const depot *self, ww_page *pages, const int32_t *blocks, size_t count, ww_tier tier);

ww_tier tier_of(const depot *self, ww_page page);

ww_tier_usage usage_of(const depot *self, ww_tier tier);

uint64_t place_of(const depot *self, ww_page page);

void assert_in_place(const depot *self, ww_page page, int32_t block);

/* Block `targets[i]` of the sink is block `blocks[i]` of the source, and nothing else is written.
 * This clears the sink. */
void assert_sink(depot *self, const int32_t *targets, const int32_t *blocks, size_t count);

void assert_hold(depot *self, const ww_page *pages, const int32_t *blocks, size_t count);

void shuffle(int32_t *numbers, size_t count, uint64_t *seed);

int32_t *permutation(size_t count, uint64_t seed);

#endif
