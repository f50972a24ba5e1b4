/* What a wire that wraps ww_wire_verbs needs of it. The wrapper opens one here, and forwards
 * ww_wire_verbs's other functions to it. */
#ifndef WW_PATHS_VERBS_H
#define WW_PATHS_VERBS_H

#include "paths/wire.h"
#include "platform/verbs_library.h"

typedef struct ww_verbs_device {
    ww_nic nic;
    ww_gid gid;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_device_attr limits;
    struct ibv_port_attr port;
    struct ibv_mr *heap;    /* NULL unless card.registered; its address is the heap's own */
    struct ibv_mr *staging; /* NULL if there is none */
} ww_verbs_device;

typedef struct ww_verbs_pair {
    struct ibv_qp *queue_pair;
    struct ibv_cq *completions;
} ww_verbs_pair;

typedef struct ww_verbs_peer {
    bool connected;
    uint64_t address; /* of its heap */
    uint32_t key;
    bool registered;
    bool atomics;                                    /* both ends offer them */
    ww_verbs_pair kernel_pairs[WW_WIRE_QUEUE_PAIRS]; /* `queue_pairs` of them, from `prepare` on */
} ww_verbs_peer;

/* Only the wrapper knows what the kernels' queues must be like. */
typedef struct ww_verbs_pair_maker {
    void *user;
    /* The `index`th pair to a peer, in the reset state. Both queues get `context` as theirs. */
    ww_status (*make)(ww_verbs_pair *pair, void *user, unsigned index, void *context);
    /* Within `close`, or an open that fails: the pairs are gone, and the domain is still there. */
    void (*release)(void *user);
} ww_verbs_pair_maker;

/* Like ww_wire_verbs.open. With a `maker`, `prepare` and `connect` also make `queue_pairs` reliable
 * connections to each peer that the wire never posts to or polls. They come after the host's in
 * ww_wire_ends, or alone without `messages`. `close` destroys them. */
ww_status ww_verbs_open(ww_wire **wire, const ww_wire_options *options,
                        const ww_verbs_pair_maker *maker);

const ww_verbs_device *ww_verbs_device_of(const ww_wire *wire);
const ww_verbs_peer *ww_verbs_peer_of(const ww_wire *wire, int peer);

#endif
