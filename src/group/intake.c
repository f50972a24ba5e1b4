#include "group/intake.h"

#include "base/numbers.h"
#include "codec/codec.h"

#include <stdlib.h>

static bool is_quantised(const ww_recast *recast) {
    return recast->to == WW_ELEMENT_FP8_BLOCKS;
}

ww_status ww_check_on_device(ww_gpu_allocation *known, ww_context *context, const ww_tensor *tensor,
                             uint64_t address, uint64_t size) {
    bool on_gpu = false;
    WW_TRY(ww_context_enter(context));
    ww_status status = address ? ww_memory_locate(&on_gpu, known, context, (void *)address, size)
                               : ww_fail(WW_ERR_INVALID, "its memory is NULL");
    ww_context_leave(context);
    if (status == WW_OK && context->gpu && !on_gpu) {
        status = ww_fail(WW_ERR_INVALID, "it is in host memory, but the heap is on %s; move it",
                         context->device);
    }
    return status == WW_OK
               ? WW_OK
               : ww_fail(status, "tensor " WW_QUOTED ": %s", tensor->name.text, ww_error_message());
}

static ww_status check_sheet(ww_gpu_allocation *known, ww_context *context, const ww_tensor *tensor,
                             const ww_recast *recast) {
    uint64_t size = ((recast->rows - 1) * recast->destination_pitch) +
                    (recast->columns * WW_ELEMENT_BYTES(recast->to));
    WW_TRY(ww_check_on_device(known, context, tensor, recast->destination, size));
    uint64_t bands = ww_divide_up(recast->rows, WW_SCALE_BLOCK);
    return is_quantised(recast) ? ww_check_on_device(known, context, tensor, recast->scales,
                                                     bands * recast->scales_pitch)
                                : WW_OK;
}

static int by_source(const void *left, const void *right) {
    const ww_sheet *a = left;
    const ww_sheet *b = right;
    int order = ww_compare(a->tensor, b->tensor);
    order = order ? order : ww_compare(a->target, b->target);
    return order ? order : ww_compare(a->recast.source, b->recast.source);
}

/* Only one tensor is open between two rounds, and only one sheet of each of its targets. */
ww_status ww_intake_plan(ww_intake *self, ww_schedule *schedule, ww_context *context) {
    ww_sheet *sheets = self->sheets.items;
    if (self->sheets.count == 0) {
        return WW_OK;
    }
    qsort(sheets, self->sheets.count, sizeof *sheets, by_source);
    if (!(self->band_places = calloc(self->sheets.count, sizeof *self->band_places))) {
        return ww_fail_memory();
    }
    ww_gpu_allocation known = {0};
    uint64_t place = 0;
    uint64_t end = 0;
    for (size_t i = 0; i < self->sheets.count; i++) {
        ww_recast *recast = &sheets[i].recast;
        recast->source_pitch = recast->rows > 1 ? recast->source_pitch : ww_row_size(recast);
        WW_TRY(check_sheet(&known, context, &schedule->tensors[sheets[i].tensor], recast));
        ww_schedule_want(schedule, sheets[i].tensor, recast);
        if (i > 0 && sheets[i].tensor != sheets[i - 1].tensor) {
            place = end = 0;
        } else if (i > 0 && sheets[i].target != sheets[i - 1].target) {
            place = end;
        }
        self->band_places[i] = place;
        uint64_t band = ww_min(recast->rows, WW_SCALE_BLOCK) * ww_row_size(recast);
        end = is_quantised(recast) ? place + ww_round_up(band, 256) : end;
        self->bands_size = ww_max(self->bands_size, end);
    }
    return WW_OK;
}

void ww_intake_close(ww_intake *self) {
    free(self->band_pulls.items);
    free(self->pulls.items);
    free(self->band_places);
    free(self->sheets.items);
}

/* One sheet's turn in a round. */
typedef struct turn {
    ww_intake *intake;
    ww_party *party;
    const ww_round *round;
    size_t tensor;
} turn;

/* The first piece that ends after that byte of the tensor; it may be a later tensor's, or none. */
static const ww_piece *piece_from(const turn *self, uint64_t offset) {
    size_t low = 0;
    for (size_t high = self->round->count; low < high;) {
        const ww_piece *middle = &self->round->pieces[(low + high) / 2];
        if (middle->tensor < self->tensor ||
            (middle->tensor == self->tensor && middle->offset + middle->size <= offset)) {
            low = ((low + high) / 2) + 1;
        } else {
            high = (low + high) / 2;
        }
    }
    return self->round->pieces + low;
}

static bool starts_before(const turn *self, const ww_piece *piece, uint64_t offset) {
    return piece < self->round->pieces + self->round->count && piece->tensor == self->tensor &&
           piece->offset < offset;
}

static ww_status pull(const turn *self, ww_pull_list *pulls, const ww_piece *piece,
                      ww_recast recast) {
    const ww_round *round = self->round;
    int rank = round->first_supplier + (int)(piece->part % round->suppliers);
    recast.source += self->party->cards[rank].area + round->buffer + piece->place - piece->offset;
    return ww_pulls_add(pulls, self->party, rank, recast);
}

/* How many of the rectangle's elements lie before that byte of the tensor. */
static uint64_t elements_before(const ww_recast *whole, uint64_t offset) {
    uint64_t distance = offset - ww_min(offset, whole->source);
    uint64_t column = distance % whole->source_pitch / WW_ELEMENT_BYTES(whole->from);
    return ww_min((distance / whole->source_pitch * whole->columns) +
                      ww_min(column, whole->columns),
                  whole->rows * whole->columns);
}

/* A piece may hold the end of one row, whole rows, and the start of another. */
static ww_status pull_elements(const turn *self, ww_pull_list *pulls, const ww_recast *whole) {
    uint64_t end = whole->source + ww_source_extent(whole);
    for (const ww_piece *piece = piece_from(self, whole->source); starts_before(self, piece, end);
         piece++) {
        uint64_t past = elements_before(whole, piece->offset + piece->size);
        for (uint64_t at = elements_before(whole, piece->offset); at < past;) {
            uint64_t column = at % whole->columns;
            uint64_t columns = ww_min(whole->columns - column, past - at);
            uint64_t rows = columns == whole->columns ? (past - at) / columns : 1;
            WW_TRY(pull(self, pulls, piece,
                        ww_recast_part(*whole, at / whole->columns, rows, column, columns)));
            at += rows * columns;
        }
    }
    return WW_OK;
}

/* Adds what this round has of a band to its place, and quantises it once it is complete. */
static ww_status gather_band(const turn *self, ww_recast band, uint64_t place) {
    ww_intake *intake = self->intake;
    ww_recast copy = {.source = band.source,
                      .destination = (uintptr_t)intake->bands + place,
                      .source_pitch = band.source_pitch,
                      .destination_pitch = ww_row_size(&band),
                      .rows = band.rows,
                      .columns = ww_row_size(&band)};
    WW_TRY(pull_elements(self, &intake->band_pulls, &copy));
    WW_TRY(ww_pulls_run(&intake->band_pulls, self->party, intake->landing));
    uint64_t end = band.source + ww_source_extent(&band);
    if (!starts_before(self, piece_from(self, end - 1), end)) {
        return WW_OK;
    }
    band.source = copy.destination;
    band.source_pitch = copy.destination_pitch;
    ww_heap *heap = self->party->heap;
    return ww_recast_run(heap->context, heap->gpu != NULL, &band, 1);
}

static ww_status pull_bands(const turn *self, const ww_recast *whole, uint64_t place) {
    const ww_piece *piece = piece_from(self, whole->source);
    uint64_t end = whole->source + ww_source_extent(whole);
    for (uint64_t row = 0; row < whole->rows && starts_before(self, piece, end);) {
        uint64_t first = elements_before(whole, piece->offset);
        uint64_t past = elements_before(whole, piece->offset + piece->size) / whole->columns;
        past = past == whole->rows ? past : ww_round_down(past, WW_SCALE_BLOCK);
        row = ww_max(row, ww_round_down(first / whole->columns, WW_SCALE_BLOCK));
        bool in_one = first <= row * whole->columns && past > row;
        uint64_t rows = in_one ? past - row : ww_min(whole->rows - row, WW_SCALE_BLOCK);
        ww_recast part = ww_recast_part(*whole, row, rows, 0, whole->columns);
        WW_TRY(in_one ? pull(self, &self->intake->pulls, piece, part)
                      : gather_band(self, part, place));
        row += rows;
        piece = piece_from(self, whole->source + (row * whole->source_pitch));
    }
    return WW_OK;
}

ww_status ww_intake_take(ww_intake *self, ww_party *party, const ww_round *round) {
    const ww_sheet *sheets = self->sheets.items;
    if (round->count == 0) {
        return WW_OK;
    }
    while (self->first_open < self->sheets.count &&
           sheets[self->first_open].tensor < round->pieces[0].tensor) {
        self->first_open++;
    }
    size_t last = round->pieces[round->count - 1].tensor;
    for (size_t i = self->first_open; i < self->sheets.count && sheets[i].tensor <= last; i++) {
        turn now = {self, party, round, sheets[i].tensor};
        WW_TRY(is_quantised(&sheets[i].recast)
                   ? pull_bands(&now, &sheets[i].recast, self->band_places[i])
                   : pull_elements(&now, &self->pulls, &sheets[i].recast));
    }
    return ww_pulls_run(&self->pulls, party, self->landing);
}
