/* What joins the nodes of a job. All of these are called between ww_context_enter and
 * ww_context_leave. */
#ifndef WW_HEAP_NODES_H
#define WW_HEAP_NODES_H

#include "heap/heap.h"

bool ww_heap_spans_nodes(const ww_heap *heap);
/* What this PE asks for. The job takes the least. */
unsigned ww_heap_network_threads(const ww_heap *heap);

/* Collective, once the heap's memory is made. A job that cft joins may go on without a network. */
ww_status ww_heap_network_start(ww_heap *heap, ww_bootstrap *job);

typedef enum ww_network_use {
    WW_FOR_JOB,
    WW_FOR_PAIR,
    WW_FOR_SOURCE /* the end of a pair that only puts */
} ww_network_use;

/* The steps that a pair shares with that. `obstacle` is why RDMA does not reach every heap, or
 * NULL.
 */
ww_status ww_heap_network_open(ww_heap *heap, bool one_machine, ww_network_use use);
void ww_heap_network_describe(ww_heap *heap, const char *obstacle);

#endif
