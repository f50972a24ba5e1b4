/* The free ids of a store, or the free slots of a tier. Those never used go first, in rising order,
 * and then those given up longest ago, whose last use is the likeliest to be over. */
#ifndef WW_KV_POOL_H
#define WW_KV_POOL_H

#include "base/error.h"

#include <stdlib.h>

typedef struct ww_kv_spare {
    uint32_t number;
    uint32_t step; /* the serial of the step that gave it up */
} ww_kv_spare;

typedef struct ww_kv_pool {
    uint32_t capacity;
    uint32_t fresh; /* the first that was never taken */
    uint32_t first; /* of `returned`, a ring */
    uint32_t returned_count;
    ww_kv_spare *returned;
} ww_kv_pool;

static inline ww_status ww_kv_pool_open(ww_kv_pool *pool, uint32_t capacity) {
    *pool = (ww_kv_pool){.capacity = capacity,
                         .returned = malloc(((size_t)capacity + 1) * sizeof(ww_kv_spare))};
    return pool->returned ? WW_OK : ww_fail_memory();
}

static inline void ww_kv_pool_close(ww_kv_pool *pool) {
    free(pool->returned);
}

static inline uint32_t ww_kv_pool_room(const ww_kv_pool *pool) {
    return pool->capacity - pool->fresh + pool->returned_count;
}

/* There must be room. One that was never used gets `harmless_step`. */
static inline ww_kv_spare ww_kv_pool_take(ww_kv_pool *pool, uint32_t harmless_step) {
    if (pool->fresh < pool->capacity) {
        return (ww_kv_spare){pool->fresh++, harmless_step};
    }
    ww_kv_spare spare = pool->returned[pool->first];
    pool->first = pool->first + 1 < pool->capacity ? pool->first + 1 : 0;
    pool->returned_count--;
    return spare;
}

static inline void ww_kv_pool_give(ww_kv_pool *pool, uint32_t number, uint32_t step) {
    uint32_t at = pool->first + pool->returned_count++;
    pool->returned[at < pool->capacity ? at : at - pool->capacity] = (ww_kv_spare){number, step};
}

#endif
