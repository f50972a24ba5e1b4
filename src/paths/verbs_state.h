/* What the files of the verbs wire share.
 *
 * Each send or transfer is one `work`. It waits in its peer's queue until `progress` posts it, and
 * then stays in its lane's queue until a completion names it or a later one. A lane is a queue pair
 * of the host's. */
#ifndef WW_PATHS_VERBS_STATE_H
#define WW_PATHS_VERBS_STATE_H

#include "base/containers.h"
#include "base/numbers.h"
#include "paths/verbs.h"

#define WW_VERBS_PAYLOAD (64 * WW_KIB)
#define WW_VERBS_BUFFER (WW_WIRE_HEADER + WW_VERBS_PAYLOAD)
#define WW_VERBS_RECEIVES 64
#define WW_VERBS_SENDS 32
#define WW_VERBS_INLINE 128
#define WW_VERBS_POLL 32

typedef struct ww_verbs_work {
    struct ww_verbs_work *next;
    void *cookie;
    struct ww_verbs_lane *lane; /* once posted, as are the two below */
    uint64_t *word;             /* registered: where an atomic lands, or an operand comes from */
    char *buffer;               /* registered: a message that did not go inline */
    bool is_message;
    union {
        struct {
            ww_rdma rdma; /* what is left of it */
            uint32_t local_key;
        };
        struct {
            char start[WW_VERBS_INLINE]; /* the header, and a payload that fits */
            const char *payload;         /* one that does not, else NULL */
            uint32_t payload_size;
        };
    };
} ww_verbs_work;

typedef struct ww_verbs_queue {
    ww_verbs_work *first;
    ww_verbs_work *last;
} ww_verbs_queue;

typedef struct ww_verbs_lane {
    struct ibv_qp *queue_pair;
    struct ww_verbs_link *link;
    ww_verbs_queue posted;
    unsigned posted_count;
    unsigned inline_size;
} ww_verbs_lane;

typedef struct ww_verbs_link {
    ww_verbs_peer peer;
    int number;
    bool prepared;
    bool broken;
    bool busy; /* in the wire's list */
    ww_wire_ends ends;
    ww_verbs_lane lanes[WW_WIRE_QUEUE_PAIRS];
    unsigned turn;
    unsigned posted_messages;
    /* Apart, so that messages that lack a buffer hold up no transfer. */
    ww_verbs_queue messages;
    ww_verbs_queue transfers;
    struct ww_verbs_link *next_busy;
} ww_verbs_link;

typedef struct ww_verbs_request {
    struct ibv_send_wr request;
    struct ibv_sge segment;
} ww_verbs_request;

typedef struct ww_verbs {
    ww_wire wire;
    ww_wire_options options;
    ww_verbs_device device;
    unsigned lane_count; /* to each peer */
    unsigned depth;      /* of a lane */
    const ww_verbs_pair_maker *maker;
    ww_verbs_link *links;

    struct ibv_comp_channel *channel;
    struct ibv_cq *completions;
    struct ibv_srq *receives;
    int wakeups;       /* an epoll of the channel and the device's events */
    double events_due; /* when to look at the latter */
    bool dead;         /* no completion will come any more */
    struct ibv_wc polled[WW_VERBS_POLL];
    int polled_count; /* that `arm` found */

    /* The receive buffers, the send buffers, then the words. Each posted work holds a word, so
     * their number bounds the completions too. */
    char *pool;
    uint64_t pool_size;
    struct ibv_mr *pool_region;
    char *free_buffers[WW_VERBS_SENDS];
    unsigned free_buffer_count;
    uint64_t **free_words;
    unsigned free_word_count;
    unsigned word_count;

    ww_arena works;
    ww_verbs_work *free_works;
    ww_verbs_link *first_busy; /* links with waiting work */
    ww_verbs_link *last_busy;
    bool may_post;              /* work or room has come since the last try */
    ww_verbs_request *requests; /* scratch, for one link's chains */
} ww_verbs;

static inline void ww_verbs_push(ww_verbs_queue *queue, ww_verbs_work *work) {
    work->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
}

/* NULL if it is empty. */
static inline ww_verbs_work *ww_verbs_pop(ww_verbs_queue *queue) {
    ww_verbs_work *work = queue->first;
    queue->first = work ? work->next : NULL;
    return work;
}

/* Of a transfer: how much of it one work request carries. */
static inline uint32_t ww_verbs_piece(const ww_verbs *self, const ww_verbs_work *work) {
    return (uint32_t)ww_min(work->rdma.size, self->device.port.max_msg_sz);
}

/* verbs.c: "NIC: cannot <action>: <errno text>". */
ww_status ww_verbs_fail(const ww_verbs *self, int number, const char *action);

/* verbs_memory.c. The first also completes the card and the description. */
ww_status ww_verbs_register(ww_verbs *self);
void ww_verbs_unregister(ww_verbs *self);

/* verbs_connect.c */
ww_status ww_verbs_prepare(ww_wire_ends *ends, ww_wire *wire, int peer);
ww_status ww_verbs_connect(ww_wire *wire, int peer, const ww_wire_card *card,
                           const ww_wire_ends *ends);
/* Has the adapter flush the link's queue pairs. */
void ww_verbs_halt(ww_verbs_link *link);
void ww_verbs_disconnect(ww_verbs_link *link);

/* verbs_post.c */
ww_status ww_verbs_send(ww_wire *wire, int peer, const void *header, const char *payload,
                        uint64_t size, void *cookie);
ww_status ww_verbs_transfer(ww_wire *wire, const ww_rdma *rdma, void *cookie);
void ww_verbs_enqueue(ww_verbs *self, ww_verbs_link *link, ww_verbs_work *work);
bool ww_verbs_post(ww_verbs *self);
/* Returns an errno. */
int ww_verbs_post_receive(ww_verbs *self, unsigned index);

/* verbs_progress.c */
bool ww_verbs_progress(ww_wire *wire);
int ww_verbs_arm(ww_wire *wire);
/* Tells the caller, once. The link's works then finish as not good. */
void ww_verbs_break(ww_verbs *self, ww_verbs_link *link, bool lost, const char *cause);
/* For works that were never posted. Handlers may refill the queue meanwhile. */
void ww_verbs_abandon(ww_verbs *self, ww_verbs_queue *queue);
/* For a lane of a broken link that will not flush: destroys it, and finishes its works. */
void ww_verbs_discard(ww_verbs *self, ww_verbs_lane *lane);

#endif
