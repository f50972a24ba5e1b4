/* The verbs wire: taking work, and posting it in one chain to each lane. */
#include "paths/verbs_state.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Besides the last of each chain, so that a lane is refilled long before it runs dry. */
#define SIGNAL_EVERY_WORKS 32
#define SIGNAL_EVERY_BYTES (256 * WW_KIB)
/* So that a peer that takes no messages does not hold every buffer. */
#define MOST_MESSAGES (WW_VERBS_SENDS / 2)

typedef struct chain {
    struct ibv_send_wr *first;
    struct ibv_send_wr *last;
    unsigned quiet_works;
    uint64_t quiet_bytes;
} chain;

static void list_busy(ww_verbs *self, ww_verbs_link *link) {
    if (!link->busy) {
        link->busy = true;
        link->next_busy = NULL;
        *(self->first_busy ? &self->last_busy->next_busy : &self->first_busy) = link;
        self->last_busy = link;
    }
}

void ww_verbs_enqueue(ww_verbs *self, ww_verbs_link *link, ww_verbs_work *work) {
    ww_verbs_push(work->is_message ? &link->messages : &link->transfers, work);
    list_busy(self, link);
    self->may_post = true;
}

static ww_verbs_work *new_work(ww_verbs *self, bool is_message, void *cookie) {
    static const ww_verbs_work blank;
    ww_verbs_work *work = self->free_works;
    if (work) {
        self->free_works = work->next;
    } else if (!(work = ww_arena_copy(&self->works, &blank, sizeof blank))) {
        return NULL;
    }
    work->is_message = is_message;
    work->cookie = cookie;
    return work;
}

static ww_status check_peer(const ww_verbs *self, int peer) {
    if (peer < 0 || peer >= self->options.count || !self->links[peer].peer.connected ||
        !self->lane_count) {
        return ww_fail(WW_ERR_INVALID, "the host has no connection to peer %d", peer);
    }
    return WW_OK;
}

ww_status ww_verbs_send(ww_wire *wire, int peer, const void *header, const char *payload,
                        uint64_t size, void *cookie) {
    ww_verbs *self = (ww_verbs *)wire;
    WW_TRY(check_peer(self, peer));
    if (!self->options.messages || size > wire->most_payload) {
        return ww_fail(WW_ERR_INVALID, "this connection takes no message of %" PRIu64 " bytes",
                       size);
    }
    ww_verbs_work *work = new_work(self, true, cookie);
    if (!work) {
        return ww_fail_memory();
    }
    memcpy(work->start, header, WW_WIRE_HEADER);
    work->payload_size = (uint32_t)size;
    bool fits = WW_WIRE_HEADER + size <= sizeof work->start;
    work->payload = fits ? NULL : payload;
    if (size && fits) {
        memcpy(work->start + WW_WIRE_HEADER, payload, size);
    }
    ww_verbs_enqueue(self, &self->links[peer], work);
    return WW_OK;
}

static bool is_atomic(const ww_rdma *rdma) {
    return rdma->kind == WW_RDMA_ADD || rdma->kind == WW_RDMA_COMPARE_SWAP;
}

static bool lies_in(const ww_rdma *rdma, const char *start, uint64_t size) {
    uintptr_t offset = (uintptr_t)rdma->local - (uintptr_t)start;
    return offset <= size && rdma->size <= size - offset;
}

static ww_status find_local_key(uint32_t *key, const ww_verbs *self, const ww_rdma *rdma) {
    const ww_wire_options *options = &self->options;
    if (is_atomic(rdma) || !rdma->size ||
        (!rdma->local && rdma->kind == WW_RDMA_WRITE && rdma->size <= sizeof rdma->operand)) {
        *key = self->pool_region->lkey;
    } else if (self->device.heap && lies_in(rdma, options->heap, options->heap_size)) {
        *key = self->device.heap->lkey;
    } else if (self->device.staging && lies_in(rdma, options->staging, options->staging_size)) {
        *key = self->device.staging->lkey;
    } else {
        return ww_fail(WW_ERR_INVALID, "the local end of a transfer is not in registered memory");
    }
    return WW_OK;
}

ww_status ww_verbs_transfer(ww_wire *wire, const ww_rdma *rdma, void *cookie) {
    ww_verbs *self = (ww_verbs *)wire;
    WW_TRY(check_peer(self, rdma->peer));
    ww_verbs_link *link = &self->links[rdma->peer];
    if (!link->peer.registered && (rdma->size || is_atomic(rdma))) {
        return ww_fail(WW_ERR_UNAVAILABLE, "RDMA does not reach the heap of peer %d", rdma->peer);
    }
    if (is_atomic(rdma) && !link->peer.atomics) {
        return ww_fail(WW_ERR_UNAVAILABLE, "%s, or the adapter of peer %d, has no RDMA atomics",
                       self->device.nic.name, rdma->peer);
    }
    uint32_t key = 0;
    WW_TRY(find_local_key(&key, self, rdma));
    ww_verbs_work *work = new_work(self, false, cookie);
    if (!work) {
        return ww_fail_memory();
    }
    work->rdma = *rdma;
    work->local_key = key;
    if (is_atomic(rdma)) {
        work->rdma.size = sizeof rdma->operand;
    }
    ww_verbs_enqueue(self, link, work);
    return WW_OK;
}

static void encode_message(ww_verbs_request *out, ww_verbs *self, ww_verbs_work *work) {
    uint32_t size = WW_WIRE_HEADER + work->payload_size;
    out->request.opcode = IBV_WR_SEND;
    if (size <= work->lane->inline_size) {
        out->request.send_flags = IBV_SEND_INLINE;
        out->segment = (struct ibv_sge){(uintptr_t)work->start, size, 0};
        return;
    }
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): next_queue has seen a free one.
    work->buffer = self->free_buffers[--self->free_buffer_count];
    memcpy(work->buffer, work->start, work->payload ? WW_WIRE_HEADER : size);
    if (work->payload) {
        memcpy(work->buffer + WW_WIRE_HEADER, work->payload, work->payload_size);
    }
    out->segment = (struct ibv_sge){(uintptr_t)work->buffer, size, self->pool_region->lkey};
}

static void encode_atomic(ww_verbs_request *out, const ww_verbs_work *work) {
    const ww_rdma *rdma = &work->rdma;
    const ww_verbs_peer *peer = &work->lane->link->peer;
    bool adds = rdma->kind == WW_RDMA_ADD;
    out->request.opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
    out->request.wr.atomic.remote_addr = peer->address + rdma->offset;
    out->request.wr.atomic.rkey = peer->key;
    out->request.wr.atomic.compare_add = adds ? rdma->operand : rdma->expected;
    out->request.wr.atomic.swap = adds ? 0 : rdma->operand;
    out->segment = (struct ibv_sge){(uintptr_t)work->word, sizeof *work->word, work->local_key};
}

static void encode_copy(ww_verbs_request *out, const ww_verbs *self, const ww_verbs_work *work) {
    const ww_rdma *rdma = &work->rdma;
    const ww_verbs_peer *peer = &work->lane->link->peer;
    bool reads = rdma->kind == WW_RDMA_READ && rdma->size;
    out->request.opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    out->request.wr.rdma.remote_addr = peer->address + rdma->offset;
    out->request.wr.rdma.rkey = peer->key;
    /* To some adapters a segment of no bytes means 2 GiB. */
    out->request.num_sge = rdma->size != 0;
    out->segment =
        (struct ibv_sge){(uintptr_t)rdma->local, ww_verbs_piece(self, work), work->local_key};
    if (!rdma->local) {
        *work->word = rdma->operand;
        out->segment.addr = (uintptr_t)work->word;
    }
    /* The processor reads inline data, and cannot read a GPU's. */
    if (!reads && rdma->size && rdma->size <= work->lane->inline_size &&
        !(self->options.gpu && lies_in(rdma, self->options.heap, self->options.heap_size))) {
        out->request.send_flags = IBV_SEND_INLINE;
    }
}

static void encode(ww_verbs_request *out, ww_verbs *self, ww_verbs_work *work) {
    out->request =
        (struct ibv_send_wr){.wr_id = (uintptr_t)work, .sg_list = &out->segment, .num_sge = 1};
    if (work->is_message) {
        encode_message(out, self, work);
    } else if (is_atomic(&work->rdma)) {
        encode_atomic(out, work);
    } else {
        encode_copy(out, self, work);
    }
}

static void extend(chain *self, ww_verbs_request *added) {
    *(self->first ? &self->last->next : &self->first) = &added->request;
    self->last = &added->request;
    self->quiet_bytes += added->segment.length;
    if (++self->quiet_works >= SIGNAL_EVERY_WORKS || self->quiet_bytes >= SIGNAL_EVERY_BYTES) {
        added->request.send_flags |= IBV_SEND_SIGNALED;
        self->quiet_works = 0;
        self->quiet_bytes = 0;
    }
}

/* The next in turn that has room, or NULL. */
static ww_verbs_lane *next_lane(const ww_verbs *self, ww_verbs_link *link) {
    for (unsigned tried = 0; tried < self->lane_count; tried++) {
        ww_verbs_lane *lane = &link->lanes[link->turn];
        link->turn = link->turn + 1 < self->lane_count ? link->turn + 1 : 0;
        if (lane->posted_count < self->depth) {
            return lane;
        }
    }
    return NULL;
}

static ww_verbs_queue *next_queue(const ww_verbs *self, ww_verbs_link *link) {
    if (link->messages.first && link->posted_messages < MOST_MESSAGES && self->free_buffer_count) {
        return &link->messages;
    }
    return link->transfers.first ? &link->transfers : NULL;
}

/* Of a chain that is refused half way, no completion may ever come. */
static void post_chain(ww_verbs *self, ww_verbs_lane *lane, const chain *requests) {
    struct ibv_send_wr *refused = NULL;
    requests->last->send_flags |= IBV_SEND_SIGNALED;
    int number = ibv_post_send(lane->queue_pair, requests->first, &refused);
    if (number) {
        char cause[128];
        snprintf(cause, sizeof cause, "the adapter refused a work request: %s", strerror(number));
        ww_verbs_break(self, lane->link, false, cause);
        ww_verbs_discard(self, lane);
    }
}

static bool post_link(ww_verbs *self, ww_verbs_link *link) {
    chain chains[WW_WIRE_QUEUE_PAIRS];
    memset(chains, 0, self->lane_count * sizeof *chains);
    ww_verbs_request *request = self->requests;
    ww_verbs_queue *queue = NULL;
    ww_verbs_lane *lane = NULL;
    while (self->free_word_count && (queue = next_queue(self, link)) &&
           (lane = next_lane(self, link))) {
        ww_verbs_work *work = ww_verbs_pop(queue);
        work->lane = lane;
        work->word = self->free_words[--self->free_word_count];
        link->posted_messages += work->is_message;
        lane->posted_count++;
        ww_verbs_push(&lane->posted, work);
        encode(request, self, work);
        extend(&chains[lane - link->lanes], request++);
    }
    for (unsigned i = 0; i < self->lane_count; i++) {
        if (chains[i].first && link->broken) {
            ww_verbs_discard(self, &link->lanes[i]);
        } else if (chains[i].first) {
            post_chain(self, &link->lanes[i], &chains[i]);
        }
    }
    return request != self->requests;
}

bool ww_verbs_post(ww_verbs *self) {
    bool happened = false;
    ww_verbs_link *next = self->first_busy;
    ww_verbs_link *served = NULL;
    self->first_busy = NULL;
    self->may_post = false;
    while (next) {
        ww_verbs_link *link = next;
        next = link->next_busy;
        bool moved = link->broken || post_link(self, link);
        if (link->broken) {
            ww_verbs_abandon(self, &link->messages);
            ww_verbs_abandon(self, &link->transfers);
        }
        happened |= moved;
        link->busy = moved;
        if (moved) {
            link->next_busy = served;
            served = link;
        } else {
            list_busy(self, link);
        }
    }
    /* Those that got nothing come first next time, when words or buffers are short. */
    while (served) {
        ww_verbs_link *link = served;
        served = link->next_busy;
        link->busy = false;
        if (link->messages.first || link->transfers.first) {
            list_busy(self, link);
        }
    }
    return happened;
}

int ww_verbs_post_receive(ww_verbs *self, unsigned index) {
    struct ibv_sge segment = {(uintptr_t)self->pool + (index * WW_VERBS_BUFFER), WW_VERBS_BUFFER,
                              self->pool_region->lkey};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &segment, .num_sge = 1};
    struct ibv_recv_wr *refused = NULL;
    return ibv_post_srq_recv(self->receives, &request, &refused);
}
