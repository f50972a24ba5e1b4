/* A growing array, and an arena for many small things that are freed together. */
#ifndef WW_BASE_CONTAINERS_H
#define WW_BASE_CONTAINERS_H

#include "base/error.h"

/* Starts zeroed; release it with free(array.items). */
#define WW_ARRAY(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

#define WW_APPEND(array, item)                                                                     \
    (ww_array_grow((void *)&(array).items, &(array).capacity, (array).count,                       \
                   sizeof *(array).items)                                                          \
         ? ((array).items[(array).count++] = (item), WW_OK)                                        \
         : ww_fail_memory())

bool ww_array_grow(void *items_field, size_t *capacity, size_t count, size_t item_size);

typedef struct ww_arena {
    struct ww_arena_block *newest;
} ww_arena;

/* The copy is aligned to 8 bytes and followed by a NUL. Returns NULL when memory is short. */
void *ww_arena_copy(ww_arena *arena, const void *data, size_t size);
void ww_arena_free(ww_arena *arena);

#endif
