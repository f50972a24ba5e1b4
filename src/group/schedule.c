#include "group/schedule.h"

#include "base/numbers.h"

#include <stdlib.h>

#define ALIGNMENT 256

ww_status ww_schedule_open(ww_schedule *self, const ww_tensor *tensors, size_t count) {
    *self = (ww_schedule){.tensors = tensors,
                          .tensor_count = count,
                          .first_chunks = calloc(count + 1, sizeof *self->first_chunks)};
    if (!self->first_chunks) {
        return ww_fail_memory();
    }
    for (size_t i = 0; i < count; i++) {
        self->first_chunks[i + 1] =
            self->first_chunks[i] + ww_divide_up(tensors[i].bytes, WW_PACK_CHUNK);
    }
    self->wants_size = (self->first_chunks[count] / 8) + 1;
    self->wants = calloc(self->wants_size, 1);
    return self->wants ? WW_OK : ww_fail_memory();
}

void ww_schedule_close(ww_schedule *self) {
    free(self->pieces.items);
    free(self->wants);
    free(self->first_chunks);
}

void ww_schedule_want(ww_schedule *self, size_t tensor, const ww_recast *rectangle) {
    /* No chunk fits between rows that lie close. */
    bool dense =
        rectangle->rows == 1 || rectangle->source_pitch - ww_row_size(rectangle) < WW_PACK_CHUNK;
    uint64_t size = dense ? ww_source_extent(rectangle) : ww_row_size(rectangle);
    for (uint64_t row = 0; row < (dense ? 1 : rectangle->rows); row++) {
        uint64_t start = rectangle->source + (row * rectangle->source_pitch);
        for (uint64_t chunk = start / WW_PACK_CHUNK; chunk * WW_PACK_CHUNK < start + size;
             chunk++) {
            uint64_t bit = self->first_chunks[tensor] + chunk;
            self->wants[bit / 8] |= 1U << (bit % 8);
        }
    }
}

/* 0 if nobody wants the chunk at that offset. */
static uint64_t wanted_size(const ww_schedule *self, size_t tensor, uint64_t offset) {
    uint64_t bit = self->first_chunks[tensor] + (offset / WW_PACK_CHUNK);
    return self->wants[bit / 8] >> (bit % 8) & 1
               ? ww_min(self->tensors[tensor].bytes - offset, WW_PACK_CHUNK)
               : 0;
}

static ww_status add_chunk(ww_schedule *self, ww_piece chunk) {
    ww_piece *last = self->pieces.count ? &self->pieces.items[self->pieces.count - 1] : NULL;
    self->bytes += chunk.size;
    if (last && last->tensor == chunk.tensor && last->part == chunk.part &&
        last->offset + last->size == chunk.offset) {
        last->size += chunk.size;
        return WW_OK;
    }
    return WW_APPEND(self->pieces, chunk);
}

ww_status ww_schedule_cut(ww_schedule *self, unsigned suppliers, uint64_t part_size) {
    uint64_t length = 0;
    for (size_t tensor = 0; tensor < self->tensor_count; tensor++) {
        for (uint64_t at = 0; at < self->tensors[tensor].bytes; at += WW_PACK_CHUNK) {
            length += ww_round_up(wanted_size(self, tensor, at), ALIGNMENT);
        }
    }
    if (length == 0) {
        return WW_OK;
    }
    /* A chunk goes to the share in which it starts, and may end past it. */
    uint64_t per_round = suppliers * ww_round_down(part_size - WW_PACK_CHUNK, ALIGNMENT);
    self->rounds = ww_divide_up(length, per_round);
    uint64_t share = ww_round_up(ww_divide_up(length, self->rounds * suppliers), ALIGNMENT);
    uint64_t position = 0;
    for (size_t tensor = 0; tensor < self->tensor_count; tensor++) {
        for (uint64_t at = 0; at < self->tensors[tensor].bytes; at += WW_PACK_CHUNK) {
            ww_piece chunk = {tensor, at, wanted_size(self, tensor, at), position / share,
                              position % share};
            WW_TRY(chunk.size > 0 ? add_chunk(self, chunk) : WW_OK);
            position += ww_round_up(chunk.size, ALIGNMENT);
        }
    }
    return WW_OK;
}
