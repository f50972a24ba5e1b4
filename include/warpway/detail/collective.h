/* A collective as data: how each is described, checked and cut into parts. */
#ifndef WARPWAY_DETAIL_COLLECTIVE_H
#define WARPWAY_DETAIL_COLLECTIVE_H

#include <warpway/detail/check.h>

/* Rank s offers rank t the tile at source + t * source_step. Rank t reduces what it is offered, or
 * stores it at destination + s * destination_step. */
typedef struct wwi_collective {
    wwi_op op;
    ww_team team;
    char *destination;
    const char *source;
    ww_tile tile;
    uint64_t destination_step;
    uint64_t source_step;
    int root; /* the only one that offers in a broadcast, or that takes in a reduction */
    ww_dtype dtype;
    ww_reduce_op reduction;
    uint64_t whole; /* the size of the collective that this is a part of */
} wwi_collective;

WWI_PURE wwi_collective wwi_describe(wwi_op op, ww_team team, void *destination, const void *source,
                                     ww_tile tile) {
    wwi_collective job = {op, team, (char *)destination, (const char *)source, tile,
                          0,  0,    WW_ALL_RANKS,        WW_DTYPE_U8,          WW_SUM,
                          0};
    return job;
}

WWI_PURE wwi_collective wwi_barrier_of(ww_team team) {
    return wwi_describe(WWI_BARRIER, team, NULL, NULL, wwi_row(0));
}

WWI_PURE wwi_collective wwi_broadcast_of(ww_team team, void *destination, const void *source,
                                         ww_tile tile, int root) {
    wwi_collective job = wwi_describe(WWI_BROADCAST, team, destination, source, tile);
    job.root = root;
    return job;
}

WWI_PURE wwi_collective wwi_all_gather_of(ww_team team, void *destination, const void *source,
                                          ww_tile tile, uint64_t step) {
    wwi_collective job = wwi_describe(WWI_ALL_GATHER, team, destination, source, tile);
    job.destination_step = step;
    return job;
}

WWI_PURE wwi_collective wwi_all_to_all_of(ww_team team, void *destination, const void *source,
                                          uint64_t size) {
    wwi_collective job = wwi_describe(WWI_ALL_TO_ALL, team, destination, source, wwi_row(size));
    job.destination_step = size;
    job.source_step = size;
    return job;
}

WWI_PURE wwi_collective wwi_reduce_of(ww_team team, void *destination, const void *source,
                                      ww_tile tile, ww_dtype dtype, ww_reduce_op op, int root) {
    wwi_collective job = wwi_describe(WWI_REDUCE, team, destination, source, tile);
    job.root = root;
    job.dtype = dtype;
    job.reduction = op;
    return job;
}

WWI_PURE ww_tile wwi_elements(uint64_t count, ww_dtype dtype) {
    return wwi_row(wwi_least(count, WWI_TOO_LARGE) * wwi_dtype_size(dtype));
}

WWI_PURE wwi_collective wwi_reduce_scatter_of(ww_team team, void *destination, const void *source,
                                              uint64_t count, ww_dtype dtype, ww_reduce_op op) {
    wwi_collective job = wwi_reduce_of(team, destination, source, wwi_elements(count, dtype), dtype,
                                       op, WW_ALL_RANKS);
    job.op = WWI_REDUCE_SCATTER;
    job.source_step = job.tile.row_size;
    return job;
}

WWI_PURE bool wwi_reduces(wwi_op op) {
    return op == WWI_REDUCE || op == WWI_REDUCE_SCATTER;
}

WWI_PURE bool wwi_offers(const wwi_collective *job, int sender, int taker) {
    return job->root == WW_ALL_RANKS || job->root == (job->op == WWI_BROADCAST ? sender : taker);
}

WWI_PURE uint64_t wwi_pitch_bits(ww_tile tile) {
    return tile.rows > 1 ? tile.destination_pitch | tile.source_pitch : 0;
}

/* Heaps start on a large boundary, so an address is as aligned as its offset. */
WWI_PURE uint64_t wwi_address_bits(const wwi_collective *job) {
    return (uintptr_t)job->destination | (uintptr_t)job->source | job->destination_step |
           job->source_step | wwi_pitch_bits(job->tile);
}

WWI_PURE wwi_fault wwi_check_reduction(const wwi_collective *job) {
    unsigned size = wwi_dtype_size(job->dtype);
    if (size == 0) {
        return WWI_BAD_TYPE;
    }
    if ((unsigned)job->reduction > WW_MAX) {
        return WWI_BAD_OPERATION;
    }
    return (wwi_address_bits(job) | job->tile.row_size) & (size - 1) ? WWI_MISALIGNED : WWI_FINE;
}

/* The tiles that an all-gather brings must miss each other, and all but its own must miss the
 * source. */
WWI_PURE wwi_fault wwi_check_strided_overlap(const wwi_team_head *head, const wwi_collective *job) {
    uintptr_t destination = (uintptr_t)job->destination;
    uintptr_t source = (uintptr_t)job->source;
    bool gathers = job->op == WWI_ALL_GATHER;
    ww_tile landed = job->tile;
    landed.source_pitch = landed.destination_pitch;
    for (int rank = 0; rank < (gathers ? head->size : 1); rank++) {
        uintptr_t place = destination + (rank * job->destination_step);
        if (rank > 0 && wwi_meets(place, destination, landed)) {
            return WWI_BAD_TILE;
        }
        bool in_place =
            (!gathers || rank == head->rank) && wwi_is_in_place(place, source, job->tile);
        if (!in_place && wwi_meets(place, source, job->tile)) {
            return WWI_OVERLAP;
        }
    }
    return WWI_FINE;
}

WWI_PURE bool wwi_overlaps(const wwi_collective *job, int rank, uint64_t written, uint64_t read) {
    uintptr_t destination = (uintptr_t)job->destination;
    uintptr_t source = (uintptr_t)job->source;
    bool in_place = job->op != WWI_ALL_TO_ALL && destination + (rank * job->destination_step) ==
                                                     source + (rank * job->source_step);
    return !in_place && destination < source + read && source < destination + written;
}

WWI_PURE wwi_fault wwi_check_collective(const ww_pe *pe, const wwi_team_head *head,
                                        const wwi_collective *job) {
    if (head->size == 0) {
        return WWI_BAD_TEAM;
    }
    if (job->root >= head->size || job->root < (job->op == WWI_BROADCAST ? 0 : WW_ALL_RANKS)) {
        return WWI_BAD_RANK;
    }
    ww_tile tile = job->tile;
    bool gathers = job->op == WWI_ALL_GATHER && head->size > 1 && !wwi_is_empty(tile);
    if (wwi_is_bad_tile(tile) || (gathers && job->destination_step < tile.row_size)) {
        return WWI_BAD_TILE;
    }
    wwi_fault fault = wwi_reduces(job->op) ? wwi_check_reduction(job) : WWI_FINE;
    if (fault || wwi_is_empty(tile)) {
        return fault;
    }
    uint64_t others = (uint64_t)head->size - 1;
    uint64_t written =
        wwi_product(others, job->destination_step) + wwi_extent(tile, tile.destination_pitch);
    uint64_t read = wwi_product(others, job->source_step) + wwi_extent(tile, tile.source_pitch);
    if (!wwi_fits(pe, wwi_offset(pe, job->destination), written) ||
        !wwi_fits(pe, wwi_offset(pe, job->source), read)) {
        return WWI_OUTSIDE;
    }
    if (tile.rows > 1) {
        return wwi_check_strided_overlap(head, job);
    }
    return wwi_overlaps(job, head->rank, written, read) ? WWI_OVERLAP : WWI_FINE;
}

/* Part `index` of `count`, which may be empty: whole rows, or aligned stretches of every row. */
WWI_PURE void wwi_narrow(char **destination, const char **source, ww_tile *tile, unsigned index,
                         unsigned count) {
    if (count == 1) {
        return;
    }
    if (tile->rows >= count) {
        uint64_t first = tile->rows * index / count;
        tile->rows = (tile->rows * (index + 1) / count) - first;
        *destination += first * tile->destination_pitch;
        *source += first * tile->source_pitch;
        return;
    }
    uint64_t share = (tile->row_size + count - 1) / count;
    uint64_t unit = share > 4096 ? 512 : 16;
    share = (share + unit - 1) & ~(unit - 1);
    uint64_t first = wwi_least(share * index, tile->row_size);
    tile->row_size = wwi_least(share, tile->row_size - first);
    *destination += first;
    *source += first;
}

/* An inbox has two halves, used in turn, with a slot in each for every member. */
#define WWI_PACKET 32

WWI_PURE uint32_t wwi_slot_size(int members) {
    return (WWI_INBOX_SIZE / 2 / (uint32_t)members) & ~(uint32_t)(WWI_PACKET - 1);
}

/* The packets that a tile takes, at 16 bytes of it each. */
WWI_PURE uint64_t wwi_packets(ww_tile tile) {
    return tile.rows * ((tile.row_size + 15) / 16);
}

#endif
