/* The bytes of a write link. Each depends on its place, and a target starts with the complement of
 * the source's, so that a byte that is missing or misplaced shows. */
#include "heap/write_link.h"

#include <endian.h>
#include <inttypes.h>

static uint64_t word_at(uint64_t offset) {
    uint64_t mixed = (offset + 1) * UINT64_C(0x9E3779B97F4A7C15);
    return mixed ^ (mixed >> 29);
}

static uint64_t guarded_size(const ww_write_link *link) {
    return WW_WRITE_GUARD + link->end.capacity + WW_WRITE_GUARD;
}

ww_status ww_write_fill(ww_write_link *link) {
    uint64_t page[WW_WRITE_GUARD / 8];
    uint64_t flip = link->role == WW_WRITE_TARGET ? UINT64_MAX : 0;
    for (uint64_t start = 0; start < guarded_size(link); start += sizeof page) {
        for (size_t i = 0; i < WW_COUNT(page); i++) {
            page[i] = word_at(start + (8 * i)) ^ flip;
        }
        WW_TRY(ww_heap_write(link->heap, link->heap->pe.base + start, page, sizeof page));
    }
    return WW_OK;
}

ww_status ww_write_check_shape(const ww_write_link *link, uint64_t bytes, uint64_t count) {
    return bytes >= 1 && bytes <= link->end.capacity && count >= 1
               ? WW_OK
               : ww_fail(WW_ERR_INVALID,
                         "%" PRIu64 " writes of %" PRIu64 " bytes are no batch; it takes one or "
                         "more, each of 1 to %" PRIu64 " bytes",
                         count, bytes, link->end.capacity);
}

/* Which bits of the word that lies this far into a place a write covers. */
static uint64_t covered_bits(uint64_t into_place, uint64_t bytes) {
    uint64_t covered = into_place < bytes ? bytes - into_place : 0;
    return covered >= 8 ? UINT64_MAX : htole64((UINT64_C(1) << (8 * covered)) - 1);
}

static uint64_t count_bytes(uint64_t bits) {
    uint64_t count = 0;
    for (; bits; bits >>= 8) {
        count += (bits & 0xFF) != 0;
    }
    return count;
}

ww_status ww_write_link_verify(ww_write_link *link, uint64_t bytes, uint64_t count) {
    WW_REQUIRE(link);
    if (link->role != WW_WRITE_TARGET) {
        return ww_fail(WW_ERR_INVALID, "only a link's target can verify");
    }
    WW_TRY(ww_write_check_shape(link, bytes, count));
    ww_write_places places = ww_write_places_of(bytes);
    uint64_t span = ww_min(places.count, count) * places.stride;
    uint64_t *words = (uint64_t *)link->heap->pe.base;
    uint64_t wrong = 0;
    uint64_t stray = 0;
    int64_t first = 0;
    for (uint64_t at = 0, size = guarded_size(link); at < size; at += 8) {
        uint64_t offset = at - WW_WRITE_GUARD; /* it wraps, in the first guard */
        uint64_t covered = offset < span ? covered_bits(offset % places.stride, bytes) : 0;
        uint64_t blank = ~word_at(at);
        uint64_t differing = words[at / 8] ^ blank ^ covered;
        if (differing) {
            first = wrong || stray ? first
                                   : (int64_t)offset + (__builtin_ctzll(le64toh(differing)) / 8);
            wrong += count_bytes(differing & covered);
            stray += count_bytes(differing & ~covered);
        }
        if (differing | covered) {
            words[at / 8] = blank;
        }
    }
    return wrong || stray ? ww_fail(WW_ERR_CHECKSUM,
                                    "after %" PRIu64 " writes of %" PRIu64 " bytes, %" PRIu64
                                    " written bytes are wrong and %" PRIu64
                                    " others have changed, from offset "
                                    "%" PRId64 " of the buffer on; do not trust this path",
                                    count, bytes, wrong, stray, first)
                          : WW_OK;
}
