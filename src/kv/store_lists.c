/* Checks of the caller's lists, at a few nanoseconds a number. */
#include "kv/store.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <string.h>

static ww_status reserve_marks(ww_kv *kv, uint64_t count) {
    if (count <= kv->mark_count) {
        return WW_OK;
    }
    uint64_t *marks = calloc(ww_divide_up(count, 64), sizeof *marks);
    if (!marks) {
        return ww_fail_memory();
    }
    free(kv->marks);
    kv->marks = marks;
    kv->mark_count = count;
    return WW_OK;
}

/* Both return the index of the first bad number, or `count`. */
static size_t find_outside(const int32_t *numbers, size_t count, uint32_t limit) {
    /* A loop that cannot stop early takes several numbers at a time. */
    uint32_t any = 0;
    for (size_t i = 0; i < count; i++) {
        any |= (uint32_t)numbers[i] >= limit;
    }
    size_t i = any ? 0 : count;
    while (i < count && (uint32_t)numbers[i] < limit) {
        i++;
    }
    return i;
}

static size_t find_repeat(uint64_t *marks, const int32_t *numbers, size_t count, uint64_t limit) {
    size_t i = 0;
    for (; i < count; i++) {
        uint32_t number = (uint32_t)numbers[i];
        uint64_t bit = UINT64_C(1) << (number % 64);
        if (marks[number / 64] & bit) {
            break;
        }
        marks[number / 64] |= bit;
    }
    uint64_t words = ww_divide_up(limit, 64);
    if (0 < i && words <= i) {
        memset(marks, 0, words * sizeof *marks);
        return i;
    }
    for (size_t marked = 0; marked < i; marked++) {
        marks[(uint32_t)numbers[marked] / 64] = 0;
    }
    return i;
}

ww_status ww_kv_check_list(ww_kv *kv, const char *noun, const int32_t *numbers, size_t count,
                           uint64_t limit, bool distinct) {
    if (count > 0 && !numbers) {
        return ww_fail(WW_ERR_INVALID, "the list of %ss is NULL", noun);
    }
    if (count > WW_KV_MOST_PAGES) {
        return ww_fail(WW_ERR_INVALID, "a list has up to %d %ss, not %zu", WW_KV_MOST_PAGES, noun,
                       count);
    }
    limit = ww_min(limit, (uint64_t)INT32_MAX + 1);
    size_t bad = find_outside(numbers, count, (uint32_t)limit);
    if (bad < count) {
        return ww_fail(WW_ERR_INVALID,
                       "%s %d (item %zu of the list) is out of range: %ss go from 0 to %" PRIu64,
                       noun, numbers[bad], bad, noun, limit - 1);
    }
    WW_TRY(distinct ? reserve_marks(kv, limit) : WW_OK);
    bad = distinct ? find_repeat(kv->marks, numbers, count, limit) : count;
    return bad < count
               ? ww_fail(WW_ERR_INVALID, "%s %d is named twice (again as item %zu of the list)",
                         noun, numbers[bad], bad)
               : WW_OK;
}

ww_status ww_kv_check_pages(uint32_t counts[WW_KV_TIERS], ww_kv *kv, const ww_page *pages,
                            size_t count, bool distinct) {
    WW_TRY(ww_kv_check_list(kv, "page", pages, count, kv->job.pages.count, distinct));
    const ww_kv_seat *seats = kv->seats;
    ww_kv_seat any = 0;
    /* Those in each tier or below it. Counters in memory would each wait for the last store. */
    uint32_t from_host = 0;
    uint32_t from_peer = 0;
    uint32_t in_file = 0;
    for (size_t i = 0; i < count; i++) {
        ww_kv_seat seat = seats[pages[i]];
        if (!seat) {
            return ww_fail(WW_ERR_INVALID,
                           "page %d (item %zu of the list) is not allocated; was it freed already?",
                           pages[i], i);
        }
        any |= seat;
        from_host += seat >= ww_kv_seat_at(WW_TIER_HOST, 0);
        from_peer += seat >= ww_kv_seat_at(WW_TIER_PEER, 0);
        in_file += seat >= ww_kv_seat_at(WW_TIER_FILE, 0);
    }
    counts[WW_TIER_GPU] = (uint32_t)count - from_host;
    counts[WW_TIER_HOST] = from_host - from_peer;
    counts[WW_TIER_PEER] = from_peer - in_file;
    counts[WW_TIER_FILE] = in_file;
    return any & WW_KV_MOVING ? WW_PENDING : WW_OK;
}
