#include "group/relay.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "base/trace.h"

#include <stdlib.h>

ww_status ww_relay_open(ww_relay *self, ww_party_card card) {
    ww_party *party = self->party;
    unsigned landings = ww_party_is_far_flung(party);
    WW_TRY(ww_party_open(party, card, landings, self->intake.bands_size));
    char *area = party->heap->pe.base + party->cards[party->rank].area;
    self->intake.landing = area + (2 * party->part_size);
    self->intake.bands = self->intake.landing + (landings * party->part_size);
    return WW_OK;
}

/* The number of the first piece in that part or a later one. */
static size_t first_of(const ww_relay *self, uint64_t part) {
    size_t low = 0;
    for (size_t high = self->schedule.pieces.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (self->schedule.pieces.items[middle].part < part) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool note_progress(void *user, uint64_t done, uint64_t total) {
    (void)total;
    ww_relay *self = user;
    self->supplied = done;
    return !self->canceled;
}

static void *supply(void *argument) {
    WW_TRACE("warpway group supply");
    ww_relay *self = argument;
    const ww_party *party = self->party;
    uint64_t part =
        (self->next_round * self->suppliers) + (uint64_t)(party->rank - self->first_supplier);
    size_t first = first_of(self, part);
    size_t count = first_of(self, part + 1) - first;
    if (count > 0 && self->supply(self, self->next_buffer, self->schedule.pieces.items + first,
                                  self->crcs + first, count) != WW_OK) {
        self->outcome = *ww_error_last();
    }
    return NULL;
}

static ww_status start_supply(ww_relay *self, uint64_t round) {
    const ww_party *party = self->party;
    if ((unsigned)(party->rank - self->first_supplier) >= self->suppliers ||
        round == self->schedule.rounds) {
        return WW_OK;
    }
    self->next_round = round;
    self->next_buffer = party->heap->pe.base + party->cards[party->rank].area +
                        ww_party_buffer(party, party->step + 1);
    WW_TRY(ww_thread_start(&self->thread, supply, self));
    self->has_thread = true;
    return WW_OK;
}

/* It has a deadline of its own, since a read that hangs inside the kernel outlasts the load's. */
static ww_status await_supply(ww_relay *self) {
    ww_heap *heap = self->party->heap;
    double timeout = ww_heap_timeout(heap);
    uint64_t progress = 0;
    double moved = 0;
    for (ww_wait wait = {0}; self->has_thread && pthread_tryjoin_np(self->thread, NULL) != 0;
         ww_pause(wait.seconds)) {
        uint64_t before = progress;
        progress = self->supplied + heap->context->crew.parcels_finished;
        ww_waited(&wait);
        moved = progress != before ? wait.seconds : moved;
        if (wait.seconds - moved > timeout + (6 * WW_NAP_SECONDS)) {
            return ww_fail(WW_ERR_TIMEOUT,
                           "no data arrived for %g s (WARPWAY_TIMEOUT_MS); is the storage hung?",
                           timeout);
        }
        WW_TRY(ww_party_pulse(self->party));
    }
    self->has_thread = false;
    return ww_error_recall(&self->outcome);
}

static ww_status take(ww_relay *self, uint64_t number) {
    WW_TRACE("warpway group take");
    size_t first = first_of(self, number * self->suppliers);
    ww_round round = {self->schedule.pieces.items + first,
                      first_of(self, (number + 1) * self->suppliers) - first, self->first_supplier,
                      self->suppliers, ww_party_buffer(self->party, self->party->step)};
    WW_TRY(ww_intake_take(&self->intake, self->party, &round));
    for (size_t i = 0; i < round.count; i++) {
        self->party->done += round.pieces[i].size;
    }
    return ww_party_pulse(self->party);
}

ww_status ww_relay_run(ww_relay *self) {
    ww_party *party = self->party;
    ww_schedule *schedule = &self->schedule;
    WW_TRY(ww_party_await_stream(party));
    WW_TRY(ww_party_merge(party, schedule->wants, schedule->wants_size));
    WW_TRY(ww_schedule_cut(schedule, self->suppliers, party->part_size));
    if (!(self->crcs = calloc(schedule->pieces.count + 1, sizeof *self->crcs))) {
        return ww_fail_memory();
    }
    party->total = schedule->bytes;
    self->io = (ww_io_options){sizeof self->io, party->io.via, party->io.stream,
                               &self->report,   note_progress, self};
    WW_TRY(start_supply(self, 0));
    for (uint64_t round = 0; round < schedule->rounds; round++) {
        WW_TRY(await_supply(self));
        /* After it, this round's buffers are full, and nobody reads the others. */
        WW_TRY(ww_party_meet(party));
        WW_TRY(start_supply(self, round + 1));
        WW_TRY(take(self, round));
    }
    return party->verifies
               ? ww_party_merge(party, self->crcs, schedule->pieces.count * sizeof *self->crcs)
               : WW_OK;
}

ww_status ww_relay_end(ww_relay *self, ww_status mine, size_t checked) {
    ww_party *party = self->party;
    self->canceled = true;
    ww_status status = ww_party_conclude(party, mine);
    ww_error failure = *ww_error_last();
    if (self->has_thread) {
        pthread_join(self->thread, NULL);
    }
    self->report.seconds = ww_now() - party->started;
    ww_report_move(party->io.report, &self->report);
    if (status == WW_OK && party->load.checked) {
        *party->load.checked = checked;
    }
    if (status == WW_OK && party->io.progress) {
        party->io.progress(party->io.progress_user, party->total, party->total);
    }
    free(self->crcs);
    ww_intake_close(&self->intake);
    ww_schedule_close(&self->schedule);
    ww_party_close(party);
    *ww_error_last() = failure;
    return status;
}
