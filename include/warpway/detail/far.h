/* Operations on what is not mapped: files, and peers on other nodes. They are calls, so that a
 * kernel that never takes them pays little for them. */
#ifndef WARPWAY_DETAIL_FAR_H
#define WARPWAY_DETAIL_FAR_H

#include <warpway/detail/check.h>
#include <warpway/detail/mlx5.h>
#include <warpway/detail/queue.h>

/* A put or get, cut into requests: each row in pieces of `most` bytes. */
typedef struct wwi_haul {
    wwi_op op;
    unsigned flags;
    ww_address remote;
    char *local;
    ww_tile tile;
    uint32_t most;
} wwi_haul;

typedef struct wwi_haul_place {
    uint64_t row;
    uint64_t column;
    unsigned number;
} wwi_haul_place;

WWI_FN wwi_request wwi_piece_at(const wwi_haul *haul, const wwi_haul_place *at) {
    bool puts = haul->op == WWI_PUT;
    uint64_t written = (at->row * haul->tile.destination_pitch) + at->column;
    uint64_t read = (at->row * haul->tile.source_pitch) + at->column;
    wwi_request request = {haul->op,
                           haul->flags,
                           (uint32_t)wwi_least(haul->most, haul->tile.row_size - at->column),
                           WW_ATOMIC_SET,
                           {haul->remote.endpoint, haul->remote.offset + (puts ? written : read)},
                           (uintptr_t)haul->local + (puts ? read : written),
                           0};
    return request;
}

WWI_FN void wwi_advance(wwi_haul_place *at, const wwi_haul *haul) {
    at->column += haul->most;
    if (at->column >= haul->tile.row_size) {
        at->column = 0;
        at->row++;
    }
    at->number++;
}

/* A file's pieces go round the rings, so that one group can keep several threads busy. */
WWI_FN wwi_ring *wwi_ring_for(const ww_pe *pe, ww_address remote, unsigned number) {
    wwi_state *state = wwi_state_of(pe);
    return wwi_is_file(remote) ? &state->files[number % state->file_rings] : &state->network;
}

WWI_FN bool wwi_issuer_copies(const wwi_haul *haul) {
    return (haul->flags & (WWI_STAGED | WWI_PROXY_COPIES)) == WWI_STAGED;
}

/* The first thread's status, and its place in staging. */
WWI_FN ww_status wwi_share_place(char **place, ww_scope scope, ww_status status,
                                 const wwi_ring *ring, uint64_t ticket, uint64_t operand) {
    wwi_converge(scope);
    uint64_t both =
        wwi_share(scope, (uint64_t)status << 32 | wwi_staging_offset(ticket, ring->units, operand));
    *place = ring->staging + (uint32_t)both;
    return (ww_status)(both >> 32);
}

/* WW_PENDING if the group may not wait, and would have to. Only its first thread gets the ticket.
 */
WWI_FN ww_status wwi_start_piece(uint64_t *ticket, const ww_pe *pe, ww_scope scope,
                                 const wwi_haul *haul, const wwi_haul_place *at, bool may_wait) {
    wwi_request request = wwi_piece_at(haul, at);
    wwi_ring *ring = wwi_ring_for(pe, haul->remote, at->number);
    bool leads = wwi_rank(scope) == 0;
    ww_status status = WW_OK;
    if (leads && may_wait) {
        status = wwi_reserve(ticket, pe, ring, &request);
    } else if (leads && !wwi_try_reserve(ticket, ring, &request)) {
        status = WW_PENDING;
    }
    char *place = NULL;
    WWI_TRY(wwi_share_place(&place, scope, status, ring, *ticket, request.operand));
    if (haul->op == WWI_PUT && wwi_issuer_copies(haul)) {
        wwi_copy(scope, place, (const char *)request.operand, wwi_row(request.size));
        wwi_converge(scope);
        if (leads) {
            wwi_order(false);
        }
    }
    if (leads) {
        wwi_publish(ring, *ticket, &request);
    }
    return WW_OK;
}

WWI_FN ww_status wwi_finish_piece(const ww_pe *pe, ww_scope scope, const wwi_haul *haul,
                                  const wwi_haul_place *at, uint64_t ticket) {
    wwi_request request = wwi_piece_at(haul, at);
    const wwi_ring *ring = wwi_ring_for(pe, haul->remote, at->number);
    bool leads = wwi_rank(scope) == 0;
    ww_status status = leads ? wwi_await_reply(pe, ring, ticket, haul->op).status : WW_OK;
    char *place = NULL;
    status = wwi_share_place(&place, scope, status, ring, ticket, request.operand);
    if (status == WW_OK && haul->op == WWI_GET && wwi_issuer_copies(haul)) {
        wwi_copy(scope, (char *)request.operand, place, wwi_row(request.size));
        wwi_converge(scope);
    }
    if (leads) {
        wwi_release(ring, ticket);
    }
    return status;
}

#define WWI_HAUL_DEPTH 4

/* A group that holds replies never waits for room, so the oldest request of a ring can always
 * retire. A kernel's thread holds one at most, since its warp may keep it waiting for the others.
 */
WWI_OUTLINED ww_status wwi_haul_through_rings(ww_pe pe, ww_scope scope, wwi_haul haul) {
    unsigned depth = WWI_SM && scope == WW_THREAD ? 1 : WWI_HAUL_DEPTH;
    wwi_haul_place next = {0, 0, wwi_group_number(scope)};
    wwi_haul_place oldest = next;
    uint64_t tickets[WWI_HAUL_DEPTH] = WWI_ZERO; /* the oldest first */
    unsigned held = 0;
    ww_status status = WW_OK;
    while (held > 0 || (status == WW_OK && next.row < haul.tile.rows)) {
        uint64_t ticket = 0;
        ww_status started = status == WW_OK && next.row < haul.tile.rows
                                ? wwi_start_piece(&ticket, &pe, scope, &haul, &next, held == 0)
                                : WW_PENDING;
        if (started == WW_OK) {
            wwi_advance(&next, &haul);
            WWI_UNROLL
            for (unsigned i = 0; i < WWI_HAUL_DEPTH; i++) {
                tickets[i] = i == held ? ticket : tickets[i];
            }
            held += (haul.flags & WWI_REPLIED) != 0;
        } else if (started != WW_PENDING) {
            status = started;
        }
        if (held == depth || (held > 0 && started != WW_OK)) {
            ww_status finished = wwi_finish_piece(&pe, scope, &haul, &oldest, tickets[0]);
            status = status == WW_OK ? finished : status;
            wwi_advance(&oldest, &haul);
            WWI_UNROLL
            for (unsigned i = 1; i < WWI_HAUL_DEPTH; i++) {
                tickets[i - 1] = tickets[i];
            }
            held--;
        }
    }
    return status;
}

/* Between two heaps that the network reaches, so the group has nothing to copy. By one thread. */
WWI_OUTLINED ww_status wwi_haul_in_place(ww_pe pe, wwi_haul haul, bool by_mlx5, bool complete) {
    wwi_ring *ring = &wwi_state_of(&pe)->network;
    bool is_one = haul.tile.rows == 1 && haul.tile.row_size <= haul.most;
    uint64_t ticket = 0;
    wwi_order(false);
    for (wwi_haul_place at = WWI_ZERO; at.row < haul.tile.rows; wwi_advance(&at, &haul)) {
        wwi_request request = wwi_piece_at(&haul, &at);
        WWI_TRY(by_mlx5 ? wwi_mlx5_move(&pe, haul.op, wwi_peer_of(haul.remote),
                                        request.remote.offset, request.operand - (uintptr_t)pe.base,
                                        request.size, complete && is_one)
                        : wwi_post(&ticket, &pe, ring, &request));
    }
    if (!complete || (by_mlx5 && is_one)) {
        return WW_OK;
    }
    return by_mlx5 ? wwi_mlx5_quiet(&pe) : wwi_await_retired(pe, ring, ticket + 1, true, haul.op);
}

/* A lone thread is slow to copy, and a warp's worth of its pieces must fit in staging together. */
WWI_FN uint32_t wwi_most_staged(const wwi_ring *ring, ww_scope scope) {
    unsigned shift = !WWI_SM || scope == WW_BLOCK ? 0 : scope == WW_WARP ? 3 : 5;
    return ring->most_staged >> shift;
}

/* Every thread of the group gets the same result. A file's puts and gets, and staged gets, are
 * complete on return in any case. `flags` may be WWI_PROXY_COPIES. */
WWI_FN ww_status wwi_far_move(const ww_pe *pe, ww_scope scope, wwi_op op, ww_heap_path path,
                              ww_address remote, char *local, ww_tile tile, bool complete,
                              unsigned flags) {
    bool is_file = path == WW_HEAP_FILE;
    if (is_file && !wwi_state_of(pe)->file_rings) {
        return wwi_refuse(pe, WWI_NO_FILES, op, wwi_peer_of(remote));
    }
    /* On the host, the proxy reaches the heap as well as the issuer does. */
    bool in_place = path == WW_HEAP_VERBS || path == WW_HEAP_MLX5 ||
                    (!WWI_SM && wwi_is_own(pe, local) && !flags);
    wwi_haul haul = {op,    flags, remote,
                     local, tile,  path == WW_HEAP_MLX5 ? 1U << 30 : WWI_MOST_IN_REQUEST};
    wwi_converge(scope);
    if (in_place && !is_file) {
        return wwi_verdict(pe, scope,
                           wwi_rank(scope) == 0
                               ? wwi_haul_in_place(*pe, haul, path == WW_HEAP_MLX5, complete)
                               : WW_OK);
    }
    haul.flags |= (in_place ? 0 : WWI_STAGED) | (is_file || op == WWI_GET ? WWI_REPLIED : 0);
    haul.most = wwi_most_staged(wwi_ring_for(pe, remote, 0), scope);
    return wwi_haul_through_rings(*pe, scope, haul);
}

/* By one thread. `request` is a scalar put or get, or an atomic. */
WWI_OUTLINED wwi_outcome wwi_far_word(ww_pe pe, wwi_request request, bool by_mlx5, bool fetch) {
    wwi_ring *ring = &wwi_state_of(&pe)->network;
    int peer = wwi_peer_of(request.remote);
    wwi_outcome outcome = {WW_OK, 0};
    uint64_t ticket = 0;
    if (by_mlx5 && request.op == WWI_PUT_VALUE) {
        outcome.status =
            wwi_mlx5_store(&pe, peer, request.remote.offset, request.operand, request.size);
    } else if (by_mlx5) {
        wwi_mlx5_fetch_kind kind = request.op == WWI_GET_VALUE       ? WWI_MLX5_READ
                                   : request.atomic == WW_ATOMIC_ADD ? WWI_MLX5_ADD
                                                                     : WWI_MLX5_COMPARE_SWAP;
        outcome.status =
            wwi_mlx5_fetch(fetch ? &outcome.bits : NULL, &pe, peer, request.remote.offset,
                           request.size, kind, request.operand, request.expected);
    } else if (fetch && request.op != WWI_PUT_VALUE) {
        outcome = wwi_ask(&pe, ring, request);
    } else {
        outcome.status = wwi_post(&ticket, &pe, ring, &request);
    }
    return outcome;
}

/* Completes what this PE has posted to the network. The group has converged, and does so again. */
WWI_OUTLINED ww_status wwi_far_quiet(ww_pe pe, ww_scope scope, wwi_op op) {
    ww_status status = WW_OK;
    if (wwi_rank(scope) == 0) {
        status = wwi_flush(&pe, &wwi_state_of(&pe)->network, op);
        status = status == WW_OK && (pe.flags & WWI_MLX5) ? wwi_mlx5_quiet(&pe) : status;
    }
    return wwi_verdict(&pe, scope, status);
}

#endif
