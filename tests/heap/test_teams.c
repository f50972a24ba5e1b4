/* Making and destroying teams, and asking about them. */
#include "suite.h"

/* Collective over the job. The team must be the PEs first, first + stride and so on. Each
 * node may give its own. */
static void examine(ww_team team, int first, int stride, int count) {
    NOTE("team %d, of %d PEs from %d by %d", team, count, first, stride);
    int ranks[MOST_PES + 2] = {0};
    for (int pe = -1; pe <= me.count; pe++) {
        int rank = (pe - first) / stride;
        bool is_in = pe >= first && rank < count && (pe - first) % stride == 0;
        ranks[pe + 1] = is_in ? rank : -1;
    }
    bool inside = ranks[me.pe + 1] >= 0;
    EQUAL(team != WW_TEAM_NONE, inside);
    ww_team teams[MOST_PES];
    gather(NULL, teams, &team, sizeof team);
    EQUAL(team, inside ? teams[first] : WW_TEAM_NONE);

    uint64_t *words = (uint64_t *)symmetric(16);
    store(words, &(uint64_t){1U << me.pe}, 8);
    begin();
    add((call){TEAM_SIZE, .team = team, .expected = inside ? count : -1});
    uint64_t members = 0;
    for (int i = -1; i <= me.count; i++) {
        int pe = inside && i >= 0 && i < count ? first + i * stride : -1;
        members |= pe < 0 ? 0 : 1U << pe;
        add((call){TEAM_PE, .team = team, .who = i, .expected = pe});
        add((call){TEAM_RANK, .team = team, .who = i, .expected = inside ? ranks[i + 1] : -1});
    }
    if (inside) {
        add((call){ALL_REDUCE, .local = (char *)&words[1], .source = (char *)words, .size = 1,
                   .dtype = WW_DTYPE_U64, .team = team});
    }
    RUN();
    for (const call *c = me.script->calls; c < me.script->calls + me.script->count; c++) {
        CHECK(c->result == c->expected, "%s(%d) is %d, not %d", verb_name(c->verb), c->who,
              (int)c->result, (int)c->expected);
    }
    EQUAL(load_word(&words[1], 8), members);
    MUST(ww_heap_free(me.heap, words));
}

static ww_team split(ww_team parent, int start, int stride, int count) {
    ww_team team = WW_TEAM_NONE;
    if (parent != WW_TEAM_NONE) {
        MUST(ww_team_split(&team, me.heap, parent, start, stride, count));
    }
    return team;
}

static void destroy(ww_team team) {
    if (team != WW_TEAM_NONE) {
        MUST(ww_team_destroy(me.heap, team));
    }
}

static void splits(void) {
    examine(WW_TEAM_WORLD, 0, 1, me.count);
    examine(WW_TEAM_NODE, first_of_node(), 1, pes_in_node());
    for (int start = 0; start < me.count; start++) {
        for (int stride = 1; stride <= (is_hasty() ? 2 : 3); stride++) {
            bool of_node = start % 2;
            int size = of_node ? pes_in_node() : me.count;
            int rank = start % size;
            int count = (size - rank + stride - 1) / stride;
            ww_team team = split(of_node ? WW_TEAM_NODE : WW_TEAM_WORLD, rank, stride, count);
            examine(team, (of_node ? first_of_node() : 0) + rank, stride, count);
            destroy(team);
        }
    }
}

/* The PEs come to hold different teams, yet agree on the number of each new one. */
static void nested(void) {
    ww_team outer = split(WW_TEAM_WORLD, 1, 1, 3);
    ww_team inner = split(outer, 0, 2, 2);
    ww_team innermost = split(inner, 1, 1, 1);
    ww_team across = split(WW_TEAM_WORLD, 0, 3, 2);
    examine(outer, 1, 1, 3);
    destroy(outer);
    examine(inner, 1, 2, 2);
    examine(innermost, 3, 1, 1);
    examine(across, 0, 3, 2);
    destroy(inner);
    destroy(innermost);
    destroy(across);
}

static void exhaustion(void) {
    ww_team teams[HEAP_TEAMS];
    for (int i = 2; i < HEAP_TEAMS; i++) {
        teams[i] = split(WW_TEAM_WORLD, 0, 1, me.count);
        examine(teams[i], 0, 1, me.count);
    }
    FAILS(ww_team_split(teams, me.heap, WW_TEAM_WORLD, 0, 1, me.count), WW_ERR_NO_MEMORY,
          "WARPWAY_HEAP_TEAMS");
    EQUAL(teams[0], WW_TEAM_NONE);
    /* The one free place serves teams of other sizes, with no trace of the last one's messages. */
    ww_team team = teams[3];
    for (int round = 0; round < 2 * me.count; round++) {
        destroy(team);
        team = split(WW_TEAM_WORLD, round % me.count, 1, me.count - round % me.count);
        examine(team, round % me.count, 1, me.count - round % me.count);
    }
}

static void bad_arguments(void) {
    const int bad[][4] = {{WW_TEAM_NONE, 0, 1, 1},
                          {2, 0, 1, 1},
                          {1000, 0, 1, 1},
                          {WW_TEAM_WORLD, -1, 1, 1},
                          {WW_TEAM_WORLD, me.count, 1, 1},
                          {WW_TEAM_WORLD, 0, 0, 2},
                          {WW_TEAM_WORLD, 0, 1, 0},
                          {WW_TEAM_WORLD, 0, 1, me.count + 1},
                          {WW_TEAM_WORLD, 0, 1 << 30, 5},
                          {WW_TEAM_WORLD, 0, 1, me.pe == 0 ? 1 : 2}};
    for (size_t i = 0; i < COUNT(bad); i++) {
        NOTE("split %zu", i);
        ww_team team = WW_TEAM_WORLD;
        FAILS(ww_team_split(&team, me.heap, bad[i][0], bad[i][1], bad[i][2], bad[i][3]),
              WW_ERR_INVALID, "");
        EQUAL(team, WW_TEAM_NONE);
    }
    NOTE("destroying");
    ww_team gone = split(WW_TEAM_WORLD, 0, 1, me.count);
    destroy(gone);
    FAILS(ww_team_destroy(me.heap, gone), WW_ERR_INVALID, "team");
    FAILS(ww_team_barrier(me.heap, gone, WW_BLOCKING), WW_ERR_INVALID, "team");
    FAILS(ww_team_destroy(me.heap, WW_TEAM_WORLD), WW_ERR_INVALID, "");
    FAILS(ww_team_destroy(me.heap, WW_TEAM_NODE), WW_ERR_INVALID, "");
    EQUAL(ww_team_size(me.heap, gone), -1);
    EQUAL(ww_team_size(me.heap, 1000), -1);
    examine(WW_TEAM_WORLD, 0, 1, me.count);
}

const test team_tests[] = {{"team/splits", splits, BLOCKING | WARP},
                           {"team/nested", nested, BLOCKING | THREAD, .least_pes = 4},
                           {"team/exhaustion", exhaustion, BLOCKING},
                           {"team/bad-arguments", bad_arguments, BLOCKING, .least_pes = 2},
                           {0}};
