#include "collectives.h"

#include "elements.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/detail/layout.h>

#define GUARD 32
#define MOST_ENTRIES 1024
#define WINDOW (1 * MIB)

/* Offsets are into the arena. */
typedef struct entry {
    collective what;
    ww_tile tile;
    uint64_t step;
    uint64_t start;
    uint64_t source;
    uint64_t source_size;
    uint64_t destination;
    uint64_t end;
} entry;

static _Thread_local struct {
    ww_team team;
    int size;
    int rank;
    bool reusing;
    char *arena;
    uint64_t used;
    entry *entries;
    unsigned count;
    char *images[MOST_PES]; /* each rank's arena, before */
} batch;

void begin_collectives(ww_team team, bool reusing) {
    batch.team = team;
    batch.size = ww_team_size(me.heap, team);
    batch.rank = ww_team_rank(me.heap, team, me.pe);
    batch.reusing = reusing;
    batch.arena = symmetric(is_full_size() ? ARENA + WINDOW : 3 * MIB) + WINDOW;
    batch.used = batch.count = 0;
    batch.entries = zeroed(MOST_ENTRIES * sizeof(entry));
    begin();
}

static bool reduces(verb what) {
    return what >= ALL_REDUCE;
}

static uint64_t source_of(const entry *e, int rank) {
    return e->source + (e->what.in_place && e->what.verb == ALL_GATHER ? rank * e->step : 0);
}

static uint64_t my_destination(const entry *e) {
    bool shifted = e->what.in_place && e->what.verb == REDUCE_SCATTER;
    return e->destination + (shifted ? batch.rank * e->step : 0);
}

static entry lay_out(collective c) {
    uint64_t members = batch.size;
    bool gathers = c.verb == ALL_GATHER || c.verb == ALL_GATHER_TILE || c.verb == ALL_TO_ALL;
    bool scatters = c.verb == ALL_TO_ALL || c.verb == REDUCE_SCATTER;
    c.rows = c.rows ? c.rows : 1;
    c.root = c.verb == ALL_REDUCE || c.root == WW_ALL_RANKS ? WW_ALL_RANKS : c.root % batch.size;
    entry e = {.what = c, .start = batch.used};
    e.tile = (ww_tile){c.rows, c.size, (c.side_by_side ? members : 1) * c.size + c.destination_gap,
                       c.size + (c.in_place ? c.destination_gap : c.source_gap)};
    e.step = c.side_by_side ? c.size : c.rows * e.tile.destination_pitch;
    e.source = e.start + 128 + c.source_skew;
    e.source_size = scatters ? members * c.size : extent(c.rows, c.size, e.tile.source_pitch);
    uint64_t source_end = e.source + e.source_size;
    e.destination = c.in_place ? e.source : round_up(source_end + GUARD, 128) + c.destination_skew;
    uint64_t destination_end = e.destination + (gathers ? (members - 1) * e.step : 0) +
                               extent(c.rows, c.size, e.tile.destination_pitch);
    e.end = round_up((source_end > destination_end ? source_end : destination_end) + GUARD, 128);
    return e;
}

static void add_calls(const entry *e) {
    const collective *c = &e->what;
    char *window = batch.arena - WINDOW;
    char *origin = batch.reusing ? window - e->start : batch.arena;
    unsigned lanes = group_count() < WW_LANES ? group_count() : WW_LANES;
    me.script->strand = batch.reusing ? 0 : batch.count % lanes;
    ww_address kept = at(batch.arena + e->start, me.pe);
    if (batch.reusing) {
        MUST(e->end - e->start <= WINDOW ? WW_OK : WW_ERR_NO_MEMORY);
        add((call){PAUSE, .value = (int)(mix(batch.count) % 8) == batch.rank ? 200 : 0});
        add((call){GET, kept, window, .size = e->end - e->start});
        add((call){.verb = QUIET});
    }
    uint64_t size = reduces(c->verb) ? c->size / element_size(c->dtype) : c->size;
    add((call){c->verb, .local = origin + my_destination(e),
               .source = origin + source_of(e, batch.rank),
               .size = c->verb == ALL_GATHER_TILE ? e->step : size, .tile = e->tile, .op = c->op,
               .dtype = c->dtype, .team = batch.team, .who = c->root,
               .lane = in_kernel() ? WW_LANES - 1 - me.script->strand : 0});
    if (me.actor.way == BY_NONBLOCKING) {
        add((call){.verb = QUIET});
    }
    if (batch.reusing) {
        add((call){PUT, kept, window, .size = e->end - e->start});
        add((call){.verb = QUIET});
    }
}

void add_collective(collective added) {
    if (batch.team == WW_TEAM_NONE) {
        return;
    }
    entry e = lay_out(added);
    MUST(batch.count < MOST_ENTRIES && e.end <= (is_full_size() ? ARENA : 2 * MIB)
             ? WW_OK
             : WW_ERR_NO_MEMORY);
    add_calls(&e);
    batch.entries[batch.count++] = e;
    batch.used = e.end;
}

/* These touch only this thread's buffers, and checking them would take most of a sanitized run. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

UNCHECKED static uint64_t peek(const char *bytes, unsigned size) {
    return size == 1   ? *(const uint8_t *)bytes
           : size == 2 ? *(const uint16_t *)bytes
           : size == 4 ? *(const uint32_t *)bytes
                       : *(const uint64_t *)bytes;
}

UNCHECKED static void poke(char *bytes, unsigned size, uint64_t bits) {
    for (unsigned i = 0; i < size; i++) {
        bytes[i] = (char)(bits >> 8 * i);
    }
}

static char *image_of(int rank) {
    char *image = noise(batch.used, ww_team_pe(me.heap, batch.team, rank));
    for (const entry *e = batch.entries; e < batch.entries + batch.count; e++) {
        ww_dtype dtype = e->what.dtype;
        unsigned size = element_size(dtype);
        for (uint64_t i = 0; is_float(dtype) && i < e->source_size; i += size) {
            char *element = image + e->source + i;
            poke(element, size, tame(dtype, peek(element, size), e->what.nans));
        }
    }
    return image;
}

/* Any NaN will do for a NaN, so the expected bytes take over the one that was found. Returns a hash
 * of those, which must be the same on all members. */
static uint64_t reduce_row(const entry *e, char *to, const char *found, uint64_t from) {
    const collective *c = &e->what;
    unsigned size = element_size(c->dtype);
    uint64_t hash = 0;
    for (uint64_t i = 0; i < c->size; i += size) {
        uint64_t elements[MOST_PES];
        for (int rank = 0; rank < batch.size; rank++) {
            elements[rank] = peek(batch.images[rank] + from + i, size);
        }
        uint64_t result = combine(c->dtype, c->op, elements, batch.size);
        if (c->nans && is_nan(c->dtype, result) && is_nan(c->dtype, peek(found + i, size))) {
            result = peek(found + i, size);
            hash = mix(hash + result);
        }
        poke(to + i, size, result);
    }
    return c->verb == ALL_REDUCE ? hash : 0;
}

static uint64_t apply(const entry *e, char *expected, const char *found) {
    const collective *c = &e->what;
    bool scatters = c->verb == ALL_TO_ALL || c->verb == REDUCE_SCATTER;
    uint64_t hash = 0;
    for (uint64_t row = 0; row < c->rows; row++) {
        uint64_t to = my_destination(e) + row * e->tile.destination_pitch;
        uint64_t within = row * e->tile.source_pitch + (scatters ? batch.rank * c->size : 0);
        if (c->verb == BROADCAST || c->verb == BROADCAST_TILE) {
            memcpy(expected + to, batch.images[c->root] + e->source + within, c->size);
        } else if (!reduces(c->verb)) {
            for (int rank = 0; rank < batch.size; rank++) {
                memcpy(expected + to + rank * e->step,
                       batch.images[rank] + source_of(e, rank) + within, c->size);
            }
        } else if (c->verb != REDUCE_TILE || c->root == WW_ALL_RANKS || c->root == batch.rank) {
            hash += reduce_row(e, expected + to, found + to, e->source + within);
        }
    }
    return hash;
}

static void compare(const entry *e, const char *expected, const char *found) {
    if (memcmp(expected + e->start, found + e->start, e->end - e->start) == 0) {
        return;
    }
    uint64_t wrong = e->start;
    while (expected[wrong] == found[wrong]) {
        wrong++;
    }
    const collective *c = &e->what;
    complain(__FILE__, __LINE__,
             "rank %d of %d has %#x, not %#x, at destination%+" PRId64 " after %s%s of %" PRIu64
             " x %" PRIu64 " bytes, %s op %d%s, root %d, skews %u from %u, case %td",
             batch.rank, batch.size, (uint8_t)found[wrong], (uint8_t)expected[wrong],
             (int64_t)(wrong - my_destination(e)), verb_name(c->verb),
             c->in_place ? " in place" : "", c->rows, c->size, ww_dtype_name(c->dtype), c->op,
             c->nans ? " with NaNs" : "", c->root, c->destination_skew, c->source_skew,
             e - batch.entries);
}

void finish_collectives(void) {
    char *expected = zeroed(batch.used);
    char *found = zeroed(batch.used);
    for (int rank = 0; rank < batch.size; rank++) {
        batch.images[rank] = image_of(rank);
    }
    if (batch.used) {
        memcpy(expected, batch.images[batch.rank], batch.used);
        store(batch.arena, expected, batch.used);
    }
    meet();
    RUN();
    if (batch.used) {
        load(found, batch.arena, batch.used);
    }
    uint64_t nans = 0;
    for (const entry *e = batch.entries; e < batch.entries + batch.count; e++) {
        nans += apply(e, expected, found);
        compare(e, expected, found);
    }
    uint64_t all[MOST_PES];
    gather(NULL, all, &nans, sizeof nans);
    for (int rank = 0; rank < batch.size; rank++) {
        CHECK(all[ww_team_pe(me.heap, batch.team, rank)] == nans, "rank %d has other NaNs", rank);
        free(batch.images[rank]);
    }
    free(expected);
    free(found);
    free(batch.entries);
    MUST(ww_heap_free(me.heap, batch.arena - WINDOW));
}
