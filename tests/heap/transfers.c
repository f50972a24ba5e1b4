#include "transfers.h"

#include "scratch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define GUARD 32

enum {
    REMOTE,
    LOCAL
};

static _Thread_local struct {
    place where;
    char *heap;
    char *arenas[2];
    uint64_t used[2];
    uint64_t signals;
    scratch file;
    uint64_t origin; /* the remote arena's offset, in the heap or the file */
} batch;

static uint64_t arena_size(void) {
    return is_full_size() || in_kernel() ? ARENA : 2 * MIB;
}

static bool on_file(void) {
    return me.test->flags & SERVED;
}

void begin_transfers(place where) {
    batch.where = where;
    batch.heap = symmetric(256 + (where == IN_HEAP ? 2 : 1) * arena_size());
    batch.arenas[REMOTE] = batch.heap + 256;
    batch.arenas[LOCAL] = where == IN_HEAP       ? batch.arenas[REMOTE] + arena_size()
                          : where == IN_PINNED   ? me.pinned
                          : where == IN_PAGEABLE ? aligned_alloc(256, arena_size())
                                                 : me.outside;
    batch.used[REMOTE] = batch.used[LOCAL] = batch.signals = 0;
    batch.origin = at(batch.arenas[REMOTE], 0).offset;
    if (on_file()) {
        batch.file = make_scratch("arena", me.test->variant == STRIPES ? MOST_STRIPES : 1);
        batch.origin = me.test->variant == SPARSE_FILE ? 4 * KIB * MIB - 4 * KIB : 0;
        open_scratch(&batch.file, WW_ACCESS_WRITE);
    }
    begin();
}

static char *reserve(int side, unsigned skew, uint64_t size) {
    uint64_t start = round_up(batch.used[side] + GUARD, 128) + skew;
    batch.used[side] = start + size + GUARD;
    MUST(batch.used[side] <= arena_size() ? WW_OK : WW_ERR_NO_MEMORY);
    return batch.arenas[side] + start;
}

call *add_transfer(transfer t) {
    bool puts = t.verb < GET;
    uint64_t rows = t.verb == PUT_TILE || t.verb == GET_TILE ? t.rows : 1;
    uint64_t remote_pitch = t.row_size + t.remote_gap;
    uint64_t local_pitch = t.row_size + t.local_gap;
    uint64_t local_size = extent(rows, t.row_size, local_pitch);
    if (batch.where == IN_SHARED &&
        local_size + 32 + 2 * (uint64_t)OPERAND_GUARD > OPERAND_ROOM / groups_per_block()) {
        return NULL;
    }
    char *remote = reserve(REMOTE, t.remote_skew, extent(rows, t.row_size, remote_pitch));
    ww_address in_file = {batch.file.endpoint, batch.origin + (remote - batch.arenas[REMOTE])};
    batch.signals += t.verb == PUT_SIGNAL;
    return add((call){
        .verb = t.verb,
        .address = on_file() ? in_file : at(remote, puts ? me.next : me.previous),
        .local = reserve(LOCAL, t.local_skew, local_size),
        .size = t.row_size,
        .tile = {rows, t.row_size, puts ? remote_pitch : local_pitch,
                 puts ? local_pitch : remote_pitch},
        .signal = {at(batch.heap, me.next), WW_ATOMIC_ADD, 3},
        .nbi = t.nbi,
        .in_shared = batch.where == IN_SHARED,
        .scribbles = puts && !t.nbi && in_kernel(),
    });
}

static uint64_t offset_of(const call *c, int side) {
    return side == LOCAL ? (uint64_t)(c->local - batch.arenas[LOCAL])
                         : c->address.offset - batch.origin;
}

static void apply(const call *c, char *mine[2], char *theirs[2]) {
    int to = c->verb < GET ? REMOTE : LOCAL;
    const ww_tile *tile = &c->tile;
    for (uint64_t row = 0; row < tile->rows; row++) {
        memcpy(mine[to] + offset_of(c, to) + row * tile->destination_pitch,
               theirs[!to] + offset_of(c, !to) + row * tile->source_pitch, tile->row_size);
    }
    if (c->scribbles) {
        memset(mine[LOCAL] + offset_of(c, LOCAL), SCRIBBLE,
               extent(tile->rows, tile->row_size, tile->source_pitch));
    }
}

static void compare(int side, const char *expected) {
    static const char *const places[] = {"heap", "outside", "pinned", "pageable", "shared"};
    uint64_t wrong = side == REMOTE && on_file()
                         ? scratch_difference(&batch.file, batch.origin, expected, batch.used[side])
                         : difference(batch.arenas[side], expected, batch.used[side]);
    if (wrong == batch.used[side]) {
        return;
    }
    const call *c = me.script->calls;
    for (unsigned i = 0; i < me.script->count; i++) {
        const call *later = &me.script->calls[i];
        c = later->verb <= GET_TILE && offset_of(later, side) <= wrong + GUARD ? later : c;
    }
    complain(__FILE__, __LINE__,
             "%s byte %" PRId64 " is wrong after %s%s of %" PRIu64 " x %" PRIu64
             ", pitches %" PRIu64 " from %" PRIu64 ", remote +%" PRIu64 ", local (%s) +%" PRIu64
             ", strand %u",
             side == LOCAL ? "local" : "remote", (int64_t)(wrong - offset_of(c, side)),
             verb_name(c->verb), c->nbi ? "_nbi" : "", c->tile.rows, c->tile.row_size,
             c->tile.destination_pitch, c->tile.source_pitch, offset_of(c, REMOTE) % 128,
             places[batch.where], offset_of(c, LOCAL) % 128, c->strand);
}

void finish_transfers(void) {
    char *mine[2];
    char *theirs[2];
    for (int side = REMOTE; side <= LOCAL; side++) {
        mine[side] = noise(batch.used[side], 2 * me.pe + side);
        theirs[side] = noise(batch.used[side], 2 * (on_file() ? me.pe : me.previous) + side);
        if (side == REMOTE && on_file()) {
            write_scratch(&batch.file, batch.origin, mine[side], batch.used[side]);
        } else {
            store(batch.arenas[side], mine[side], batch.used[side]);
        }
    }
    meet();
    RUN();
    meet();
    for (unsigned i = 0; i < me.script->count; i++) {
        if (me.script->calls[i].verb <= GET_TILE) {
            apply(&me.script->calls[i], mine, theirs);
        }
    }
    for (int side = REMOTE; side <= LOCAL; side++) {
        compare(side, mine[side]);
        free(mine[side]);
        free(theirs[side]);
    }
    EQUAL(load_word(batch.heap, 8), 3 * batch.signals);
    if (on_file()) {
        remove_scratch(&batch.file);
    }
    if (batch.where == IN_PAGEABLE) {
        free(batch.arenas[LOCAL]);
    }
    meet();
    MUST(ww_heap_free(me.heap, batch.heap));
}
