/* The thread that carries out work requests, with the checks of both ends. */
#include "nic.h"

#include "base/clock.h"

#include <string.h>
#include <sys/eventfd.h>

#define RETRY_SECONDS 0.1
#define BATCH 64

typedef struct place {
    char *bytes; /* NULL if the key does not allow it */
    bool on_gpu;
} place;

static place find(const queue_pair *pair, uint32_t key, uint64_t address, uint64_t size,
                  int access) {
    bool remote = access & ~IBV_ACCESS_LOCAL_WRITE;
    const region *found = NULL;
    LIST_FOREACH(found, &soft_nic.regions, all) {
        uint64_t offset = address - (uintptr_t)found->verbs.addr;
        if ((remote ? found->verbs.rkey : found->verbs.lkey) == key &&
            (domain *)found->verbs.pd == ((domain *)pair->verbs.pd)->root &&
            (found->access & access) == access && offset <= found->verbs.length &&
            size <= found->verbs.length - offset) {
            return (place){(char *)address, found->on_gpu};
        }
    }
    return (place){0};
}

#define COPY_WORD(T) __atomic_store_n((T *)to.bytes, (T)word, __ATOMIC_RELEASE)
#define LOAD_WORD(T) __atomic_load_n((T *)from.bytes, __ATOMIC_ACQUIRE)

/* An aligned word is never torn. */
static void copy(place to, place from, size_t size) {
    bool is_word = size <= 8 && (size & (size - 1)) == 0;
    if (to.on_gpu || from.on_gpu) {
        soft_nic_gpu_copy(to.bytes, to.on_gpu, from.bytes, from.on_gpu, size);
    } else if (!is_word || ((uintptr_t)to.bytes | (uintptr_t)from.bytes) % size != 0) {
        memmove(to.bytes, from.bytes, size);
    } else {
        uint64_t word = size == 8   ? LOAD_WORD(uint64_t)
                        : size == 4 ? LOAD_WORD(uint32_t)
                        : size == 2 ? LOAD_WORD(uint16_t)
                                    : LOAD_WORD(uint8_t);
        size == 8   ? COPY_WORD(uint64_t)
        : size == 4 ? COPY_WORD(uint32_t)
        : size == 2 ? COPY_WORD(uint16_t)
                    : COPY_WORD(uint8_t);
    }
}

/* As on an adapter, this is atomic only with the adapter's other atomics. */
static void update(place local, place remote, const work *request) {
    uint64_t old = 0;
    copy((place){(char *)&old, false}, remote, sizeof old);
    bool adds = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    uint64_t updated = adds ? old + request->operand : request->operand;
    if (adds || old == request->expected) {
        copy(remote, (place){(char *)&updated, false}, sizeof updated);
    }
    copy(local, (place){(char *)&old, false}, sizeof old);
}

/* The end that refuses a request fails too, and its owner gets an event. */
static enum ibv_wc_status refuse(queue_pair *peer, enum ibv_wc_status status) {
    peer->state.qp_state = IBV_QPS_ERR;
    peer->has_event = true;
    peer->event = status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;
    eventfd_write(peer->verbs.context->async_fd, 1);
    return status;
}

static enum ibv_wc_status access_memory(queue_pair *peer, place local, const work *request) {
    uint32_t size = request->local.length;
    int access = request->opcode == IBV_WR_RDMA_WRITE  ? IBV_ACCESS_REMOTE_WRITE
                 : request->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                                       : IBV_ACCESS_REMOTE_ATOMIC;
    if (!(peer->state.qp_access_flags & (unsigned)access) ||
        (access == IBV_ACCESS_REMOTE_ATOMIC && (size != 8 || request->remote % 8 != 0))) {
        return refuse(peer, IBV_WC_REM_INV_REQ_ERR);
    }
    if (!size) {
        return IBV_WC_SUCCESS;
    }
    uint32_t key = request->key ^ (peer->ring && soft_nic.faults.wrong_key ? 0x400000 : 0);
    place remote = find(peer, key, request->remote, size, access);
    if (!remote.bytes) {
        return refuse(peer, IBV_WC_REM_ACCESS_ERR);
    }
    access == IBV_ACCESS_REMOTE_WRITE  ? copy(remote, local, size)
    : access == IBV_ACCESS_REMOTE_READ ? copy(local, remote, size)
                                       : update(local, remote, request);
    return IBV_WC_SUCCESS;
}

static bool deliver(enum ibv_wc_status *status, queue_pair *peer, place message, uint32_t size) {
    receive_queue *queue = (receive_queue *)peer->verbs.srq;
    if (!queue || queue->taken == queue->posted) {
        return false;
    }
    receive taken = queue->receives[queue->taken++ % queue->room];
    place buffer = find(peer, taken.local.lkey, taken.local.addr, size, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_wc completion = {
        .wr_id = taken.id, .opcode = IBV_WC_RECV, .byte_len = size, .qp_num = peer->verbs.qp_num};
    if (!buffer.bytes || size > taken.local.length) {
        completion.status = buffer.bytes ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR;
        *status = refuse(peer, IBV_WC_REM_INV_REQ_ERR);
    } else if (size) {
        copy(buffer, message, size);
    }
    soft_nic_complete(peer->verbs.recv_cq, completion);
    return true;
}

static queue_pair *listener(const queue_pair *pair) {
    queue_pair *peer = soft_nic_find_pair(pair->state.dest_qp_num);
    bool listens = peer && pair->state.ah_attr.dlid == LID &&
                   (peer->state.qp_state == IBV_QPS_RTR || peer->state.qp_state == IBV_QPS_RTS) &&
                   peer->state.dest_qp_num == pair->verbs.qp_num &&
                   peer->state.ah_attr.is_global == pair->state.ah_attr.is_global &&
                   peer->state.rq_psn == pair->state.sq_psn;
    return listens ? peer : NULL;
}

static bool attempt(enum ibv_wc_status *status, queue_pair *pair, const work *request) {
    bool gathers = request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_SEND;
    place local = request->is_inline || !request->local.length
                      ? (place){(char *)request->bytes, false}
                      : find(pair, request->local.lkey, request->local.addr, request->local.length,
                             gathers ? 0 : IBV_ACCESS_LOCAL_WRITE);
    if (!local.bytes || (request->is_inline && !gathers)) {
        *status = IBV_WC_LOC_PROT_ERR;
        return true;
    }
    queue_pair *peer = listener(pair);
    if (!peer) {
        pair->unanswered_since = pair->unanswered_since > 0 ? pair->unanswered_since : ww_now();
        *status = IBV_WC_RETRY_EXC_ERR;
        return ww_now() - pair->unanswered_since > RETRY_SECONDS;
    }
    pair->unanswered_since = 0;
    if (request->opcode == IBV_WR_SEND) {
        return deliver(status, peer, local, request->local.length);
    }
    *status = access_memory(peer, local, request);
    return true;
}

bool soft_nic_execute(enum ibv_wc_status *status, queue_pair *pair, const work *request) {
    *status = pair->state.qp_state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS;
    if (*status == IBV_WC_SUCCESS && !attempt(status, pair, request)) {
        return false;
    }
    pair->state.qp_state = *status == IBV_WC_SUCCESS ? pair->state.qp_state : IBV_QPS_ERR;
    return true;
}

static bool serve_classic(queue_pair *pair) {
    const work *request = &pair->classic[pair->finished % pair->room];
    struct ibv_wc completion = {.wr_id = request->id, .qp_num = pair->verbs.qp_num};
    if (!soft_nic_execute(&completion.status, pair, request)) {
        return false;
    }
    if (request->signalled || completion.status != IBV_WC_SUCCESS) {
        soft_nic_complete(pair->verbs.send_cq, completion);
    }
    pair->finished++;
    return true;
}

static bool serve_all(void) {
    bool served = soft_nic_hear_doorbells();
    queue_pair *pair = NULL;
    LIST_FOREACH(pair, &soft_nic.pairs, all) {
        for (int i = 0; i < BATCH && pair->finished < pair->posted &&
                        (pair->ring ? soft_nic_serve_ring(pair) : serve_classic(pair));
             i++) {
            served = true;
        }
    }
    return served;
}

static pthread_mutex_t lifetime = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static int open_contexts;
static bool stopping;

/* A doorbell wakes nobody, so even a rest is short. */
static void *respond(void *unused) {
    lock();
    for (double busy = ww_now(); !stopping;) {
        busy = serve_all() ? ww_now() : busy;
        if (ww_now() - busy < 200e-6) {
            uint64_t callers = __atomic_load_n(&soft_nic.callers, __ATOMIC_RELAXED);
            unlock();
            do {
                sched_yield();
            } while (__atomic_load_n(&soft_nic.admitted, __ATOMIC_RELAXED) < callers);
            lock();
        } else {
            struct timespec soon;
            clock_gettime(CLOCK_REALTIME, &soon);
            soon.tv_nsec += 100000;
            soon.tv_sec += soon.tv_nsec / 1000000000;
            soon.tv_nsec %= 1000000000;
            pthread_cond_timedwait(&soft_nic.posted, &soft_nic.lock, &soon);
        }
    }
    unlock();
    return unused;
}

void soft_nic_start(void) {
    pthread_mutex_lock(&lifetime);
    if (open_contexts++ == 0) {
        stopping = false;
        if (pthread_create(&thread, NULL, respond, NULL) != 0) {
            soft_nic_abort("cannot start the responder");
        }
    }
    pthread_mutex_unlock(&lifetime);
}

void soft_nic_stop(void) {
    pthread_mutex_lock(&lifetime);
    if (--open_contexts == 0) {
        lock();
        stopping = true;
        unlock();
        pthread_join(thread, NULL);
    }
    pthread_mutex_unlock(&lifetime);
}
