/* A large reduction across nodes. Each member gets its part of every source into a scratch area of
 * its own, reduces it there, and puts the result. It holds the area only while it waits for the
 * network, never for another group, so a few areas serve all lanes. */
#ifndef WARPWAY_DETAIL_FAR_REDUCE_H
#define WARPWAY_DETAIL_FAR_REDUCE_H

#include <warpway/detail/bulk.h>

WWI_FN wwi_outcome wwi_take_scratch(const ww_pe *pe, wwi_op op) {
    wwi_patience patience = WWI_ZERO;
    for (;;) {
        WWI_ROLLED
        for (unsigned area = 0; area < WWI_SCRATCH_AREAS; area++) {
            if (!wwi_update(&wwi_state_of(pe)->scratch_taken[area], 4, WW_ATOMIC_OR, 1, 0, true)) {
                wwi_outcome taken = {WW_OK, area};
                return taken;
            }
        }
        uint64_t doom = wwi_idle(pe, &patience, op, WW_ANY_PE);
        if (doom) {
            wwi_outcome failed = {wwi_fail_with(pe, doom), 0};
            return failed;
        }
    }
}

/* `turn` has the area's slots, and a job that every member takes. */
WWI_FN ww_status wwi_reduce_in_scratch(const wwi_turn *turn, int root, char *scratch,
                                       char *destination, const char *source, ww_tile piece) {
    const ww_pe *pe = turn->pe;
    uint64_t pitch = piece.rows == 1 ? piece.row_size : (piece.row_size + 15) & ~UINT64_C(15);
    ww_tile inward = {piece.rows, piece.row_size, pitch, piece.source_pitch};
    ww_tile packed = {piece.rows, piece.row_size, pitch, pitch};
    ww_tile outward = {piece.rows, piece.row_size, piece.destination_pitch, pitch};
    WWI_ROLLED
    for (int distance = 1; distance <= turn->head.size; distance++) {
        int rank = wwi_rank_after(turn, distance);
        WWI_TRY(wwi_get(pe, turn->scope, scratch + ((uint64_t)rank * turn->slot_size),
                        wwi_on_member(turn, source, rank), inward, false));
    }
    WWI_TRY(wwi_quiet(pe, turn->scope, false));
    wwi_reduce_part(turn, scratch, scratch, packed, true, false);
    WWI_ROLLED
    for (int distance = 1; distance <= turn->head.size; distance++) {
        int rank = wwi_rank_after(turn, distance);
        bool takes = turn->job->op == WWI_REDUCE ? root == WW_ALL_RANKS || root == rank
                                                 : rank == turn->head.rank;
        WWI_TRY(takes ? wwi_put(pe, turn->scope, wwi_on_member(turn, destination, rank), scratch,
                                outward, false)
                      : WW_OK);
    }
    return wwi_quiet(pe, turn->scope, false);
}

/* No other member touches this one's part, so this works in place. */
WWI_OUTLINED ww_status wwi_reduce_by_gets(ww_pe pe, ww_scope scope, wwi_collective job,
                                          wwi_team_head head) {
    int root = job.root;
    job.root = WW_ALL_RANKS;
    job.source += head.rank * job.source_step;
    if (job.op == WWI_REDUCE) {
        wwi_narrow(&job.destination, &job.source, &job.tile, (unsigned)head.rank,
                   (unsigned)head.size);
    }
    if (wwi_is_empty(job.tile)) {
        return WW_OK;
    }
    wwi_outcome area = {WW_OK, 0};
    if (wwi_rank(scope) == 0) {
        area = wwi_take_scratch(&pe, job.op);
    }
    wwi_converge(scope);
    WWI_TRY(wwi_conclude(&area.bits, scope, area));
    uint32_t slot_size = (WWI_SCRATCH_SIZE / (uint32_t)head.size) & ~511U;
    wwi_turn turn = {&pe, scope, &job, head, NULL, slot_size, 0, 0};
    uint64_t columns = wwi_least(job.tile.row_size, slot_size);
    uint64_t rows = slot_size / ((columns + 15) & ~UINT64_C(15));
    for (uint64_t row = 0; row < job.tile.rows; row += rows) {
        for (uint64_t column = 0; column < job.tile.row_size; column += columns) {
            ww_tile piece = job.tile;
            piece.rows = wwi_least(rows, job.tile.rows - row);
            piece.row_size = wwi_least(columns, job.tile.row_size - column);
            WWI_TRY(wwi_reduce_in_scratch(
                &turn, root, wwi_scratch_of(&pe) + (area.bits * WWI_SCRATCH_SIZE),
                job.destination + (row * piece.destination_pitch) + column,
                job.source + (row * piece.source_pitch) + column, piece));
        }
    }
    if (wwi_rank(scope) == 0) {
        wwi_store(&wwi_state_of(&pe)->scratch_taken[area.bits], 4, 0);
    }
    return WW_OK;
}

#endif
