/* One thread's share of a load. The includer supplies `issuer`, and the operations on it. */
#ifndef TESTS_MLX5_LOAD_H
#define TESTS_MLX5_LOAD_H

#include "issuers.h"

WWI_FN ww_status read_own_word(issuer self, load work, unsigned round) {
    unsigned size = 1U << (round % 4);
    unsigned start = round * PIECE / size * size;
    uint64_t value = 0;
    uint64_t wanted = 0;
    WWI_TRY(get_value(&value, self, &work.memory->own[start], work.peer, size));
    for (unsigned i = 0; i < size; i++) {
        wanted |= (uint64_t)own_byte(work.peer, start + i) << (8 * i);
    }
    return value == wanted ? WW_OK : WRONG_VALUE;
}

WWI_FN ww_status mixed_round(issuer self, load work, unsigned round) {
    arena *memory = work.memory;
    size_t piece = (size_t)round * PIECE;
    uint64_t ticket = 0;
    uint64_t old = 0;
    WWI_TRY(update(&ticket, self, &memory->tickets, work.peer, WW_ATOMIC_ADD, 1, 0));
    if (ticket >= work.rounds) {
        return WRONG_VALUE;
    }
    WWI_TRY(put_value(self, &memory->holders[ticket], work.peer, round + 1));
    WWI_TRY(update(NULL, self, &memory->sum, work.peer, WW_ATOMIC_ADD, (uint64_t)round << 20, 0));
    WWI_TRY(start_put(self, &memory->put[piece], work.peer, &memory->own[piece]));
    WWI_TRY(start_get(self, &memory->got[piece], &memory->own[piece], work.peer));
    /* Only the even rounds expect what is there. */
    WWI_TRY(update(&old, self, &memory->swapped[round], work.peer, WW_ATOMIC_COMPARE_SWAP,
                   ~(uint64_t)round, round % 2));
    return old == 0 ? read_own_word(self, work, round) : WRONG_VALUE;
}

WWI_FN ww_status run_share(issuer self, load work, unsigned thread) {
    arena *memory = work.memory;
    for (unsigned round = thread; round < work.rounds; round += work.threads) {
        size_t piece = (size_t)round * PIECE;
        WWI_TRY(work.kind == MIXED     ? mixed_round(self, work, round)
                : work.kind == FETCHES ? read_own_word(self, work, round)
                : work.kind == STORES
                    ? put_value(self, &memory->holders[round], work.peer, round + 1)
                    : start_get(self, &memory->got[piece], &memory->own[piece], work.peer));
    }
    return work.quiet ? quiet(self) : WW_OK;
}

#endif
