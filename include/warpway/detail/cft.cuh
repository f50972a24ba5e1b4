/* The cft path: operations on a logical endpoint and an offset. machine.cuh includes this. Callers
 * have asked route.h, checked bounds and converged the group, and they converge it again after.
 *
 * Nothing is shared between the two kinds of operation, so a block may mix them freely:
 * - A bulk one uses its group's stages and the channel of the group's first warp. Only that warp's
 *   first thread touches the channel.
 * - One on a word locks a slot, which has its own mbarrier and bytes, and completes on return. */
#ifndef WARPWAY_DETAIL_CFT_CUH
#define WARPWAY_DETAIL_CFT_CUH

#if defined(WARPWAY_CFT) && defined(__CUDACC_VER_MAJOR__)
#define WWI_CFT_CUDA (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)
#else
#define WWI_CFT_CUDA 0
#endif

#if WWI_CFT_CUDA >= 1303 && defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
#define WWI_HAS_CFT 1
#else
#define WWI_HAS_CFT 0
#endif

#if WWI_HAS_CFT

#include <warpway/detail/cft_ptx.cuh>

/* An mbarrier. One that missed its deadline is in mid-phase, and must never be touched again. */
typedef struct wwi_cft_tracker {
    uint64_t barrier;
    uint32_t expected; /* in this phase */
    int16_t peer;      /* -1 for a team, or for several peers */
    uint16_t stuck;
} wwi_cft_tracker;

typedef struct wwi_cft_channel {
    wwi_cft_tracker puts;
    wwi_cft_tracker fetches[2]; /* one for each half of the stages */
} wwi_cft_channel;

#define WWI_CFT_SLOTS 96

/* A compare-and-swap needs its operands aligned to 32 bytes. */
typedef struct alignas(32) wwi_cft_slot {
    uint64_t operands[4];
    uint64_t result[2];
    wwi_cft_tracker tracker;
} wwi_cft_slot;

typedef struct wwi_cft_room {
    wwi_cft_slot slots[WWI_CFT_SLOTS];
    uint32_t locks[WWI_CFT_SLOTS];
    wwi_cft_channel channels[32];
} wwi_cft_room;

static_assert(sizeof(wwi_cft_room) + 16 <= WWI_SMEM_CFT, "cft needs more shared memory");

WWI_FN wwi_cft_room *wwi_cft_room_of(const ww_pe *pe) {
    char *start = pe->smem + WWI_SMEM_BARRIERS;
    return (wwi_cft_room *)(start + (0 - wwi_shared_address(start)) % 32);
}

WWI_FN wwi_cft_channel *wwi_cft_channel_of(const ww_pe *pe) {
    return &wwi_cft_room_of(pe)->channels[wwi_thread_in_block() / 32];
}

#define WWI_CFT_TRACKERS (WWI_CFT_SLOTS + 32 * 3)

WWI_FN wwi_cft_tracker *wwi_cft_tracker_at(const ww_pe *pe, unsigned index) {
    wwi_cft_room *room = wwi_cft_room_of(pe);
    if (index < WWI_CFT_SLOTS) {
        return &room->slots[index].tracker;
    }
    wwi_cft_channel *channel = &room->channels[(index - WWI_CFT_SLOTS) / 3];
    unsigned which = (index - WWI_CFT_SLOTS) % 3;
    return which == 2 ? &channel->puts : &channel->fetches[which];
}

/* Before the operations that are to count `count`. Returns the address for them to name. */
WWI_FN uint32_t wwi_cft_expect(wwi_cft_tracker *tracker, uint32_t count, int peer) {
    uint32_t barrier = wwi_shared_address(&tracker->barrier);
    tracker->peer = (int16_t)(tracker->expected == 0 || tracker->peer == peer ? peer : -1);
    tracker->expected += count;
    wwi_fabric_expect(barrier, count);
    return barrier;
}

/* Completes what the tracker expects, all of it submitted. False once the heap has been failed for
 * it. Another failure of the heap does not end the wait: no operation may outlive its block. */
WWI_FN bool wwi_cft_settle(const ww_pe *pe, wwi_cft_tracker *tracker, wwi_op op) {
    if (tracker->stuck || tracker->expected == 0) {
        return !tracker->stuck;
    }
    uint32_t barrier = wwi_shared_address(&tracker->barrier);
    uint64_t phase = wwi_fabric_arrive(barrier);
    wwi_patience patience = {};
    wwi_fabric_outcome outcome;
    while ((outcome = wwi_fabric_poll(barrier, phase)) == WWI_FABRIC_PENDING) {
        wwi_idle(pe, &patience, op, tracker->peer);
        if (patience.waited > wwi_state_of(pe)->timeout_ns) {
            tracker->stuck = 1;
            wwi_fail(pe, WWI_TIMED_OUT, op, tracker->peer);
            return false;
        }
    }
    tracker->expected = 0;
    if (outcome == WWI_FABRIC_FAILED) {
        wwi_fail(pe, WWI_FABRIC_ERROR, op, tracker->peer);
    }
    return outcome == WWI_FABRIC_DONE;
}

/* Converges too. */
WWI_FN bool wwi_cft_all(ww_scope scope, bool fine) {
    return !wwi_any(scope, !fine);
}

WWI_FN ww_status wwi_cft_status(const ww_pe *pe, bool fine) {
    return fine ? WW_OK : wwi_failure(pe);
}

WWI_FN void wwi_cft_start(const ww_pe *pe) {
    WWI_ROLLED
    for (unsigned i = wwi_rank(WW_BLOCK); i < WWI_CFT_TRACKERS; i += wwi_width(WW_BLOCK)) {
        wwi_cft_tracker *tracker = wwi_cft_tracker_at(pe, i);
        wwi_fabric_barrier_init(wwi_shared_address(&tracker->barrier));
        tracker->expected = 0;
        tracker->stuck = 0;
        if (i < WWI_CFT_SLOTS) {
            wwi_cft_room_of(pe)->locks[i] = 0;
        }
    }
    wwi_fabric_fence_shared();
}

/* After a wait or a fetch, so that what follows on either proxy sees what the writer did on either.
 */
WWI_FN void wwi_cft_acquire(const ww_pe *pe) {
    if (pe->flags & WWI_CFT) {
        wwi_fabric_acquire();
    }
}

/* Completion alone orders a put with nothing; the fences do. A block that has given no shared
 * memory needs them too, since a peer may come for its stores by fabric. */
WWI_FN ww_status wwi_cft_drain(const ww_pe *pe, ww_scope scope) {
    if (!(pe->flags & WWI_CFT)) {
        return WW_OK;
    }
    bool owns_channel = pe->smem && wwi_thread_in_block() % 32 == 0;
    bool fine = !owns_channel || wwi_cft_settle(pe, &wwi_cft_channel_of(pe)->puts, WWI_QUIET);
    wwi_fabric_release();
    fine = wwi_cft_all(scope, fine);
    wwi_fabric_acquire();
    return wwi_cft_status(pe, fine);
}

/* After a drain by the block. */
WWI_FN void wwi_cft_stop(const ww_pe *pe) {
    WWI_ROLLED
    for (unsigned i = wwi_rank(WW_BLOCK); i < WWI_CFT_TRACKERS; i += wwi_width(WW_BLOCK)) {
        wwi_cft_tracker *tracker = wwi_cft_tracker_at(pe, i);
        if (!tracker->stuck) {
            wwi_fabric_barrier_retire(wwi_shared_address(&tracker->barrier));
        }
    }
}

/* Words. */

/* A holder waits only for its own operation, so slots come free unless they are stuck. Returns -1
 * once the heap has failed. */
WWI_FN int wwi_cft_lock(const ww_pe *pe, wwi_op op, int peer) {
    uint32_t *locks = wwi_cft_room_of(pe)->locks;
    wwi_patience patience = {};
    for (unsigned index = wwi_thread_in_block() % WWI_CFT_SLOTS;;
         index = (index + 1) % WWI_CFT_SLOTS) {
        if (atomicCAS_block(&locks[index], 0, 1) == 0) {
            __threadfence_block();
            return (int)index;
        }
        if (uint64_t doom = wwi_idle(pe, &patience, op, peer)) {
            wwi_fail_with(pe, doom);
            return -1;
        }
    }
}

WWI_FN void wwi_cft_unlock(const ww_pe *pe, int index) {
    wwi_cft_room *room = wwi_cft_room_of(pe);
    if (!room->slots[index].tracker.stuck) {
        __threadfence_block();
        atomicExch_block(&room->locks[index], 0);
    }
}

WWI_FN ww_status wwi_cft_store(const ww_pe *pe, uint32_t endpoint, bool multicast, int peer,
                               uint64_t offset, uint64_t value, unsigned size) {
    int index = wwi_cft_lock(pe, WWI_PUT_VALUE, peer);
    if (index < 0) {
        return wwi_failure(pe);
    }
    wwi_cft_slot *slot = &wwi_cft_room_of(pe)->slots[index];
    unsigned first = (unsigned)(offset % 16);
    slot->operands[first / 8] = value << first % 8 * 8;
    wwi_fabric_fence_shared();
    uint32_t barrier = wwi_cft_expect(&slot->tracker, 1, peer);
    wwi_fabric_put_part(endpoint, multicast, offset - first, wwi_shared_address(slot->operands),
                        first, size, barrier);
    wwi_fabric_submit();
    bool fine = wwi_cft_settle(pe, &slot->tracker, WWI_PUT_VALUE);
    wwi_cft_unlock(pe, index);
    return wwi_cft_status(pe, fine);
}

WWI_FN ww_status wwi_cft_atomic(uint64_t *fetched, const ww_pe *pe, uint32_t endpoint, int peer,
                                uint64_t offset, unsigned size, ww_atomic_op op, uint64_t operand,
                                uint64_t expected) {
#if WWI_CFT_CUDA >= 1304
    int index = wwi_cft_lock(pe, WWI_ATOMIC, peer);
    if (index < 0) {
        return wwi_failure(pe);
    }
    wwi_cft_slot *slot = &wwi_cft_room_of(pe)->slots[index];
    slot->operands[0] = op == WW_ATOMIC_COMPARE_SWAP ? expected : operand;
    slot->operands[2] = operand;
    wwi_fabric_fence_shared();
    uint32_t barrier = wwi_cft_expect(&slot->tracker, 1, peer);
    wwi_fabric_atomic(wwi_shared_address(slot->result), endpoint, offset, size, op,
                      wwi_shared_address(slot->operands), barrier);
    wwi_fabric_submit();
    bool fine = wwi_cft_settle(pe, &slot->tracker, WWI_ATOMIC);
    wwi_fabric_fence_shared();
    if (fine && fetched) {
        *fetched = size == 4 ? (uint32_t)slot->result[0] : slot->result[0];
    }
    wwi_cft_unlock(pe, index);
    return wwi_cft_status(pe, fine);
#else
    return WW_ERR_UNAVAILABLE; /* route.h sends no atomic here */
#endif
}

/* Bulk operations. A tile goes piece by piece, through alternate halves of the stages; one in
 * shared memory already is a single piece. */

typedef struct wwi_cft_piece {
    uint64_t row; /* where it starts in the tile */
    uint64_t column;
    uint32_t rows; /* 0 past the end */
    uint32_t size; /* of each */
} wwi_cft_piece;

WWI_FN uint32_t wwi_cft_units(uint32_t size) {
    return (size + 15) / 16;
}

/* As many whole rows as fit in `room`, each padded to 16 bytes, or else a part of one. */
WWI_FN wwi_cft_piece wwi_cft_piece_at(ww_tile tile, uint32_t room, uint64_t row, uint64_t column) {
    wwi_cft_piece piece = {row, column, 0, (uint32_t)wwi_least(tile.row_size - column, room)};
    if (piece.size != 0) {
        uint32_t fit = tile.row_size > room ? 1 : room / 16 / wwi_cft_units(piece.size);
        piece.rows = (uint32_t)wwi_least(tile.rows - row, fit);
    }
    return piece;
}

WWI_FN wwi_cft_piece wwi_cft_piece_after(ww_tile tile, uint32_t room, wwi_cft_piece last) {
    bool ends_row = last.column + last.size == tile.row_size;
    return ends_row ? wwi_cft_piece_at(tile, room, last.row + last.rows, 0)
                    : wwi_cft_piece_at(tile, room, last.row, last.column + last.size);
}

/* More than any block's shared memory, and less than the 2^20 that an mbarrier counts to. */
#define WWI_CFT_MOST (1u << 19)

/* Where a tile's pieces lie in shared memory. */
typedef struct wwi_cft_stages {
    char *start;
    uint32_t room; /* for a piece */
    bool in_place;
    uint32_t pitch; /* if in place */
} wwi_cft_stages;

WWI_FN wwi_cft_stages wwi_cft_stages_for(const ww_pe *pe, ww_scope scope, const char *local,
                                         uint64_t pitch) {
    if (__isShared(local)) {
        return {(char *)local, WWI_CFT_MOST, true, (uint32_t)pitch};
    }
    wwi_staging staging = wwi_staging_of(pe, scope);
    return {staging.start, staging.size / 32 * 16, false, 0};
}

WWI_FN uint32_t wwi_cft_pitch(wwi_cft_stages stages, wwi_cft_piece piece) {
    return stages.in_place ? stages.pitch : wwi_cft_units(piece.size) * 16;
}

/* Never past the end of a row, which may be the end of the caller's memory. */
WWI_FN void wwi_cft_copy(ww_scope scope, char *to, uint64_t to_pitch, const char *from,
                         uint64_t from_pitch, wwi_cft_piece piece) {
    uint32_t across = wwi_cft_units(piece.size);
    for (uint32_t i = wwi_rank(scope); i < piece.rows * across; i += wwi_width(scope)) {
        uint32_t row = i / across;
        uint32_t column = i % across * 16;
        char *destination = to + row * to_pitch + column;
        const char *source = from + row * from_pitch + column;
        if (piece.size - column >= 16) {
            *(uint4 *)destination = *(const uint4 *)source;
            continue;
        }
        WWI_ROLLED
        for (uint32_t byte = 0; byte < piece.size - column; byte++) {
            destination[byte] = source[byte];
        }
    }
}

/* By the group's first thread. */
WWI_FN void wwi_cft_send(wwi_cft_tracker *tracker, uint32_t endpoint, bool multicast, int peer,
                         uint64_t offset, uint64_t pitch, uint32_t source, uint32_t source_pitch,
                         wwi_cft_piece piece) {
    uint32_t barrier = wwi_cft_expect(tracker, piece.rows * wwi_cft_units(piece.size), peer);
    uint32_t tail = piece.size % 16;
    uint32_t body = piece.size - tail;
    WWI_ROLLED
    for (uint32_t row = 0; row < piece.rows; row++, offset += pitch, source += source_pitch) {
        if (body != 0) {
            wwi_fabric_put(endpoint, multicast, offset, source, body, barrier);
        }
        if (tail != 0) {
            wwi_fabric_put_part(endpoint, multicast, offset + body, source + body, 0, tail,
                                barrier);
        }
    }
    wwi_fabric_submit();
}

WWI_FN ww_status wwi_cft_put(const ww_pe *pe, ww_scope scope, uint32_t endpoint, bool multicast,
                             int peer, uint64_t offset, const char *source, ww_tile tile,
                             bool blocking) {
    wwi_cft_stages stages = wwi_cft_stages_for(pe, scope, source, tile.source_pitch);
    wwi_cft_tracker *tracker = &wwi_cft_channel_of(pe)->puts;
    bool leads = wwi_rank(scope) == 0;
    bool fine = !leads || !tracker->stuck;
    wwi_cft_piece piece = wwi_cft_piece_at(tile, stages.room, 0, 0);
    for (unsigned half = 0; piece.rows != 0; half ^= 1) {
        char *stage = stages.start + half * stages.room;
        uint32_t pitch = wwi_cft_pitch(stages, piece);
        if (!stages.in_place) {
            wwi_cft_copy(scope, stage, pitch, source + piece.row * tile.source_pitch + piece.column,
                         tile.source_pitch, piece);
        }
        wwi_fabric_fence_shared();
        if (leads && !stages.in_place) {
            wwi_fabric_await_reads(); /* of the other half, which the group fills next */
        }
        if (leads && tracker->expected > WWI_CFT_MOST) {
            fine = wwi_cft_settle(pe, tracker, WWI_PUT);
        }
        if (!(fine = wwi_cft_all(scope, fine))) {
            break;
        }
        if (leads) {
            wwi_cft_send(tracker, endpoint, multicast, peer,
                         offset + piece.row * tile.destination_pitch + piece.column,
                         tile.destination_pitch, wwi_shared_address(stage), pitch, piece);
        }
        piece = wwi_cft_piece_after(tile, stages.room, piece);
    }
    if (leads && fine && blocking) {
        fine = wwi_cft_settle(pe, tracker, WWI_PUT);
    } else if (leads && fine && !stages.in_place) {
        wwi_fabric_await_reads();
    }
    return wwi_cft_status(pe, wwi_cft_all(scope, fine));
}

/* A get, or with `sums` the sum of a team's copies. */
typedef struct wwi_cft_source {
    uint32_t endpoint;
    int peer;
    uint64_t offset;
    bool sums;
} wwi_cft_source;

/* By the whole group. A sum is issued by all of its first warp, a get by its first thread. */
WWI_FN void wwi_cft_request(ww_scope scope, wwi_cft_tracker *tracker, wwi_cft_source source,
                            uint64_t source_pitch, char *stage, uint32_t pitch,
                            wwi_cft_piece piece) {
    if (piece.rows == 0 || wwi_rank(scope) >= (source.sums ? 32 : 1)) {
        return;
    }
    if (wwi_rank(scope) == 0) {
        wwi_cft_expect(tracker, piece.rows * piece.size, source.peer);
    }
    if (source.sums) {
        __syncwarp();
    }
    uint32_t barrier = wwi_shared_address(&tracker->barrier);
    uint32_t to = wwi_shared_address(stage);
    uint64_t offset = source.offset + piece.row * source_pitch + piece.column;
    WWI_ROLLED
    for (uint32_t row = 0; row < piece.rows; row++, to += pitch, offset += source_pitch) {
        if (source.sums) {
            wwi_fabric_sum(to, source.endpoint, offset, piece.size, barrier);
        } else {
            wwi_fabric_get(to, source.endpoint, offset, piece.size, barrier);
        }
    }
    wwi_fabric_submit();
    if (source.sums) {
        __syncwarp(); /* all have submitted before the first arrives */
    }
}

/* Each piece is on its way while the group copies out the one before it. */
WWI_FN ww_status wwi_cft_fetch(const ww_pe *pe, ww_scope scope, char *destination,
                               wwi_cft_source source, ww_tile tile) {
    wwi_cft_stages stages = wwi_cft_stages_for(pe, scope, destination, tile.destination_pitch);
    wwi_cft_tracker *trackers = wwi_cft_channel_of(pe)->fetches;
    wwi_op op = source.sums ? WWI_REDUCE : WWI_GET;
    bool leads = wwi_rank(scope) == 0;
    wwi_fabric_fence_shared();
    bool fine = wwi_cft_all(scope, !leads || !(trackers[0].stuck || trackers[1].stuck));
    wwi_cft_piece last = {};
    wwi_cft_piece next = wwi_cft_piece_at(tile, stages.room, 0, 0);
    WWI_ROLLED
    for (unsigned half = 0; fine && (last.rows != 0 || next.rows != 0); half ^= 1) {
        wwi_cft_request(scope, &trackers[half], source, tile.source_pitch,
                        stages.start + half * stages.room, wwi_cft_pitch(stages, next), next);
        if (leads && !(fine = wwi_cft_settle(pe, &trackers[half ^ 1], op))) {
            wwi_cft_settle(pe, &trackers[half], op);
        }
        wwi_fabric_fence_shared();
        fine = wwi_cft_all(scope, fine);
        if (fine && !stages.in_place) {
            wwi_cft_copy(scope, destination + last.row * tile.destination_pitch + last.column,
                         tile.destination_pitch, stages.start + (half ^ 1) * stages.room,
                         wwi_cft_pitch(stages, last), last);
            wwi_fabric_fence_shared();
            wwi_converge(scope);
        }
        last = next;
        next = next.rows != 0 ? wwi_cft_piece_after(tile, stages.room, next) : next;
    }
    return wwi_cft_status(pe, fine);
}

WWI_FN ww_status wwi_cft_get(const ww_pe *pe, ww_scope scope, uint32_t endpoint, int peer,
                             char *destination, uint64_t offset, ww_tile tile) {
    return wwi_cft_fetch(pe, scope, destination, {endpoint, peer, offset, false}, tile);
}

/* The sum of F32 over a multicast endpoint. */
WWI_FN ww_status wwi_cft_reduce(const ww_pe *pe, ww_scope scope, uint32_t endpoint,
                                char *local_destination, uint64_t source_offset, ww_tile tile) {
    return wwi_cft_fetch(pe, scope, local_destination, {endpoint, -1, source_offset, true}, tile);
}

#else

WWI_FN void wwi_cft_acquire(const ww_pe *) {
}

#endif

#endif
