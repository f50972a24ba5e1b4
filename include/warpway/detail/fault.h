/* Refusals, failures and deadlines. */
#ifndef WARPWAY_DETAIL_FAULT_H
#define WARPWAY_DETAIL_FAULT_H

#include <warpway/detail/layout.h>

#if WWI_HAS_FAR
#include <warpway/detail/delivery.h>
#endif

/* Keeps the first word, and returns the one that stands. Pinned memory has no atomics, so of two
 * at once either may stay. */
WWI_OUTLINED uint64_t wwi_record(uint64_t *record, uint64_t word) {
    uint64_t earlier = wwi_load(record, 8);
    if (!earlier) {
        wwi_store(record, 8, word);
        wwi_order(false);
    }
    return earlier ? earlier : word;
}

WWI_FN ww_status wwi_failure(const ww_pe *pe) {
    return wwi_fault_status(wwi_load(&wwi_state_of(pe)->health->failure, 8));
}

WWI_FN ww_status wwi_fail_with(const ww_pe *pe, uint64_t word) {
    wwi_state *state = wwi_state_of(pe);
    word = wwi_record(&state->health->failure, word);
    wwi_store(&state->failed, 8, 1);
    return wwi_fault_status(word);
}

WWI_FN ww_status wwi_fail(const ww_pe *pe, wwi_fault fault, wwi_op op, int peer) {
    return wwi_fail_with(pe, wwi_fault_word(fault, op, pe->number, peer));
}

WWI_FN ww_status wwi_refuse(const ww_pe *pe, wwi_fault fault, wwi_op op, int peer) {
    wwi_record(&wwi_state_of(pe)->health->refusal, wwi_fault_word(fault, op, pe->number, peer));
    return wwi_fault_status(fault);
}

/* Converges, and gives every thread the heap's failure if any of them has met it. */
WWI_FN ww_status wwi_verdict(const ww_pe *pe, ww_scope scope, ww_status mine) {
    return wwi_any(scope, mine != WW_OK) ? wwi_failure(pe) : WW_OK;
}

/* Starts zeroed. */
typedef struct wwi_patience {
    uint64_t clock;
    uint64_t waited;
    uint64_t looked; /* what `waited` was when the health was last read */
} wwi_patience;

/* Starts the deadline over, but not the haste of a young wait. */
WWI_FN void wwi_renew(wwi_patience *patience) {
    uint64_t excess = patience->looked - wwi_least(patience->looked, 1000000);
    patience->waited -= excess;
    patience->looked -= excess;
}

WWI_OUTLINED uint64_t wwi_look(wwi_state *state, uint64_t waited, int peer, uint64_t about) {
#if WWI_HAS_FAR
    WWI_ROLLED
    for (unsigned list = 0, errands = 0; list < state->network_rings && errands < 64; errands++) {
        list += !wwi_deliver_if_overdue(&state->deliveries[list]);
    }
#endif
    /* A peer that fails says so before it leaves. */
    bool left = peer >= 0 && wwi_acquire(&state->health->left[peer], 1);
    uint64_t failure = wwi_acquire(&state->health->failure, 8);
    if (failure || left) {
        return failure ? failure : about | WWI_LEFT;
    }
    return waited > state->timeout_ns ? about | WWI_TIMED_OUT : 0;
}

/* After WWI_POLLS_PER_LOOK polls. Returns 0, or the fault that ends the wait unless more polls do.
 * Reading the health crosses PCIe, so it is done at doubling intervals of 16 us to 1 ms. */
WWI_FN uint64_t wwi_idle(const ww_pe *pe, wwi_patience *patience, wwi_op op, int peer) {
    uint64_t now = wwi_clock_ns();
    /* A long gap means that the process was suspended, which is nobody's hang. */
    if (patience->clock && now > patience->clock) {
        patience->waited += wwi_least(now - patience->clock, 200000000);
    }
    patience->clock = now;
    wwi_rest(patience->waited);
    if (patience->waited - patience->looked < 16000 + wwi_least(patience->looked, 1000000)) {
        return 0;
    }
    patience->looked = patience->waited;
    return wwi_look(wwi_state_of(pe), patience->waited, peer,
                    wwi_fault_word(WWI_FINE, op, pe->number, peer));
}

#endif
