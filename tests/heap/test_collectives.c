/* Collectives, on teams of every size up to the job's. */
#include "collectives.h"
#include "elements.h"
#include "gpu.h"

#include <warpway/detail/layout.h>

static const verb movers[] = {BROADCAST, ALL_GATHER, ALL_TO_ALL};
static const ww_dtype dtypes[] = {WW_DTYPE_U8,  WW_DTYPE_I8,   WW_DTYPE_U16, WW_DTYPE_I16,
                                  WW_DTYPE_U32, WW_DTYPE_I32,  WW_DTYPE_U64, WW_DTYPE_I64,
                                  WW_DTYPE_F16, WW_DTYPE_BF16, WW_DTYPE_F32, WW_DTYPE_F64};

/* A lane's one-shot limit is 4 KiB for 2 members, and 2 KiB for 4. */
static const uint64_t sizes[] = {0, 1, 8, 13, 100, 1001, 2048, 2056, 2736, 4096, 4104, 9001};

/* Varies a case by its number. Most are aligned, which is where the fast paths are. */
static collective varied(verb what, uint64_t size, ww_dtype dtype, unsigned number) {
    uint64_t choice = mix(number);
    unsigned unit = element_size(dtype);
    collective c = {what, round_up(size, unit), dtype, .root = (int)(choice >> 24 & 7)};
    if (choice % 3 == 0) {
        c.destination_skew = (choice >> 8 & 15) / unit * unit;
        c.source_skew = (choice >> 12 & 15) / unit * unit;
    }
    c.in_place = (choice >> 16) % 3 == 0 && what != ALL_TO_ALL && what != BROADCAST_TILE &&
                 what != ALL_GATHER_TILE;
    return c;
}

static void add_movers(void) {
    for (unsigned i = 0; i < 3 * COUNT(movers) * COUNT(sizes); i++) {
        if (is_sampled(i)) {
            add_collective(varied(movers[i % 3], sizes[i / 3 % COUNT(sizes)], WW_DTYPE_U8, i));
        }
    }
}

static void add_reductions(void) {
    /* Every type and operation, as both reductions, on each side of the limit. */
    for (unsigned i = 0; i < COUNT(dtypes) * 3 * 2 * 2; i++) {
        uint64_t size = i % 2 ? 4104 + mix(i) % 64 : 1 + mix(i) % 200;
        collective c = varied(i / 2 % 2 ? ALL_REDUCE : REDUCE_SCATTER, size, dtypes[i / 12], i);
        c.op = i / 4 % 3;
        c.nans = is_float(c.dtype) && (c.op != WW_SUM || i % 4 == 3);
        if (is_sampled(i)) {
            add_collective(c);
        }
    }
    for (unsigned i = 0; i < 4 * COUNT(sizes); i++) {
        if (is_sampled(i)) {
            add_collective(varied(i % 4 ? ALL_REDUCE : REDUCE_SCATTER, sizes[i / 4],
                                  dtypes[8 + mix(i) % 4], 1000 + i));
        }
    }
}

static void add_tiles(void) {
    static const verb verbs[] = {BROADCAST_TILE, ALL_GATHER_TILE, ALL_GATHER_TILE, REDUCE_TILE,
                                 REDUCE_TILE};
    static const uint64_t shapes[][2] = {{1, 40}, {3, 2}, {7, 16}, {9, 52}, {70, 64}, {3, 2050}};
    for (unsigned i = 0; i < 2 * COUNT(verbs) * COUNT(shapes); i++) {
        unsigned form = i % COUNT(verbs);
        const uint64_t *shape = shapes[i / COUNT(verbs) % COUNT(shapes)];
        ww_dtype dtype = verbs[form] == REDUCE_TILE ? dtypes[mix(i) % COUNT(dtypes)] : WW_DTYPE_U8;
        uint64_t gap = i < COUNT(verbs) * COUNT(shapes) ? 16 : element_size(dtype);
        collective c = varied(verbs[form], shape[1], dtype, i);
        c.rows = shape[0];
        c.destination_gap = gap * (i % 3);
        c.source_gap = gap * (i % 4);
        c.side_by_side = form == 2;
        c.root = form == 4 ? WW_ALL_RANKS : c.root;
        c.op = (mix(i) >> 8) % 3;
        if (is_sampled(i)) {
            add_collective(c);
        }
    }
}

/* The host's calls spread over the lanes, which puts their limit at 256 or 512 KiB. */
static void add_large(void) {
    bool full = is_full_size() && me.role != WARP;
    uint64_t unit = full ? 32 * 4 / (me.count > 4 ? me.count : 4) * KIB : KIB;
    unit = full && is_hasty() ? 4 * KIB : unit;
    add_collective((collective){ALL_REDUCE, 7 * unit + 4, WW_DTYPE_F32});
    add_collective((collective){ALL_REDUCE, 17 * unit + 6, WW_DTYPE_BF16, .in_place = true});
    add_collective((collective){ALL_REDUCE, 17 * unit, WW_DTYPE_I64, WW_MAX, 8, 0});
    add_collective((collective){REDUCE_SCATTER, 9 * unit + 16, WW_DTYPE_U32});
    add_collective((collective){BROADCAST, 33 * unit + 1, .root = 1});
    add_collective((collective){ALL_GATHER, 9 * unit + 3, .in_place = true});
    add_collective((collective){ALL_TO_ALL, 9 * unit + 16});
    add_collective((collective){REDUCE_TILE, unit / 16, WW_DTYPE_U64, .root = 1, .rows = 150,
                                .source_gap = 16});
    add_collective((collective){ALL_GATHER_TILE, unit / 64, .rows = 131, .side_by_side = true});
}

static void add_medley(void) {
    static const verb verbs[] = {BROADCAST,  BROADCAST,  ALL_GATHER,     ALL_TO_ALL,
                                 ALL_REDUCE, ALL_REDUCE, REDUCE_SCATTER, REDUCE_TILE};
    for (unsigned i = 0; i < 48; i++) {
        uint64_t size = mix(i) % 4 ? sizes[mix(i + 100) % COUNT(sizes)] : 20000;
        size = me.actor.way == BY_THREAD ? size % 4200 : size;
        if (is_sampled(i) || i < 4) {
            add_collective(varied(verbs[mix(i + 200) % COUNT(verbs)], size, WW_DTYPE_U32, i));
        }
    }
}

enum {
    MOVERS,
    REDUCTIONS,
    TILES,
    LARGE,
    MEDLEY,
    UNMAPPED = 8
};

/* Makes the team use the algorithms for members that have no pointer to each other. */
static void pretend_unmapped(ww_team team) {
    ww_pe pe = ww_heap_pe(me.heap);
    meet();
    if (team != WW_TEAM_NONE) {
        store(&wwi_team_of(&pe, team)->head.all_mapped, &(uint32_t){0}, sizeof(uint32_t));
    }
    meet();
}

static void on_team(ww_team team) {
    static void (*const adders[])(void) = {add_movers, add_reductions, add_tiles, add_large,
                                           add_medley};
    int subject = me.test->variant % UNMAPPED;
    if (me.test->variant & UNMAPPED) {
        pretend_unmapped(team);
    }
    if (me.test->tma) {
        me.actor.donation = gpu_donations().minimum;
    }
    begin_collectives(team, subject == MEDLEY);
    adders[subject]();
    finish_collectives();
}

/* Smaller teams are the last PEs, so that a rank is not a PE's number. The reference takes long, so
 * every actor has the whole job, but only the first of each kind has all the other sizes. */
static void on_every_size(void) {
    on_team(WW_TEAM_WORLD);
    bool all_sizes = !is_hasty() && me.role & (BLOCKING | STREAM | BLOCK);
    for (int size = 1; size < me.count; size++) {
        if (me.test->variant % UNMAPPED == LARGE ? size != 2 || !all_sizes
                                                 : size != 3 && !all_sizes) {
            continue;
        }
        ww_team team = WW_TEAM_NONE;
        MUST(ww_team_split(&team, me.heap, WW_TEAM_WORLD, me.count - size, 1, size));
        on_team(team);
        if (team != WW_TEAM_NONE) {
            MUST(ww_team_destroy(me.heap, team));
        }
    }
}

static void on_disjoint_teams(void) {
    ww_team teams[2];
    for (int parity = 0; parity < 2; parity++) {
        MUST(ww_team_split(&teams[parity], me.heap, WW_TEAM_WORLD, parity, 2,
                           (me.count + 1 - parity) / 2));
    }
    on_team(teams[me.pe % 2]);
    MUST(ww_team_destroy(me.heap, teams[me.pe % 2]));
}

static void on_the_world(void) {
    on_team(WW_TEAM_WORLD);
}

static void on_the_node(void) {
    on_team(WW_TEAM_NODE);
}

/* Each lane puts, meets and reduces; three times over, so a graph is replayed. */
static void repeated_on_all_lanes(void) {
    if (me.role == WARP) {
        me.actor = (actor){"128 warps", BY_WARP, WW_LANES / 32, {1024, 1, 1}};
    }
    unsigned lanes = group_count();
    uint64_t (*words)[2] = (void *)symmetric(lanes * sizeof *words);
    begin();
    me.script->repeats = 3;
    for (unsigned lane = 0; lane < lanes; lane++, me.script->strand++) {
        add((call){PAUSE, .value = (int)lane % me.count == me.pe ? 1000 : 0});
        add((call){ATOMIC, at(words[lane], me.next), .size = 8, .op = WW_ATOMIC_ADD,
                   .value = lane + 1});
        add((call){BARRIER, .team = WW_TEAM_WORLD, .lane = lane});
        add((call){ALL_REDUCE, .local = (char *)&words[lane][1], .source = (char *)words[lane],
                   .size = 1, .dtype = WW_DTYPE_U64, .team = WW_TEAM_WORLD, .lane = lane});
        add((call){BARRIER, .team = WW_TEAM_NODE, .lane = lane});
        if (spans_nodes(me.count)) {
            add((call){BARRIER, .team = WW_TEAM_WORLD, .lane = lane});
        }
    }
    RUN();
    uint64_t found[WW_LANES][2];
    load(found, words, lanes * sizeof *words);
    for (uint64_t lane = 0; lane < lanes; lane++) {
        EQUAL(found[lane][1], 3 * (lane + 1) * me.count);
    }
    MUST(ww_heap_free(me.heap, words));
}

#define SOME (BLOCKING | STREAM | WARP | BLOCK)

const test collective_tests[] = {
    {"collective/repeated-on-all-lanes", repeated_on_all_lanes, ANYONE},
    {"collective/movers", on_every_size, ANYONE, .variant = MOVERS},
    {"collective/reductions", on_every_size, ANYONE, .variant = REDUCTIONS},
    {"collective/tiles", on_every_size, ANYONE, .variant = TILES},
    {"collective/large", on_every_size, SOME, .variant = LARGE},
    {"collective/back-to-back", on_every_size, ANYONE, .variant = MEDLEY},
    {"collective/disjoint-teams", on_disjoint_teams, SOME, .least_pes = 2, .variant = MEDLEY},
    {"collective/node", on_the_node, BLOCKING, .variant = MEDLEY},
    {"collective/with-tma", on_every_size, WARP | BLOCK, .tma = "force", .variant = MEDLEY},
    {"network/large-collectives", on_the_world, BLOCKING | STREAM | BLOCK, ACROSS | FULL_SIZE,
     .variant = LARGE},
    {"unmapped/with-tma", on_every_size, WARP | BLOCK, ONE_NODE, .tma = "force",
     .variant = UNMAPPED | MEDLEY},
    {"unmapped/movers", on_every_size, SOME, ONE_NODE, .variant = UNMAPPED | MOVERS},
    {"unmapped/reductions", on_every_size, SOME, ONE_NODE, .variant = UNMAPPED | REDUCTIONS},
    {"unmapped/tiles", on_every_size, SOME, ONE_NODE, .variant = UNMAPPED | TILES},
    {"unmapped/large", on_every_size, SOME, ONE_NODE, .variant = UNMAPPED | LARGE},
    {"unmapped/back-to-back", on_every_size, SOME | THREAD, ONE_NODE, .variant = UNMAPPED | MEDLEY},
    {0}};
