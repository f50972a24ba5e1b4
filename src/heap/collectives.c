/* The collectives of warpway/team.h. */
#include "heap/heap.h"

#include <warpway/detail/collective.h>

static ww_status run(ww_heap *heap, wwi_collective job, void *issuer) {
    WW_TRY(ww_heap_enter(heap, issuer));
    wwi_fault fault = wwi_check_collective(&heap->pe, &ww_heap_team(heap, job.team)->head, &job);
    return ww_heap_leave(heap, issuer,
                         fault ? ww_heap_refuse(heap, fault, job.op, job.team)
                               : ww_heap_issue_collective(heap, job, issuer));
}

ww_status ww_team_barrier(ww_heap *heap, ww_team team, void *issuer) {
    return run(heap, wwi_barrier_of(team), issuer);
}

ww_status ww_team_broadcast_tile(ww_heap *heap, ww_team team, void *destination, const void *source,
                                 ww_tile tile, int root, void *issuer) {
    return run(heap, wwi_broadcast_of(team, destination, source, tile, root), issuer);
}

ww_status ww_team_broadcast(ww_heap *heap, ww_team team, void *destination, const void *source,
                            uint64_t size, int root, void *issuer) {
    return ww_team_broadcast_tile(heap, team, destination, source, wwi_row(size), root, issuer);
}

ww_status ww_team_all_gather_tile(ww_heap *heap, ww_team team, void *destination,
                                  const void *source, ww_tile tile, uint64_t step, void *issuer) {
    return run(heap, wwi_all_gather_of(team, destination, source, tile, step), issuer);
}

ww_status ww_team_all_gather(ww_heap *heap, ww_team team, void *destination, const void *source,
                             uint64_t size, void *issuer) {
    return ww_team_all_gather_tile(heap, team, destination, source, wwi_row(size), size, issuer);
}

ww_status ww_team_all_to_all(ww_heap *heap, ww_team team, void *destination, const void *source,
                             uint64_t size, void *issuer) {
    return run(heap, wwi_all_to_all_of(team, destination, source, size), issuer);
}

ww_status ww_team_reduce_tile(ww_heap *heap, ww_team team, void *destination, const void *source,
                              ww_tile tile, ww_dtype dtype, ww_reduce_op op, int root,
                              void *issuer) {
    return run(heap, wwi_reduce_of(team, destination, source, tile, dtype, op, root), issuer);
}

ww_status ww_team_all_reduce(ww_heap *heap, ww_team team, void *destination, const void *source,
                             uint64_t count, ww_dtype dtype, ww_reduce_op op, void *issuer) {
    return ww_team_reduce_tile(heap, team, destination, source, wwi_elements(count, dtype), dtype,
                               op, WW_ALL_RANKS, issuer);
}

ww_status ww_team_reduce_scatter(ww_heap *heap, ww_team team, void *destination, const void *source,
                                 uint64_t count, ww_dtype dtype, ww_reduce_op op, void *issuer) {
    return run(heap, wwi_reduce_scatter_of(team, destination, source, count, dtype, op), issuer);
}
