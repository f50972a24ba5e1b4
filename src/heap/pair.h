/* A heap of two PEs whose ends the caller joins, with no bootstrap. They may differ in device, and
 * the other may be any program that accepts RDMA. Puts, gets and quiets work on it, but not
 * allocations or collectives. ww_heap_destroy ends it. */
#ifndef WW_HEAP_PAIR_H
#define WW_HEAP_PAIR_H

#include "heap/heap.h"
#include "paths/wire.h"

typedef struct ww_pair_end {
    ww_wire_card card;
    ww_wire_ends ends;
    uint64_t secret; /* that messages to this end must carry */
} ww_pair_end;

/* The context's settings give the heap's size, the network and the NIC. This end is PE `number`, 0
 * or 1. Over verbs and mlx5 a pair sends no messages, so a GPU heap that cannot be registered can
 * be a source, by staging, but not a target. The two flags are as in ww_wire_options: over RDMA, an
 * end that is `source_only` takes no puts, and neither makes nor serves gets. */
ww_status ww_pair_create(ww_heap **heap, ww_pair_end *mine, ww_context *context, int number,
                         bool one_machine, bool source_only);
ww_status ww_pair_connect(ww_heap *heap, const ww_pair_end *theirs);

/* Stops the proxy and lends its wire to the calling thread. What finishes meanwhile goes to
 * `finished`. Nothing may be under way at either call. */
ww_wire *ww_pair_borrow_wire(ww_heap *heap, void (*finished)(void *cookie, bool good));
void ww_pair_return_wire(ww_heap *heap);

ww_proxy_load ww_pair_load(ww_heap *heap);

#endif
