/* The proxy's end of a ring. One thread takes its requests in order, finishes them in any order,
 * and retires them in order. */
#ifndef WW_PROXY_RING_H
#define WW_PROXY_RING_H

#include "proxy/site.h"

#include <warpway/detail/ring.h>

typedef struct ww_ring {
    wwi_ring_memory *memory; /* NULL until it is open */
    char *staging;
    wwi_ring issuer; /* what issuers are to be given */
    int bell;
    uint64_t next;
    uint64_t retired;
    uint32_t claims[WWI_RING_SLOTS]; /* 0 until finished; then the units, and the bits below */
} ww_ring;

#define WW_RING_FINISHED (1U << 31)
#define WW_RING_REPLIED (1U << 30)

typedef struct ww_task {
    wwi_request request;
    uint64_t ticket;
    char *local; /* of a put or get: in staging, or in the heap */
} ww_task;

/* `staging_size` is a power of two. */
uint64_t ww_ring_size(uint64_t staging_size, uint32_t most_staged);
/* In that many bytes of `pages`, from `offset`. */
ww_status ww_ring_open(ww_ring *ring, const ww_shared_pages *pages, uint64_t offset,
                       uint64_t staging_size, uint32_t most_staged);
void ww_ring_close(ww_ring *ring);

static inline bool ww_ring_read(uint64_t words[4], const ww_ring *ring, uint64_t ticket) {
    uint32_t slot = wwi_slot_of(ticket);
    uint64_t lap = wwi_lap_of(ticket);
    uint64_t wrong = 0;
    for (int i = 0; i < 2; i++) {
        words[i] = __atomic_load_n(&ring->memory->fronts[slot][i], __ATOMIC_ACQUIRE);
        words[2 + i] = __atomic_load_n(&ring->memory->backs[slot][i], __ATOMIC_ACQUIRE);
        wrong |= (words[i] ^ lap) | (words[2 + i] ^ lap);
    }
    return !(wrong & WWI_TOP_BIT);
}

static inline bool ww_ring_take(ww_task *task, ww_ring *ring) {
    uint64_t words[4];
    if (!ww_ring_read(words, ring, ring->next)) {
        return false;
    }
    task->request = wwi_decode(words);
    task->ticket = ring->next;
    task->local = task->request.flags & WWI_STAGED
                      ? ring->staging + wwi_staging_offset(ring->next, ring->issuer.units,
                                                           task->request.operand)
                      : (char *)task->request.operand;
    ring->next += wwi_claim_of(&task->request);
    return true;
}

static inline void ww_ring_finish(ww_ring *ring, const ww_task *task, ww_status status,
                                  uint64_t value) {
    uint32_t slot = wwi_slot_of(task->ticket);
    bool replied = task->request.flags & WWI_REPLIED;
    if (replied) {
        uint64_t *reply = ring->memory->replies[slot];
        __atomic_store_n(&reply[1], wwi_reply_word(status, (uint32_t)(value >> 32)),
                         __ATOMIC_RELEASE);
        __atomic_store_n(&reply[0], wwi_reply_word(status, (uint32_t)value), __ATOMIC_RELEASE);
    }
    ring->claims[slot] = (uint32_t)(wwi_claim_of(&task->request) >> 32) | WW_RING_FINISHED |
                         (replied ? WW_RING_REPLIED : 0);
}

/* Returns whether any retired. */
bool ww_ring_retire(ww_ring *ring);

/* For any thread. */
static inline uint64_t ww_ring_progress(const ww_ring *ring) {
    return ring->memory ? __atomic_load_n(&ring->memory->retired, __ATOMIC_RELAXED) : 0;
}

static inline bool ww_ring_is_empty(const ww_ring *ring) {
    return ring->retired == ring->next;
}

/* Until a request comes from the host, the bell rings, `other` (or -1) turns readable, or `seconds`
 * pass, which may be WW_FOREVER. Without `takes`, requests do not count. */
void ww_ring_sleep(ww_ring *ring, bool takes, int other, double seconds);
void ww_ring_wake(const ww_ring *ring);

/* From another thread: whether the ring's own is asleep, with a request to take. */
bool ww_ring_oversleeps(const ww_ring *ring);

#endif
