/* The host's side of kernels/courier.cuh. One courier serves the operations of one stream, which
 * are numbered from 1 and run one after the other. Only open, launch and close make CUDA calls. */
#ifndef WW_CORE_COURIER_H
#define WW_CORE_COURIER_H

#include "platform/gpu.h"

#include <stdatomic.h>

typedef struct ww_courier {
    ww_gpu *gpu;
    double timeout;
    ww_mailbox *mailboxes;
    char *view;
    uint64_t first_signal; /* of the operation that is being served */
    _Atomic(uint64_t) claimed[WW_COURIER_BLOCKS];
} ww_courier;

/* A job that has been posted. */
typedef struct ww_ticket {
    unsigned block;
    uint64_t signal;
} ww_ticket;

ww_status ww_courier_open(ww_courier *courier, ww_gpu *gpu, double timeout);
/* Only once every kernel that was launched has left. */
void ww_courier_close(ww_courier *courier);

/* How many blocks it takes to copy `bytes` at the link's rate; at least 1. */
unsigned ww_courier_blocks(uint64_t bytes);
ww_status ww_courier_launch(ww_courier *courier, void *stream, uint64_t operation, unsigned blocks);

/* Whether the stream has reached the operation, and whether its kernel is done with the mailboxes.
 */
bool ww_courier_started(const ww_courier *courier, uint64_t operation);
bool ww_courier_left(const ww_courier *courier, uint64_t operation, unsigned blocks);

/* Between these two, any thread may post jobs, and must wait for each. `end` lets the stream go on.
 */
void ww_courier_begin(ww_courier *courier, uint64_t operation);
void ww_courier_end(ww_courier *courier);

/* Fails if the kernel has given up waiting, and let the stream go on. */
ww_status ww_courier_check(const ww_courier *courier);

ww_status ww_courier_post(ww_ticket *ticket, ww_courier *courier, ww_scatter_job job);
ww_status ww_courier_wait(ww_courier *courier, ww_ticket ticket);

/* Tells the kernel that the host is still at work. */
void ww_courier_beat(ww_courier *courier);

#endif
