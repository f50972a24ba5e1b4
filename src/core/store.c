#include "core/store.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/text.h>

#define MOST_FILES 256
#define STRIPE_UNIT (64 * WW_KIB)
#define MOST_STRIPES (UINT64_C(1) << 24)

/* How many of the first `total` bytes lie in one of the files. */
static uint64_t share_of(const ww_store *store, size_t index, uint64_t total) {
    uint64_t stripes = total / store->stripe_size;
    uint64_t whole = (stripes / store->count) + (index < stripes % store->count);
    return (whole * store->stripe_size) +
           (index == stripes % store->count ? total % store->stripe_size : 0);
}

static ww_status check_sizes(const ww_store *store) {
    uint64_t total = 0;
    for (size_t i = 0; i < store->count; i++) {
        total += (uint64_t)store->files[i]->opened.st_size;
    }
    for (size_t i = 0; i < store->count; i++) {
        const ww_file *file = store->files[i];
        if ((uint64_t)file->opened.st_size != share_of(store, i, total)) {
            return ww_fail(WW_ERR_FORMAT,
                           "%s: has %" PRIu64 " bytes, but its share of the stripes is %" PRIu64
                           "; are the files whole and in order, and is the stripe size the same?",
                           file->path, (uint64_t)file->opened.st_size, share_of(store, i, total));
        }
    }
    return WW_OK;
}

bool ww_store_is_same(const ww_store *a, const ww_store *b) {
    return ww_file_same_inode(&a->files[0]->opened, &b->files[0]->opened);
}

static ww_status open_files(ww_store *store, const char *const *paths, ww_access access) {
    for (size_t i = 0; i < store->count; i++) {
        WW_TRY(ww_file_acquire_for(&store->files[i], paths[i], access));
        store->files[i]->striped = store->count > 1;
        for (size_t j = 0; j < i; j++) {
            if (ww_file_same_inode(&store->files[i]->opened, &store->files[j]->opened)) {
                return ww_fail(WW_ERR_INVALID, "%s: is the same file as %s; stripes need one each",
                               paths[i], paths[j]);
            }
        }
    }
    /* Another writer may be partway through lengthening them. */
    return store->stripe_size && access == WW_ACCESS_READ ? check_sizes(store) : WW_OK;
}

ww_status ww_store_open(ww_store **store, const char *const *paths, size_t count,
                        uint64_t stripe_size, ww_access access) {
    if ((unsigned)access > WW_ACCESS_CREATE_NEW) {
        return ww_fail(WW_ERR_INVALID, "%d is not a ww_access", (int)access);
    }
    if (count == 0 || count > MOST_FILES || stripe_size % STRIPE_UNIT != 0) {
        return ww_fail(WW_ERR_INVALID,
                       "stripes need 1 to %d files and a size that is a multiple of 64K, not %zu "
                       "and %" PRIu64,
                       MOST_FILES, count, stripe_size);
    }
    for (const char *const *path = paths; path < paths + count; path++) {
        WW_REQUIRE(*path);
    }
    ww_store *opened = calloc(1, sizeof *opened + (count * sizeof(ww_file *)));
    if (!opened) {
        return ww_fail_memory();
    }
    *opened =
        (ww_store){.references = 1, .stripe_size = count > 1 ? stripe_size : 0, .count = count};
    ww_status status = open_files(opened, paths, access);
    if (status != WW_OK) {
        for (size_t i = 0; i < count && opened->files[i]; i++) {
            ww_file_uncreate(opened->files[i]);
        }
        ww_store_release(opened);
        return status;
    }
    *store = opened;
    return WW_OK;
}

void ww_store_release(ww_store *store) {
    if (store && --store->references == 0) {
        for (size_t i = 0; i < store->count; i++) {
            ww_file_release(store->files[i]);
        }
        free(store);
    }
}

ww_status ww_store_size(uint64_t *size, const ww_store *store) {
    *size = 0;
    for (size_t i = 0; i < store->count; i++) {
        struct stat state;
        WW_TRY(ww_file_stat(&state, store->files[i]));
        uint64_t end = (uint64_t)state.st_size;
        if (store->stripe_size && end > 0) {
            uint64_t rows = (end - 1) / store->stripe_size;
            end += ((rows * (store->count - 1)) + i) * store->stripe_size;
        }
        *size = ww_max(*size, end);
    }
    return WW_OK;
}

ww_status ww_store_check(const ww_store *store, ww_operation operation, ww_range range) {
    if (operation != WW_GET && operation != WW_PUT) {
        return ww_fail(WW_ERR_INVALID, "%d is neither WW_GET nor WW_PUT", (int)operation);
    }
    if (operation == WW_PUT && !store->files[0]->writable) {
        return ww_fail(WW_ERR_INVALID, "%s: is open for reading only; open it for writing",
                       store->files[0]->path);
    }
    if (range.size > 0 && !range.memory) {
        return ww_fail(WW_ERR_INVALID, "the %s is NULL",
                       operation == WW_GET ? "destination" : "source");
    }
    if (range.size > INT64_MAX || range.address.offset > INT64_MAX - range.size) {
        return ww_fail(WW_ERR_INVALID, "offset and size add up to more than any file holds");
    }
    if (store->stripe_size && range.size / store->stripe_size > MOST_STRIPES) {
        return ww_fail(WW_ERR_INVALID,
                       "%s is more than the %" PRIu64 " stripes that one request may span",
                       ww_size_format(range.size).text, MOST_STRIPES);
    }
    return WW_OK;
}

ww_status ww_store_extend(const ww_store *store, uint64_t end) {
    for (size_t i = 0; store->stripe_size && i < store->count; i++) {
        ww_file *file = store->files[i];
        uint64_t share = share_of(store, i, end);
        struct stat state;
        WW_TRY(ww_file_stat(&state, file));
        /* A file system that cannot do this leaves the skipped bytes unreadable, not wrong. */
        ww_status status =
            (uint64_t)state.st_size < share ? ww_file_allocate(file, share - 1, share) : WW_OK;
        WW_TRY(status == WW_ERR_UNAVAILABLE ? WW_OK : status);
    }
    return WW_OK;
}

ww_status ww_store_split(ww_segment_list *segments, const ww_store *store, ww_range range,
                         bool extend) {
    if (extend && range.size > 0) {
        WW_TRY(ww_store_extend(store, range.address.offset));
    }
    for (uint64_t done = 0; done < range.size;) {
        ww_segment segment = {.file = store->files[0],
                              .offset = range.address.offset + done,
                              .size = range.size - done,
                              .memory = (char *)range.memory + done};
        if (store->stripe_size) {
            uint64_t stripe = segment.offset / store->stripe_size;
            uint64_t within = segment.offset % store->stripe_size;
            segment.file = store->files[stripe % store->count];
            segment.offset = (stripe / store->count * store->stripe_size) + within;
            segment.size = ww_min(segment.size, store->stripe_size - within);
        }
        WW_TRY(WW_APPEND(*segments, segment));
        done += segment.size;
    }
    return WW_OK;
}

ww_status ww_segment_move(const ww_segment *segment, bool put) {
    ww_file *file = segment->file;
    uint64_t moved = 0;
    if (put) {
        file->pin_outdated = file->pin_ready;
    }
    int error = ww_file_move(&moved, file, put, segment->memory, segment->size, segment->offset);
    if (moved == segment->size) {
        return WW_OK;
    }
    if (!error && !put) {
        return ww_fail(WW_ERR_TRUNCATED, "%s: ends before byte %" PRIu64 ", which a get asked for",
                       file->path, segment->offset + moved);
    }
    return ww_fail_native(WW_ERR_IO, error, "%s: %s failed at byte %" PRIu64 ": %s", file->path,
                          put ? "writing" : "reading", segment->offset + moved, strerror(error));
}

ww_status ww_store_move(const ww_store *store, ww_operation operation, ww_range range) {
    ww_segment_list segments = {0};
    ww_status status = ww_store_split(&segments, store, range, false);
    for (size_t i = 0; status == WW_OK && i < segments.count; i++) {
        status = ww_segment_move(&segments.items[i], operation == WW_PUT);
    }
    free(segments.items);
    return status;
}

/* By writing the range's last byte in each file, which unlike ftruncate cannot cut off what others
 * have just written. */
ww_status ww_store_cover(const ww_store *store, uint64_t begin, uint64_t end) {
    WW_TRY(ww_store_extend(store, begin));
    for (size_t i = 0; i < store->count; i++) {
        uint64_t from = store->stripe_size ? share_of(store, i, begin) : begin;
        uint64_t to = store->stripe_size ? share_of(store, i, end) : end;
        struct stat state;
        WW_TRY(ww_file_stat(&state, store->files[i]));
        char zero = 0;
        ww_segment last = {.file = store->files[i], .offset = to - 1, .size = 1, .memory = &zero};
        WW_TRY(to > ww_max(from, (uint64_t)state.st_size) ? ww_segment_move(&last, true) : WW_OK);
    }
    return WW_OK;
}
