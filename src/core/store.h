/* What an endpoint stands for: one file, or stripes over several. */
#ifndef WW_CORE_STORE_H
#define WW_CORE_STORE_H

#include "base/containers.h"
#include "core/file.h"

#include <warpway/io.h>

/* Part of a get or put that lies in one file. */
typedef struct ww_segment {
    ww_file *file;
    uint64_t offset;
    uint64_t size;
    char *memory;
    const char *tensor;       /* for messages; may be NULL */
    _Atomic(uint64_t) *moved; /* counts the bytes that have arrived; may be NULL */
} ww_segment;

typedef WW_ARRAY(ww_segment) ww_segment_list;

typedef struct ww_store {
    atomic_uint references;
    uint64_t stripe_size; /* 0 for one plain file */
    size_t count;
    atomic_bool lent; /* to the threads that serve kernels */
    ww_file *files[];
} ww_store;

ww_status ww_store_open(ww_store **store, const char *const *paths, size_t count,
                        uint64_t stripe_size, ww_access access);
void ww_store_release(ww_store *store);

bool ww_store_is_same(const ww_store *a, const ww_store *b);
ww_status ww_store_size(uint64_t *size, const ww_store *store);

/* Refuses what no state of the files could make right. */
ww_status ww_store_check(const ww_store *store, ww_operation operation, ww_range range);

/* Before a put that starts at `end`: lengthens the files that it skips, so that as in one file the
 * bytes before it read as zeros. */
ww_status ww_store_extend(const ww_store *store, uint64_t end);

/* Appends the segments of a range that has been checked; with `extend`, after ww_store_extend. */
ww_status ww_store_split(ww_segment_list *segments, const ww_store *store, ww_range range,
                         bool extend);

/* Plain reads or writes of host memory, by the calling thread. The range has been covered. */
ww_status ww_segment_move(const ww_segment *segment, bool put);
ww_status ww_store_move(const ww_store *store, ww_operation operation, ww_range range);

/* Lengthens the files, with holes, until the whole range can be read. No byte changes. */
ww_status ww_store_cover(const ww_store *store, uint64_t begin, uint64_t end);

#endif
