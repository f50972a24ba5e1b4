/* The issuer's end of a ring. Each function is called by one thread of a group, with a stored PE.
 *
 * The registers of nested calls add up in the kernel that makes them. So these keep what they can
 * in memory, and pass pointers. */
#ifndef WARPWAY_DETAIL_QUEUE_H
#define WARPWAY_DETAIL_QUEUE_H

#include <warpway/detail/fault.h>
#include <warpway/detail/ring.h>

/* What a thread has learnt from a word. */
typedef struct wwi_outcome {
    ww_status status;
    uint64_t bits;
} wwi_outcome;

/* A wait for a ring, at a ticket. */
typedef struct wwi_vigil {
    const ww_pe *pe;
    wwi_ring *ring;
    uint64_t ticket;
    wwi_op op;
    uint32_t retired;
    wwi_patience patience;
} wwi_vigil;

WWI_FN wwi_vigil wwi_vigil_for(const ww_pe *pe, wwi_ring *ring, uint64_t ticket, wwi_op op) {
    wwi_vigil vigil = {pe, ring, ticket, op, 0, WWI_ZERO};
    return vigil;
}

/* One thread at a time asks the host, and the others take its last answer. Thousands that asked
 * would fill the bus that the proxy's own traffic needs. */
WWI_FN uint64_t wwi_refresh(wwi_ring *ring) {
    if (wwi_load(&ring->asking, 8) || wwi_update(&ring->asking, 8, WW_ATOMIC_SET, 1, 0, true)) {
        return wwi_load(&ring->retired, 8);
    }
    uint64_t retired = wwi_load(&ring->memory->retired, 8);
    wwi_store(&ring->retired, 8, retired);
    wwi_store(&ring->asking, 8, 0);
    return retired;
}

#define WWI_POLLS_PER_WATCH 64

/* The deadline starts over whenever the ring moves. */
WWI_OUTLINED ww_status wwi_watch(wwi_vigil *vigil) {
    uint32_t retired = (uint32_t)wwi_refresh(vigil->ring);
    if (retired != vigil->retired) {
        vigil->retired = retired;
        wwi_renew(&vigil->patience);
    }
    uint64_t doom = wwi_idle(vigil->pe, &vigil->patience, vigil->op, WW_ANY_PE);
    if (doom == wwi_fault_word(WWI_TIMED_OUT, vigil->op, vigil->pe->number, WW_ANY_PE)) {
        int peer = (int)wwi_load(&vigil->ring->memory->awaited, 8);
        doom = wwi_fault_word(peer < 0 ? WWI_PROXY_STALLED : WWI_TIMED_OUT, vigil->op,
                              vigil->pe->number, peer);
    }
    return doom ? wwi_fail_with(vigil->pe, doom) : WW_OK;
}

/* The slots, or as long in staging, that have yet to retire before all below `end` fits; 0 if it
 * does. */
WWI_FN uint32_t wwi_shortfall(uint64_t end, uint64_t retired, uint32_t slots, uint32_t units) {
    int32_t of_slots = (int32_t)((uint32_t)end - (uint32_t)retired - slots);
    int32_t of_units = (int32_t)((uint32_t)(end >> 32) - (uint32_t)(retired >> 32) - units);
    of_units = (of_units + 3) >> 2;
    int32_t most = of_slots > of_units ? of_slots : of_units;
    return most > 0 ? (uint32_t)most : 0;
}

/* Those far back in line sleep longest. */
WWI_OUTLINED bool wwi_poll_retired(wwi_ring *ring, uint64_t end, uint32_t slots) {
    uint64_t retired = wwi_load(&ring->retired, 8);
    WWI_ROLLED
    for (uint32_t polls = 0; polls < WWI_POLLS_PER_WATCH; polls++) {
        uint32_t lacking = wwi_shortfall(end, retired, slots, ring->units);
        if (!lacking) {
            wwi_acquire_loaded();
            return true;
        }
        wwi_nap(polls == 0 ? 0 : 16 * (uint32_t)wwi_least(lacking + polls, 4096));
        retired = wwi_refresh(ring);
    }
    return false;
}

/* Until all below `end` has retired, or with `slots`, until it has room. */
WWI_FN ww_status wwi_await_retired(const ww_pe *pe, wwi_ring *ring, uint64_t end, uint32_t slots,
                                   wwi_op op) {
    /* A failed heap's rings stay full, and a kernel that goes on would wait at every put. */
    if (slots && wwi_load(&wwi_state_of(pe)->failed, 8)) {
        return wwi_failure(pe);
    }
    wwi_vigil vigil = wwi_vigil_for(pe, ring, end, op);
    while (!wwi_poll_retired(vigil.ring, vigil.ticket, slots)) {
        WWI_TRY(wwi_watch(&vigil));
    }
    return WW_OK;
}

/* Waits for room, so the caller must hold no reply that it has not taken. */
WWI_FN ww_status wwi_reserve(uint64_t *ticket, const ww_pe *pe, wwi_ring *ring,
                             const wwi_request *request) {
    uint64_t claim = wwi_claim_of(request);
    uint64_t retired = wwi_load(&ring->retired, 8);
    *ticket = wwi_add_for_warp(&ring->ticket, claim);
    return WWI_LIKELY(!wwi_shortfall(*ticket + claim, retired, WWI_RING_SLOTS, ring->units))
               ? WW_OK
               : wwi_await_retired(pe, ring, *ticket + claim, WWI_RING_SLOTS, request->op);
}

/* Only if there is room now. */
WWI_FN bool wwi_try_reserve(uint64_t *ticket, wwi_ring *ring, const wwi_request *request) {
    uint64_t retired = wwi_refresh(ring);
    *ticket = wwi_load(&ring->ticket, 8);
    uint64_t end = *ticket + wwi_claim_of(request);
    return !wwi_shortfall(end, retired, WWI_RING_SLOTS, ring->units) &&
           wwi_update(&ring->ticket, 8, WW_ATOMIC_COMPARE_SWAP, end, *ticket, true) == *ticket;
}

WWI_FN void wwi_publish(const wwi_ring *ring, uint64_t ticket, const wwi_request *request) {
    wwi_ring_memory *memory = ring->memory;
    uint64_t words[4];
    wwi_encode(words, request, wwi_lap_of(ticket));
    wwi_store_pair(memory->backs[wwi_slot_of(ticket)], words[2], words[3]);
    wwi_store_pair(memory->fronts[wwi_slot_of(ticket)], words[0], words[1]);
    wwi_wake(&memory->asleep, &memory->bell);
}

WWI_FN ww_status wwi_post(uint64_t *ticket, const ww_pe *pe, wwi_ring *ring,
                          const wwi_request *request) {
    WWI_TRY(wwi_reserve(ticket, pe, ring, request));
    wwi_publish(ring, *ticket, request);
    return WW_OK;
}

/* Thousands may wait, and each poll crosses the bus that their bytes need. So each sleeps for a
 * part of the time that the requests ahead of it will take. */
WWI_FN wwi_outcome wwi_poll_reply(wwi_ring *ring, uint64_t ticket) {
    const uint64_t *reply = ring->memory->replies[wwi_slot_of(ticket)];
    wwi_outcome outcome = {WW_PENDING, 0};
    WWI_ROLLED
    for (uint32_t polls = 0, ahead = 0; polls < WWI_POLLS_PER_WATCH; polls++) {
        uint64_t low = 0;
        uint64_t high = 0;
        wwi_load_pair(&low, &high, reply);
        if (low & high & WWI_TOP_BIT) {
            wwi_acquire_loaded();
            outcome.status = (ww_status)(low >> 32 & 0xFF);
            outcome.bits = high << 32 | (uint32_t)low;
            break;
        }
        if (polls % 4 == 3) {
            ahead = (uint32_t)ticket - (uint32_t)wwi_refresh(ring);
        }
        wwi_nap(polls < 3 ? 0 : (128 * polls) + (256 * (uint32_t)wwi_least(ahead, 2048)));
    }
    return outcome;
}

/* An acquire. Follow it with wwi_release. */
WWI_FN wwi_outcome wwi_await_reply(const ww_pe *pe, wwi_ring *ring, uint64_t ticket, wwi_op op) {
    wwi_vigil vigil = wwi_vigil_for(pe, ring, ticket, op);
    for (;;) {
        wwi_outcome outcome = wwi_poll_reply(vigil.ring, vigil.ticket);
        if (outcome.status != WW_PENDING || (outcome.status = wwi_watch(&vigil)) != WW_OK) {
            return outcome;
        }
    }
}

/* The group has converged since it stored what it read from staging, so those reads are over. */
WWI_FN void wwi_release(const wwi_ring *ring, uint64_t ticket) {
    wwi_store(&ring->memory->taken[wwi_slot_of(ticket)], 4, 1);
}

/* One request and its reply. */
WWI_FN wwi_outcome wwi_ask(const ww_pe *pe, wwi_ring *ring, wwi_request *request) {
    uint64_t ticket = 0;
    request->flags |= WWI_REPLIED;
    wwi_outcome outcome = {wwi_post(&ticket, pe, ring, request), 0};
    if (outcome.status == WW_OK) {
        outcome = wwi_await_reply(pe, ring, ticket, request->op);
        wwi_release(ring, ticket);
    }
    return outcome;
}

/* Until all that anyone has posted so far is complete. */
WWI_FN ww_status wwi_flush(const ww_pe *pe, wwi_ring *ring, wwi_op op) {
    return wwi_await_retired(pe, ring, wwi_load(&ring->ticket, 8), 0, op);
}

#endif
