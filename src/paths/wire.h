/* A network, as the heap sees it: messages to peers, and RDMA where there is any. `verbs`, `mlx5`
 * and `ucx` each fill one table.
 *
 * One thread at a time calls a wire, and handlers run only within `progress`. A handler may call
 * `send` and `transfer`. Only `open`, `attach` and `close` may call CUDA; the caller has then
 * entered the GPU. No call blocks on a peer. */
#ifndef WW_PATHS_WIRE_H
#define WW_PATHS_WIRE_H

#include "core/report.h"
#include "platform/gpu.h"

#include <warpway/nic.h>

#define WW_WIRE_HEADER 64 /* bytes that lead every message */
#define WW_WIRE_QUEUE_PAIRS 16
#define WW_WIRE_WORKER 2048

typedef struct ww_wire ww_wire;

typedef struct ww_wire_handlers {
    void *user;
    /* A message has begun to arrive, from anyone. Returns where its `size` bytes of payload go, or
     * NULL to drop the message; and in `token` what `arrived` gets. It is called for every message,
     * with an aligned header. Messages may overtake each other. */
    char *(*place)(void *user, const void *header, uint64_t size, void **token);
    /* Once for each message that was placed, unless the wire is closed first. If not `whole`, its
     * sender was lost on the way. */
    void (*arrived)(void *user, void *token, bool whole);
    /* Once for each send or transfer that was given a cookie, unless the wire is closed first. The
     * wire has finished with its memory, and a transfer that is `good` has taken effect at the
     * peer. `fetched` is an atomic's earlier word. One that is not good comes after `broken`. */
    void (*finished)(void *user, void *cookie, bool good, uint64_t fetched);
    /* Once for a peer whose connection has failed. `lost` means that it no longer answers, and not
     * that it refused something. */
    void (*broken)(void *user, int peer, bool lost, const char *reason);
} ww_wire_handlers;

typedef struct ww_wire_options {
    int self;
    int count;
    double timeout;
    ww_wire_handlers handlers;
    bool one_machine; /* every peer is on this one, so nothing need listen beyond loopback */
    bool messages;    /* false toward a peer that knows only RDMA */
    bool source_only; /* RDMA only reads the heap, and only for this end's own writes */
    const char *nic;  /* as for ww_nic_choose */
    int gid_index;
    uint8_t traffic_class;
    uint8_t service_level;
    uint16_t pkey_index;
    unsigned turn;
    unsigned queue_pairs; /* to each peer, for the host; with mlx5, as many again for kernels */
    bool cpu_doorbell;    /* mlx5: even where the kernel could ring */
    ww_gpu *gpu;          /* that holds the heap; NULL for host memory */
    char *heap;           /* peers may read and write it, and nothing else */
    uint64_t heap_size;
    char *staging; /* host memory, for local operands */
    uint64_t staging_size;
} ww_wire_options;

/* What every peer needs to know of this end. It comes from the network, so trust none of it. */
typedef struct ww_wire_card {
    uint64_t address; /* of the heap */
    uint32_t key;
    uint8_t registered; /* RDMA reaches the heap */
    uint8_t atomics;
    uint8_t ethernet;
    uint8_t global; /* its packets have a global route header, even within a subnet */
    uint8_t gid_type;
    uint8_t gid[16];
    uint16_t lid;
    uint16_t mtu;   /* in bytes */
    uint32_t reads; /* that may be outstanding */
    uint32_t worker_size;
    char worker[WW_WIRE_WORKER]; /* UCX's address */
} ww_wire_card;

/* What one peer needs: the queue pairs that are meant for it, the host's first. With mlx5 and no
 * `messages` there are only the kernels'. */
typedef struct ww_wire_ends {
    uint32_t count;
    uint32_t numbers[WW_WIRE_QUEUE_PAIRS];
    uint32_t first_packets[WW_WIRE_QUEUE_PAIRS];
} ww_wire_ends;

typedef enum ww_transfer_kind {
    WW_RDMA_WRITE,
    WW_RDMA_READ,
    WW_RDMA_ADD, /* both atomics are on 8 aligned bytes */
    WW_RDMA_COMPARE_SWAP
} ww_transfer_kind;

typedef struct ww_rdma {
    ww_transfer_kind kind;
    int peer;
    uint64_t offset; /* in its heap, which the caller has checked */
    uint32_t size;
    char *local; /* in the heap or the staging; NULL writes the low bytes of `operand` */
    uint64_t operand;
    uint64_t expected;
} ww_rdma;

typedef struct ww_wire_table {
    ww_status (*open)(ww_wire **wire, const ww_wire_options *options);
    /* Before `connect`, for the same peer, which may be this end itself. */
    ww_status (*prepare)(ww_wire_ends *ends, ww_wire *wire, int peer);
    ww_status (*connect)(ww_wire *wire, int peer, const ww_wire_card *card,
                         const ww_wire_ends *ends);
    /* NULL but for mlx5. After the last `connect`: what kernels need, in the heap's kind of memory.
     */
    ww_status (*attach)(void **kernel_state, ww_wire *wire);
    /* These two queue whatever there is no room for, and what they post may wait for the next
     * `progress`. Toward a peer that is broken they finish as not good. The header is copied. The
     * payload is host memory, and stays until `finished`; with a NULL cookie there is none. */
    ww_status (*send)(ww_wire *wire, int peer, const void *header, const char *payload,
                      uint64_t size, void *cookie);
    /* NULL where there is no RDMA. Transfers may overtake each other and messages. One of no
     * bytes needs no registered heap. */
    ww_status (*transfer)(ww_wire *wire, const ww_rdma *rdma, void *cookie);
    /* Returns whether anything happened. */
    bool (*progress)(ww_wire *wire);
    /* Returns a descriptor that turns readable when `progress` is due, or -1 if it is due now. */
    int (*arm)(ww_wire *wire);
    /* Afterwards neither the wire nor any peer touches this end's memory. Takes a second at most.
     */
    void (*close)(ww_wire *wire);
} ww_wire_table;

/* The first member of each wire's own struct. `open` fills it. */
struct ww_wire {
    const ww_wire_table *table;
    ww_wire_card card;
    uint64_t most_payload;
    const char *ringer;                /* mlx5, from `attach` on: who rings the doorbells */
    char unmapped[WW_REASON_SIZE];     /* why kernels cannot, though they were meant to */
    char unregistered[WW_REASON_SIZE]; /* why RDMA does not reach the heap */
    char description[WW_REASON_SIZE];  /* the device and how it is used, or UCX's transports */
};

extern const ww_wire_table ww_wire_verbs;
extern const ww_wire_table ww_wire_mlx5;
extern const ww_wire_table ww_wire_ucx;

#endif
