#include "base/containers.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

bool ww_array_grow(void *items_field, size_t *capacity, size_t count, size_t item_size) {
    if (count < *capacity) {
        return true;
    }
    void *items = NULL;
    memcpy((void *)&items, items_field, sizeof items);
    size_t larger = ww_max(2 * *capacity, 8);
    items = reallocarray(items, larger, item_size);
    if (!items) {
        return false;
    }
    memcpy(items_field, (void *)&items, sizeof items);
    *capacity = larger;
    return true;
}

typedef struct ww_arena_block {
    struct ww_arena_block *older;
    size_t used;
    size_t capacity;
    char bytes[];
} ww_arena_block;

void *ww_arena_copy(ww_arena *arena, const void *data, size_t size) {
    size_t needed = ww_round_up(size + 1, 8);
    ww_arena_block *block = arena->newest;
    if (!block || block->capacity - block->used < needed) {
        size_t capacity = ww_max(needed, 32 * WW_KIB);
        block = malloc(sizeof *block + capacity);
        if (!block) {
            return NULL;
        }
        *block = (ww_arena_block){.older = arena->newest, .capacity = capacity};
        arena->newest = block;
    }
    char *copy = block->bytes + block->used;
    block->used += needed;
    memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

void ww_arena_free(ww_arena *arena) {
    while (arena->newest) {
        ww_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
