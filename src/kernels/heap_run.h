/* What a ww_heap_job does, on either machine. The host has checked its arguments. */
#ifndef WW_KERNELS_HEAP_RUN_H
#define WW_KERNELS_HEAP_RUN_H

#include "kernels/heap_job.h"

#include <warpway/detail/collectives.h>

WWI_FN ww_status ww_run_word(const ww_pe *pe, const ww_word *word) {
    const char *own = pe->base + word->address.offset;
    uint64_t result = 0;
    ww_status status = WW_OK;
    if (word->op == WWI_WAIT) {
        status = wwi_wait(&result, pe, WW_THREAD, own, word->dtype, word->comparison, word->operand,
                          wwi_peer_of(word->address));
    } else if (word->op == WWI_TEST) {
        result =
            wwi_test(pe, WW_THREAD, own, word->dtype, word->comparison, word->operand) == WW_OK;
    } else {
        wwi_access access = {word->op,     word->address, word->size,
                             word->atomic, word->operand, word->expected};
        status = wwi_word(&result, pe, WW_THREAD, access, WWI_FINE);
    }
    if (word->result) {
        *word->result = result;
    }
    return status;
}

/* Part `index` of `count`. A move that signals has one part. */
WWI_FN ww_status ww_run_move(const ww_pe *pe, ww_scope scope, const ww_move *move, unsigned index,
                             unsigned count) {
    if (move->signals) {
        return wwi_put_signal(pe, scope, move->remote, move->local, move->tile.row_size,
                              move->signal);
    }
    char *remote = pe->base + move->remote.offset;
    char *destination = move->op == WWI_PUT ? remote : move->local;
    const char *source = move->op == WWI_PUT ? move->local : remote;
    ww_tile tile = move->tile;
    wwi_narrow(&destination, &source, &tile, index, count);
    bool puts = move->op == WWI_PUT;
    ww_address address = wwi_at(pe, puts ? destination : source, wwi_peer_of(move->remote));
    return wwi_is_empty(tile) ? WW_OK
                              : wwi_move(pe, scope, move->op, address,
                                         puts ? (char *)source : destination, tile, true);
}

/* Each part is a collective of its own, on a lane of its own. */
WWI_FN ww_status ww_run_collective(const ww_pe *pe, ww_scope scope, wwi_collective job,
                                   unsigned index, unsigned count) {
    wwi_narrow(&job.destination, &job.source, &job.tile, index, count);
    return wwi_perform(pe, scope, &job, wwi_team_of(pe, job.team)->head,
                       job.op == WWI_AGREE ? WWI_AGREEMENT_LANE : index);
}

#endif
