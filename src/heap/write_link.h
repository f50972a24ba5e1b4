/* A write link, as the write_*.c files see it. */
#ifndef WW_HEAP_WRITE_LINK_H
#define WW_HEAP_WRITE_LINK_H

#include "base/numbers.h"
#include "heap/pair.h"
#include "platform/gpu_write.h"

#include <warpway/write_link.h>

/* Each end's heap is a guard, the buffer and another guard. */
#define WW_WRITE_GUARD 4096
#define WW_WRITE_LEAST_CAPACITY (64 * WW_KIB)
#define WW_WRITE_TARGET_PE 0

/* Enough to fill any link, and little enough to complete well within a deadline. */
#define WW_WRITE_MOST_UNDER_WAY (128 * WW_MIB)

struct ww_write_link {
    ww_write_role role;
    ww_context *context;
    ww_heap *heap;
    ww_write_end end;
    bool in_place; /* the NIC reads the buffer, so that an issuer copies nothing */
    bool connected;
    bool failed;

    /* For a thread that posts on the wire itself. */
    bool posts;
    ww_wire *wire;
    uint64_t finished;
    bool any_bad;

    /* For a kernel. */
    ww_gpu_writer writer;
    ww_write_board *board;
    ww_write_board *board_view;
};

/* Where a batch's writes go. */
typedef struct ww_write_places {
    uint64_t stride;
    uint32_t count;
} ww_write_places;

static inline ww_write_places ww_write_places_of(uint64_t bytes) {
    uint64_t stride = ww_round_up(bytes, 64);
    return (ww_write_places){stride, (uint32_t)ww_max(WW_WRITE_LEAST_CAPACITY / stride, 1)};
}

static inline char *ww_write_buffer(const ww_write_link *link) {
    return link->heap->pe.base + WW_WRITE_GUARD;
}

static inline ww_address ww_write_target(uint64_t offset) {
    return (ww_address){WW_PE_ENDPOINT(WW_WRITE_TARGET_PE), WW_WRITE_GUARD + offset};
}

static inline ww_status ww_write_ask(const ww_write_batch *batch) {
    return !batch->keep_going || batch->keep_going(batch->user)
               ? WW_OK
               : ww_fail(WW_ERR_CANCELED, "the writes were canceled");
}

/* write_pattern.c */
ww_status ww_write_fill(ww_write_link *link);
ww_status ww_write_check_shape(const ww_write_link *link, uint64_t bytes, uint64_t count);

/* The initiators. Each gives `seconds` and `issuing`. */

/* write_from_cpu.c */
ww_status ww_write_by_posts(ww_write_result *result, ww_write_link *link,
                            const ww_write_batch *batch);
ww_status ww_write_by_puts(ww_write_result *result, ww_write_link *link,
                           const ww_write_batch *batch);

/* write_from_gpu.c. These are called between ww_context_enter and ww_context_leave. */
ww_status ww_write_kernel_open(ww_write_link *link);
void ww_write_kernel_close(ww_write_link *link);
ww_status ww_write_by_kernel(ww_write_result *result, ww_write_link *link,
                             const ww_write_batch *batch);

#endif
