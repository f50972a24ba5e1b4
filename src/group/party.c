#include "group/party.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "kernels/codec.h"

#include <isa-l/crc64.h>
#include <stdlib.h>
#include <warpway/text.h>

/* Room for a chunk, and for the most by which a part may overrun its share. */
#define LEAST_PART (UINT64_C(2) * WW_PACK_CHUNK)
/* A GPU's rounds are few, since PEs that share one take turns on it. A host heap's pages come as
 * they are touched, and a part on a network must arrive well within the deadline. */
#define MOST_PART_ON_GPU (128 * WW_MIB)
#define MOST_PART (16 * WW_MIB)

/* The words of a slot. All but the pulse start with the number of the pair's call. A member may be
 * a call ahead of one that has yet to read its verdict, so verdicts take two words in turn. */
enum {
    STEP,
    PULSE,
    VERDICT
};

enum {
    SUCCEEDED = 1,
    FAILED,
    GAVE_WAY /* to another's failure */
};

#define LAST_STEP UINT32_MAX

typedef struct complaint {
    ww_error error;
    bool is_common;
} complaint;

typedef struct board {
    ww_party_card card;
    complaint complaint;
} board;

_Static_assert(sizeof(board) <= WW_MAIL_BOARD && VERDICT + 2 <= WW_MAIL_WORDS, "the mail has room");

static ww_status form(ww_party **party, ww_heap *heap, const int *pes, int size) {
    WW_TRY(ww_context_check(heap->context));
    ww_party *made = calloc(1, sizeof *made);
    if (!made) {
        return ww_fail_memory();
    }
    if (atomic_exchange(&heap->in_party, true)) {
        free(made);
        return ww_fail(WW_ERR_INVALID,
                       "PE %d is moving weights already, on another thread or with an open offer; "
                       "finish that first",
                       heap->pe.number);
    }
    made->heap = heap;
    made->size = size;
    made->started = made->last_pulse = made->last_look = ww_now();
    for (int rank = 0; rank < size; rank++) {
        made->pes[rank] = pes[rank];
        made->rank = pes[rank] == heap->pe.number ? rank : made->rank;
        heap->party_calls[pes[rank]]++;
    }
    *party = made;
    return WW_OK;
}

ww_status ww_party_of_team(ww_party **party, ww_heap *heap, ww_team team) {
    int size = ww_team_size(heap, team);
    if (size < 0) {
        return ww_fail(WW_ERR_INVALID, "PE %d is not in a team %d", heap->pe.number, team);
    }
    int pes[WW_MAX_PES];
    for (int rank = 0; rank < size; rank++) {
        pes[rank] = ww_team_pe(heap, team, rank);
    }
    return form(party, heap, pes, size);
}

ww_status ww_party_of_two(ww_party **party, ww_heap *heap, int peer) {
    int own = heap->pe.number;
    if (peer < 0 || peer >= heap->pe.count || peer == own) {
        return ww_fail(WW_ERR_INVALID, "PE %d of a job of %d has no peer %d", own, heap->pe.count,
                       peer);
    }
    return form(party, heap, (int[]){own < peer ? own : peer, own < peer ? peer : own}, 2);
}

void ww_party_close(ww_party *party) {
    ww_heap_give_back(party->heap);
    party->heap->in_party = false;
    free(party);
}

static uint32_t call_with(const ww_party *party, int rank) {
    return party->heap->party_calls[party->pes[rank]];
}

static ww_status tell(ww_party *party, int word, uint32_t value) {
    int pes[2][WW_MAX_PES];
    uint64_t values[2][WW_MAX_PES];
    int counts[2] = {0};
    for (int rank = 0; rank < party->size; rank++) {
        int turn = word == VERDICT ? (int)(call_with(party, rank) % 2) : 0;
        pes[turn][counts[turn]] = party->pes[rank];
        values[turn][counts[turn]] = (uint64_t)call_with(party, rank) << 32 | value;
        counts[turn] += rank != party->rank;
    }
    for (int turn = 0; turn < 2; turn++) {
        WW_TRY(counts[turn] > 0
                   ? ww_mail_post(party->heap, pes[turn], values[turn], counts[turn], word + turn)
                   : WW_OK);
    }
    return WW_OK;
}

/* 0 if that member has given none. */
static uint32_t verdict_of(const ww_party *party, const ww_mail_slot *slots, int rank) {
    uint32_t call = call_with(party, rank);
    uint64_t word = slots[party->pes[rank]].words[VERDICT + (call % 2)];
    return word >> 32 == call ? (uint32_t)word : 0;
}

static bool has_told(const ww_party *party, const ww_mail_slot *slots, int rank, int word) {
    uint64_t step = (uint64_t)call_with(party, rank) << 32 | party->step;
    return rank == party->rank || (word == VERDICT ? verdict_of(party, slots, rank) != 0
                                                   : slots[party->pes[rank]].words[STEP] >= step);
}

static ww_status heed(ww_party *party, const ww_mail_slot *slots) {
    for (int rank = 0; rank < party->size; rank++) {
        if (verdict_of(party, slots, rank) >= FAILED) {
            party->heard_failure = true;
            return ww_fail(WW_ERR_PEER, "PE %d failed", party->pes[rank]);
        }
    }
    party->last_look = ww_now();
    const ww_io_options *io = &party->io;
    return !io->progress || io->progress(io->progress_user, party->done, party->total)
               ? WW_OK
               : ww_fail(WW_ERR_CANCELED, "canceled by the progress callback");
}

/* The two no longer know where the other stands, so the heap fails as after any such wait. */
static ww_status give_up_on(ww_party *party, int rank, wwi_fault fault) {
    ww_heap *heap = party->heap;
    ww_health_fail(&heap->pinned->health,
                   wwi_fault_word(fault, WWI_WAIT, heap->pe.number, party->pes[rank]));
    return ww_heap_failure(heap);
}

typedef struct vigil {
    uint64_t pulse;
    double heard;
    bool had_left; /* before the slots were read, so that they hold its last words */
} vigil;

/* Waits until every member has written `word`. Unless `to_the_end`, a failure ends it. */
static ww_status await(ww_party *party, ww_mail_slot *slots, int word, bool to_the_end) {
    ww_heap *heap = party->heap;
    vigil vigils[WW_MAX_PES] = {0};
    for (ww_wait wait = {0};; ww_pause(wait.seconds)) {
        WW_TRY(ww_mail_collect(slots, heap));
        double now = ww_waited(&wait);
        bool all = true;
        for (int rank = 0; rank < party->size; rank++) {
            if (has_told(party, slots, rank, word)) {
                continue;
            }
            all = false;
            vigil *kept = &vigils[rank];
            uint64_t pulse = slots[party->pes[rank]].words[PULSE];
            if (!to_the_end && verdict_of(party, slots, rank) >= FAILED) {
                return heed(party, slots);
            }
            kept->heard = pulse != kept->pulse ? now : kept->heard;
            kept->pulse = pulse;
            if (kept->had_left || now - kept->heard > ww_heap_timeout(heap)) {
                return give_up_on(party, rank, kept->had_left ? WWI_LEFT : WWI_TIMED_OUT);
            }
            kept->had_left = ww_health_has_left(&heap->pinned->health, party->pes[rank]);
        }
        if (all) {
            return WW_OK;
        }
        WW_TRY(!to_the_end && ww_now() - party->last_look > WW_NAP_SECONDS ? heed(party, slots)
                                                                           : WW_OK);
    }
}

ww_status ww_party_meet(ww_party *party) {
    ww_mail_slot slots[WW_MAX_PES];
    WW_TRY(tell(party, STEP, ++party->step));
    return await(party, slots, STEP, false);
}

ww_status ww_party_pulse(ww_party *party) {
    double between = ww_heap_timeout(party->heap) / 8;
    if (ww_now() - party->last_pulse > (between < 1 ? between : 1)) {
        party->last_pulse = ww_now();
        WW_TRY(tell(party, PULSE, (uint32_t)++party->pulses));
    }
    if (ww_now() - party->last_look < WW_NAP_SECONDS) {
        return WW_OK;
    }
    ww_mail_slot slots[WW_MAX_PES];
    WW_TRY(ww_mail_collect(slots, party->heap));
    return heed(party, slots);
}

static ww_status keep_waiting(void *party) {
    return ww_party_pulse(party);
}

ww_status ww_party_take_options(ww_party *party, const ww_group_options *options) {
    WW_TRY(ww_options_copy(&party->options, sizeof party->options, options));
    WW_TRY(ww_options_copy(&party->load, sizeof party->load, party->options.load));
    WW_TRY(ww_options_copy(&party->io, sizeof party->io, party->load.io));
    if (party->load.checked) {
        *party->load.checked = 0;
    }
    return WW_OK;
}

ww_status ww_party_await_stream(ww_party *party) {
    ww_gpu *gpu = party->heap->gpu;
    WW_TRY(ww_gpu_enter(gpu));
    ww_status status = gpu ? ww_gpu_stream_wait(gpu, party->io.stream, keep_waiting, party) : WW_OK;
    ww_gpu_leave(gpu);
    return status;
}

bool ww_party_is_far_flung(const ww_party *party) {
    bool far = false;
    for (int rank = 0; rank < party->size; rank++) {
        far |= !party->heap->bases[party->pes[rank]];
    }
    return far;
}

static ww_status borrow(ww_party_card *card, ww_party *party, unsigned parts, uint64_t extra) {
    uint64_t room = party->options.room;
    bool large = party->heap->gpu && !ww_party_is_far_flung(party);
    uint64_t least = (parts * LEAST_PART) + extra;
    uint64_t most = (parts * (large ? MOST_PART_ON_GPU : MOST_PART)) + extra;
    ww_extent loan = ww_heap_borrow(party->heap, room ? room : most);
    if (loan.size < least) {
        return ww_fail(WW_ERR_NO_MEMORY, "this needs %s of the heap, but %s %s; raise %s",
                       ww_size_format(least).text,
                       room && room < least ? "may take only" : "its largest gap is",
                       ww_size_format(loan.size).text,
                       room && room < least ? "the option `room`" : "WARPWAY_HEAP_SIZE");
    }
    card->area = loan.offset;
    card->part_size = ww_round_down((loan.size - extra) / parts, 256);
    return WW_OK;
}

static uint64_t on_board(const ww_party *party, size_t offset) {
    return (uint64_t)(ww_mail_of(party->heap)->board - party->heap->pe.base) + offset;
}

static ww_status compare_cards(ww_party *party) {
    static const char *const deeds[] = {[WW_ROLE_LOADER] = "loads a model with a team",
                                        [WW_ROLE_SENDER] = "sends tensors",
                                        [WW_ROLE_RECEIVER] = "awaits tensors"};
    static const ww_role partners[] = {[WW_ROLE_LOADER] = WW_ROLE_LOADER,
                                       [WW_ROLE_SENDER] = WW_ROLE_RECEIVER,
                                       [WW_ROLE_RECEIVER] = WW_ROLE_SENDER};
    const ww_party_card *first = party->cards;
    for (const ww_party_card *card = first + 1; card < first + party->size; card++) {
        if (card->role != partners[first->role] || card->members != first->members) {
            party->failure_is_common = true;
            return ww_fail(WW_ERR_INVALID, "mismatched calls: PE %d %s, and PE %d %s%s",
                           party->pes[0], deeds[first->role], party->pes[card - first],
                           deeds[card->role],
                           card->role == partners[first->role] ? " of other members" : "");
        }
    }
    return WW_OK;
}

ww_status ww_party_open(ww_party *party, ww_party_card card, unsigned spare_parts, uint64_t extra) {
    WW_TRY(borrow(&card, party, 2 + spare_parts, extra));
    card.members = crc64_ecma_refl(0, (unsigned char *)party->pes, sizeof party->pes);
    card.verifies = party->load.verify != WW_SWITCH_OFF;
    uint64_t place = on_board(party, offsetof(board, card));
    WW_TRY(ww_mail_write(party->heap, place, &card, sizeof card));
    WW_TRY(ww_party_meet(party));
    party->part_size = card.part_size;
    for (int rank = 0; rank < party->size; rank++) {
        WW_TRY(
            ww_mail_read(party->heap, &party->cards[rank], party->pes[rank], place, sizeof card));
        party->part_size = ww_min(party->part_size, party->cards[rank].part_size);
        party->verifies |= party->cards[rank].verifies != 0;
    }
    return compare_cards(party);
}

static ww_status merge_part(ww_party *party, unsigned char *bytes, unsigned char *theirs,
                            uint64_t size) {
    WW_TRY(ww_mail_write(party->heap, party->cards[party->rank].area, bytes, size));
    WW_TRY(ww_party_meet(party));
    for (int distance = 1; distance < party->size; distance++) {
        int rank = (party->rank + distance) % party->size;
        WW_TRY(ww_mail_read(party->heap, theirs, party->pes[rank], party->cards[rank].area, size));
        for (uint64_t i = 0; i < size; i++) {
            bytes[i] |= theirs[i];
        }
        WW_TRY(ww_party_pulse(party));
    }
    return ww_party_meet(party);
}

ww_status ww_party_merge(ww_party *party, void *bytes, uint64_t size) {
    uint64_t most = ww_min(size, party->part_size);
    unsigned char *theirs = malloc(most + 1);
    ww_status status = theirs ? WW_OK : ww_fail_memory();
    for (uint64_t at = 0; at < size && status == WW_OK; at += most) {
        status = merge_part(party, (unsigned char *)bytes + at, theirs, ww_min(size - at, most));
    }
    free(theirs);
    return status;
}

/* The complaint stays on its board until all have had the time to read it. */
static ww_status hear_out(ww_party *party, ww_mail_slot *slots, int culprit) {
    complaint heard = {0};
    ww_status status =
        culprit == party->rank
            ? WW_OK
            : ww_mail_read(party->heap, &heard, party->pes[culprit],
                           on_board(party, offsetof(board, complaint)), sizeof heard);
    WW_TRY(status);
    party->step = LAST_STEP;
    if (tell(party, STEP, LAST_STEP) == WW_OK) {
        await(party, slots, STEP, true);
    }
    return heard.is_common ? ww_error_recall(&heard.error)
                           : ww_fail(WW_ERR_PEER, "%s", heard.error.message);
}

static ww_status exchange_verdicts(ww_party *party, uint32_t verdict, const complaint *own) {
    ww_mail_slot slots[WW_MAX_PES];
    WW_TRY(verdict == FAILED
               ? ww_mail_write(party->heap, on_board(party, offsetof(board, complaint)), own,
                               sizeof *own)
               : WW_OK);
    WW_TRY(tell(party, VERDICT, verdict));
    WW_TRY(await(party, slots, VERDICT, true));
    int culprit = verdict == FAILED ? party->rank : -1;
    int bystander = verdict == GAVE_WAY ? party->rank : -1;
    for (int rank = 0; rank < party->size; rank++) {
        uint32_t theirs = verdict_of(party, slots, rank);
        culprit = culprit < 0 && theirs == FAILED ? rank : culprit;
        bystander = theirs == GAVE_WAY ? rank : bystander;
    }
    if (culprit < 0 && bystander >= 0) {
        return give_up_on(party, bystander, WWI_MISMATCH);
    }
    return culprit < 0 ? WW_OK : hear_out(party, slots, culprit);
}

ww_status ww_party_conclude(ww_party *party, ww_status mine) {
    complaint own = {*ww_error_last(), party->failure_is_common};
    /* Its words name the PEs already, and nothing more can be sent. */
    if (ww_health_failure(&party->heap->pinned->health)) {
        return ww_heap_failure(party->heap);
    }
    uint32_t verdict = party->heard_failure ? GAVE_WAY : FAILED;
    verdict = mine == WW_OK ? SUCCEEDED : verdict;
    if (verdict == FAILED && !own.is_common) {
        ww_error_set(mine, own.error.native, "PE %d: %s", party->pes[party->rank],
                     own.error.message);
        own.error = *ww_error_last();
    }
    ww_status status = exchange_verdicts(party, verdict, &own);
    return verdict == FAILED ? ww_error_recall(&own.error) : status;
}
