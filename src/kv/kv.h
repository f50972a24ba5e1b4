/* What computing over a store needs of it. */
#ifndef WW_KV_KV_H
#define WW_KV_KV_H

#include "core/context.h"
#include "kernels/kv.h"

/* Both are fixed for the store's life. `heads` is 0 in a store of blocks. */
ww_context *ww_kv_context(const ww_kv *kv);
const ww_kv_pages *ww_kv_pages_of(const ww_kv *kv);

/* For kernels' gets and puts. Zeroed unless the store has a far tier: a file, or a peer that is not
 * mapped. */
ww_pe ww_kv_pe(const ww_kv *kv);
bool ww_kv_has_far_tier(const ww_kv *kv);

/* How many blocks of a kernel may wait for far pages at once. */
uint64_t ww_kv_most_waiting_blocks(const ww_kv *kv);

/* Whether any page is far, or may be when the moves asked for so far have run. */
bool ww_kv_has_far_pages(ww_kv *kv);

/* The failure that a fault word stands for. */
ww_status ww_kv_explain(ww_kv *kv, uint64_t fault);

/* Reports, once and without waiting, what kernels have met so far. */
ww_status ww_kv_take_fault(ww_kv *kv);

/* In a host context: moves bytes of the page at a far place. Any thread may call it. */
ww_status ww_kv_far_move(ww_kv *kv, ww_operation operation, uint64_t place, uint64_t offset,
                         void *memory, uint64_t size);

#endif
