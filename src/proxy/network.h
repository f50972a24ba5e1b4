/* The threads that join a PE to its peers. Each sends a ring's requests over a wire and serves
 * those that come back on it; the first also passes on news of failures and departures. Call these
 * with the GPU entered. */
#ifndef WW_PROXY_NETWORK_H
#define WW_PROXY_NETWORK_H

#include "paths/wire.h"
#include "platform/gpu_heap.h"
#include "proxy/site.h"

typedef struct ww_network ww_network;

typedef struct ww_network_options {
    ww_site site;
    const ww_gpu_heap *driver;
    unsigned threads; /* the same on every PE, and 1 for RDMA */
    bool one_machine;
    unsigned turn;          /* this PE's number on its machine */
    bool messages;          /* without them, nothing but RDMA is tried */
    bool source_only;       /* as in ww_wire_options */
    uint64_t exposed;       /* the bytes from the heap's start that RDMA may reach */
    double heartbeat;       /* seconds */
    _Atomic(double) *heard; /* when each PE last sent anything */
} ww_network_options;

/* Totals since the start, as evidence of what binds a stream of puts. */
typedef struct ww_proxy_load {
    uint64_t requests;
    double starved; /* seconds with no request to take, and room for one */
    double blocked; /* seconds with no room: the wire had its fill of requests */
    double working; /* seconds in rounds that took requests or finished some */
} ww_proxy_load;

/* In this order. Whatever fails, ww_network_close cleans up. */
ww_status ww_network_open(ww_network **network, const ww_network_options *options);
ww_wire *ww_network_wire(const ww_network *network, unsigned thread);
/* What messages to that wire must carry. */
uint64_t ww_network_secret(const ww_network *network, unsigned thread);
ww_status ww_network_connect(ww_network *network, unsigned thread, int peer,
                             const ww_wire_card *card, const ww_wire_ends *ends, uint64_t secret);
/* With `rdma`, it reaches every peer's heap. Fills the network's parts of `state`. */
ww_status ww_network_equip(wwi_state *state, ww_network *network, bool rdma);
ww_status ww_network_start(ww_network *network);

/* Ends the first thread with no word to the peers. What finishes until the next start goes to
 * `finished`.
 */
void ww_network_pause(ww_network *network, void (*finished)(void *cookie, bool good));

/* These take NULL. The first tells the peers that this PE has left, and ends the threads. */
void ww_network_leave(ww_network *network);
/* A stream that must finish before the close, or NULL. */
void *ww_network_stream(const ww_network *network, unsigned thread);
void ww_network_close(ww_network *network);
/* What was wrong, if this PE's network failed the heap; else "". */
const char *ww_network_reason(const ww_network *network);

/* Changes whenever a request retires. It takes NULL. */
uint64_t ww_network_progress(const ww_network *network);

/* Of the first thread. */
ww_proxy_load ww_network_load(const ww_network *network);

#endif
