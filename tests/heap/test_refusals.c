/* An operation with bad arguments writes nothing, is reported once, and leaves the heap working. */
#include "suite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <warpway/detail/layout.h>

#define EDGE (4 * KIB)

static void refuse(call c, const char *words) {
    NOTE("%s of %#" PRIx64 " at PE %d offset %#" PRIx64 ", local %#" PRIx64 ", op %d",
         verb_name(c.verb), c.size, wwi_peer_of(c.address), c.address.offset, at(c.local, 0).offset,
         c.op);
    begin();
    add(c);
    FAILS(attempt(), WW_ERR_INVALID, words);
    EQUAL(ww_heap_check(me.heap), WW_OK);
}

static void refuse_at(ww_address bad, char *good, const char *words) {
    ww_signal signal = {at(good + 64, me.next), WW_ATOMIC_SET, 1};
    refuse((call){PUT, bad, good, .size = 8}, words);
    refuse((call){GET, bad, good, .size = 8}, words);
    refuse((call){PUT_TILE, bad, good, .tile = {2, 4, 4, 8}}, words);
    refuse((call){GET_TILE, bad, good, .tile = {2, 4, 8, 4}}, words);
    refuse((call){PUT_VALUE, bad, .size = 8}, words);
    refuse((call){GET_VALUE, bad, .size = 8}, words);
    refuse((call){FETCH, bad, .size = 8}, words);
    refuse((call){SIGNAL, .signal = {bad}}, words);
    refuse((call){PUT_SIGNAL, bad, good, .size = 8, .signal = signal}, words);
    refuse((call){PUT_SIGNAL, signal.address, good, .size = 8, .signal = {bad}}, words);
}

static void bad_addresses(char *first, char *end) {
    refuse_at(at(NULL, me.next), first, "outside");
    refuse_at((ww_address){WW_PE_ENDPOINT(me.next), -(uint64_t)8}, first, "outside");
    refuse_at(at(end, me.next), first, "outside");
    refuse_at(at(end - 4, me.next), first, "outside");
    refuse_at(at(me.outside, me.next), first, "outside");
    refuse_at(at(first, me.count), first, "PE");
    refuse_at(at(first, -1), first, "");
    refuse_at((ww_address){1, 0}, first, "");

    ww_address good = at(first + 256, me.next);
    refuse((call){PUT, good, first, .size = -(uint64_t)128}, "outside");
    refuse((call){GET, good, first, .size = UINT64_MAX}, "outside");
    refuse((call){GET, good, end - 4, .size = 8}, "outside");
    refuse((call){PUT_TILE, good, first, .tile = {3, 8, (uint64_t)1 << 63, 8}}, "outside");
    refuse((call){PUT_TILE, good, first, .tile = {((uint64_t)1 << 60) + 1, 8, 16, 16}}, "outside");
    refuse((call){PUT_TILE, at(end - 64, me.next), first, .tile = {2, 8, 57, 8}}, "outside");
    refuse((call){WAIT, .local = end, .dtype = WW_DTYPE_U8, .who = WW_ANY_PE}, "outside");
    refuse((call){TEST, .local = me.outside, .dtype = WW_DTYPE_U64}, "outside");
    refuse((call){WAIT, .local = first, .dtype = WW_DTYPE_U8, .who = me.count}, "PE");
}

static void bad_forms(char *first) {
    ww_address good = at(first + 256, me.next);
    ww_address odd = at(first + 258, me.next);
    refuse((call){PUT_TILE, good, first, .tile = {2, 16, 15, 16}}, "pitch");
    refuse((call){GET_TILE, good, first, .tile = {2, 16, 16, 15}}, "pitch");
    refuse((call){PUT_VALUE, odd, .size = 4}, "align");
    refuse((call){GET_VALUE, odd, .size = 8}, "align");
    refuse((call){ATOMIC, odd, .size = 4}, "align");
    refuse((call){SIGNAL, .signal = {odd}}, "align");
    refuse((call){TEST, .local = first + 1, .dtype = WW_DTYPE_U16}, "align");
    refuse((call){ATOMIC, good, .size = 8, .op = 6}, "");
    refuse((call){SIGNAL, .signal = {good, WW_ATOMIC_XOR, 1}}, "");
    refuse((call){TEST, .local = first, .op = 6, .dtype = WW_DTYPE_U64}, "");
    if (!in_kernel()) { /* where these do not compile */
        refuse((call){PUT_VALUE, good, .size = 3}, "");
        refuse((call){ATOMIC, good, .size = 2}, "");
        refuse((call){TEST, .local = first, .dtype = WW_DTYPE_F32}, "");
        refuse((call){PUT, good, NULL, .size = 8}, "NULL");
    }
}

static void bad_collectives(char *first, char *end) {
    char *to = first + KIB;
    ww_dtype f32 = WW_DTYPE_F32;
    refuse((call){BARRIER, .team = WW_TEAM_NONE}, "team");
    refuse((call){BARRIER, .team = 2}, "team");
    refuse((call){BARRIER, .team = HEAP_TEAMS}, "team");
    refuse((call){BROADCAST, .local = to, .source = first, .size = 8, .who = me.count}, "");
    refuse((call){BROADCAST, .local = to, .source = first, .size = 8, .who = -1}, "");
    refuse((call){BROADCAST, .local = me.outside, .source = first, .size = 8}, "outside");
    refuse((call){BROADCAST, .local = first + 4, .source = first, .size = 8}, "overlap");
    refuse((call){ALL_TO_ALL, .local = first, .source = first, .size = 8}, "overlap");
    refuse((call){ALL_GATHER, .local = end - 8 * (int64_t)me.count + 1, .source = first, .size = 8},
           "outside");
    refuse((call){ALL_GATHER, .local = to, .source = first, .size = (uint64_t)1 << 63}, "outside");
    refuse((call){ALL_REDUCE, .local = to, .source = NULL, .size = 2, .dtype = f32}, "");
    refuse((call){ALL_REDUCE, .local = to, .source = first, .size = ((uint64_t)1 << 62) + 1,
                  .dtype = f32},
           "outside");
    refuse((call){ALL_REDUCE, .local = to + 2, .source = first, .size = 2, .dtype = f32}, "align");
    refuse((call){ALL_REDUCE, .local = to, .source = first, .size = 2, .dtype = WW_DTYPE_C64}, "");
    refuse((call){ALL_REDUCE, .local = to, .source = first, .size = 2, .op = 3, .dtype = f32}, "");
    refuse((call){REDUCE_SCATTER, .local = to, .source = end - 4 * (int64_t)me.count + 4, .size = 1,
                  .dtype = f32},
           "outside");
    refuse((call){REDUCE_TILE, .local = to, .source = first, .tile = {2, 8, 4, 8}, .dtype = f32},
           "pitch");
    if (in_kernel()) {
        refuse((call){BARRIER, .team = WW_TEAM_WORLD, .lane = WW_LANES}, "lane");
    }
}

static void overlaps(char *first) {
    ww_tile strided = {4, 16, 64, 64};
    ww_dtype f32 = WW_DTYPE_F32;
    refuse((call){PUT, at(first + 8, me.pe), first, .size = 16}, "overlap");
    refuse((call){GET_TILE, at(first + 64, me.pe), first, .tile = strided}, "overlap");
    for (int shift = 52; shift <= 76; shift += 12) {
        refuse((call){REDUCE_TILE, .local = first + shift, .source = first, .tile = strided,
                      .dtype = f32},
               "overlap");
    }
    refuse((call){REDUCE_TILE, .local = first + 16, .source = first, .tile = {4, 64, 64, 64},
                  .dtype = f32},
           "overlap");
    refuse((call){BROADCAST_TILE, .local = first, .source = first, .tile = {4, 16, 64, 32}},
           "overlap");
    if (me.count > 1) {
        refuse((call){ALL_GATHER_TILE, .local = first + KIB, .source = first, .size = 64,
                      .tile = strided},
               "step");
    }
}

/* The counters lie right past the heap, and count nothing that was refused. */
static void refusals(void) {
    ww_pe pe = ww_heap_pe(me.heap);
    char *edges[] = {pe.base, pe.base + pe.size - EDGE};
    char *bytes = noise(EDGE, me.pe);
    char before[256];
    store(edges[0], bytes, EDGE);
    store(edges[1], bytes, EDGE);
    load(before, pe.base + pe.size, sizeof before);
    meet();
    bad_addresses(pe.base, pe.base + pe.size);
    bad_forms(pe.base);
    overlaps(pe.base);
    bad_collectives(pe.base, pe.base + pe.size);
    meet();
    NOTE("the end");
    EQUAL(difference(edges[0], bytes, EDGE), EDGE);
    EQUAL(difference(edges[1], bytes, EDGE), EDGE);
    EQUAL(difference(pe.base + pe.size, before, sizeof before), sizeof before);
    free(bytes);
    meet();
    MUST(ww_team_barrier(me.heap, WW_TEAM_WORLD, WW_BLOCKING));
}

const test refusal_tests[] = {
    {"refuse/bad-arguments", refusals, HOST | STREAM | THREAD | WARP | BLOCK, .most_pes = 2}, {0}};
