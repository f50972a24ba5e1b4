/* Cuts sheets into the parts of windows. It touches no file. */
#include "model/window.h"

#include "codec/codec.h"
#include "model/model.h"

#include <stdlib.h>

static uint64_t last_chunk_of(const ww_sheet *part) {
    return (part->recast.source + ww_source_extent(&part->recast) - 1) / WW_PACK_CHUNK;
}

static ww_footprint footprint_alone(const ww_model *model, const ww_sheet *part) {
    const ww_tensor *tensor = &model->tensors.items[part->tensor];
    const ww_recast *recast = &part->recast;
    uint64_t row = ww_row_size(recast);
    uint64_t gap = recast->rows > 1 ? recast->source_pitch - row : 0;
    ww_footprint print = {.pitch = recast->source_pitch};
    if (ww_model_shard(model, tensor->shard)->format != WW_FORMAT_PACKED) {
        print.pitch = gap > WW_LARGEST_GAP ? ww_round_up(row, WW_PACK_GROUP) : print.pitch;
        print.size = ((recast->rows - 1) * print.pitch) + row;
        print.room = print.size + WW_PART_ALIGNMENT;
        return print;
    }
    /* Wherever such a gap starts, it holds all but one of the chunks that it has room for. */
    print.pitch -= gap >= WW_PACK_CHUNK ? ww_round_down(gap - WW_PACK_CHUNK, WW_PACK_CHUNK) : 0;
    print.lead = recast->source % WW_PACK_CHUNK;
    uint64_t reach = print.lead + ((recast->rows - 1) * print.pitch) + row;
    uint64_t size =
        ww_min(ww_round_up(reach, WW_PACK_CHUNK), tensor->bytes - (recast->source - print.lead));
    print.in_place = recast->to == WW_ELEMENT_BYTE && recast->rows == 1 && size == row &&
                     recast->destination % WW_PACK_GROUP == 0;
    print.size = ww_round_up(size, WW_PACK_GROUP);
    print.unpacked = print.in_place ? 0 : ww_round_up(size, WW_PART_ALIGNMENT);
    print.room = print.size + WW_PART_ALIGNMENT;
    return print;
}

/* Otherwise each of a chunk's small matrices or ranges would read and unpack all of it. */
ww_footprint ww_footprint_of(const ww_passage *passage, const ww_sheet *part,
                             const ww_sheet *before) {
    const ww_model *model = passage->model;
    ww_footprint print = footprint_alone(model, part);
    print.follows_on = print.unpacked > 0 && before && before->tensor == part->tensor &&
                       last_chunk_of(before) == part->recast.source / WW_PACK_CHUNK &&
                       !footprint_alone(model, before).in_place;
    if (print.follows_on) {
        print.unpacked -= ww_min(print.unpacked, WW_PACK_CHUNK);
        print.room = print.unpacked > 0 ? print.room - WW_PACK_CHUNK : 0;
    }
    print.room += passage->on_gpu ? 0 : print.unpacked;
    return print;
}

typedef struct cutter {
    const ww_passage *passage;
    const ww_sheet *sheet;
    const ww_sheet *before; /* NULL while the window is empty */
    uint64_t row_room;
    uint64_t row; /* at which the next part starts */
    uint64_t column;
} cutter;

static bool is_quantised(const cutter *self) {
    return self->sheet->recast.to == WW_ELEMENT_FP8_BLOCKS;
}

/* So many steps of whole rows, or along one band of rows. A step along a row ends with a
 * chunk. One along a band is as long as a chunk, since it reads some of each row. */
static ww_sheet part_of(const cutter *self, bool along, uint64_t steps) {
    ww_sheet part = *self->sheet;
    const ww_recast *whole = &self->sheet->recast;
    uint64_t band = is_quantised(self) ? WW_SCALE_BLOCK : 1;
    uint64_t columns = whole->columns - self->column;
    if (along && is_quantised(self)) {
        columns = ww_min(columns, steps * WW_PACK_CHUNK / WW_ELEMENT_BYTES(whole->from));
    } else if (along) {
        uint64_t start = ww_recast_part(*whole, self->row, 1, self->column, 1).source;
        columns = ww_min(columns, ((steps * WW_PACK_CHUNK) - (start % WW_PACK_CHUNK)) /
                                      WW_ELEMENT_BYTES(whole->from));
    }
    uint64_t rows = ww_min(whole->rows - self->row, along ? band : steps * band);
    part.recast = ww_recast_part(*whole, self->row, rows, self->column, columns);
    return part;
}

static bool fits(const cutter *self, bool along, uint64_t steps, uint64_t room) {
    ww_sheet part = part_of(self, along, steps);
    return ww_footprint_of(self->passage, &part, self->before).room <= room;
}

static uint64_t most_steps(const cutter *self, bool along, uint64_t room) {
    const ww_recast *whole = &self->sheet->recast;
    uint64_t too_many = ww_min(along ? whole->columns : whole->rows, room + WW_PACK_CHUNK);
    if (fits(self, along, too_many, room)) {
        return too_many;
    }
    uint64_t enough = 0;
    while (too_many - enough > 1) {
        uint64_t middle = enough + ((too_many - enough) / 2);
        *(fits(self, along, middle, room) ? &enough : &too_many) = middle;
    }
    return enough;
}

/* False if the part had better start the next window. */
static bool cut(ww_sheet *part, cutter *self, uint64_t room) {
    const ww_recast *whole = &self->sheet->recast;
    bool window_is_empty = !self->before;
    uint64_t steps = self->column == 0 ? most_steps(self, false, room) : 0;
    if (steps == 0 && window_is_empty && self->column == 0 && whole->rows > 1) {
        steps = fits(self, false, 1, self->row_room);
    }
    bool along = steps == 0;
    if (along && (window_is_empty || whole->rows == 1)) {
        room = is_quantised(self) && whole->rows > 1 ? self->row_room : room;
        steps = ww_max(most_steps(self, true, room), window_is_empty);
    }
    if (steps == 0) {
        return false;
    }
    *part = part_of(self, along, steps);
    self->column = (self->column + part->recast.columns) % whole->columns;
    self->row += self->column == 0 ? part->recast.rows : 0;
    return true;
}

static int by_position(const void *left, const void *right) {
    const ww_sheet *a = left;
    const ww_sheet *b = right;
    return a->tensor == b->tensor ? ww_compare(a->recast.source, b->recast.source)
                                  : ww_compare(a->tensor, b->tensor);
}

ww_status ww_windows_plan(ww_passage *passage, ww_sheet_list *sheets, uint64_t room,
                          uint64_t row_room) {
    qsort(sheets->items, sheets->count, sizeof *sheets->items, by_position);
    WW_TRY(WW_APPEND(passage->windows, (ww_window){0}));
    for (size_t i = 0; i < sheets->count; i++) {
        cutter self = {.passage = passage, .sheet = &sheets->items[i], .row_room = row_room};
        while (self.row < self.sheet->recast.rows) {
            ww_window *window = &passage->windows.items[passage->windows.count - 1];
            self.before =
                window->parts.count > 0 ? &passage->parts.items[passage->parts.count - 1] : NULL;
            ww_sheet part;
            if (!cut(&part, &self, room - ww_min(room, window->room))) {
                WW_TRY(
                    WW_APPEND(passage->windows, (ww_window){.parts.first = passage->parts.count}));
                continue;
            }
            ww_footprint print = ww_footprint_of(passage, &part, self.before);
            WW_TRY(WW_APPEND(passage->parts, part));
            window->parts.count++;
            window->unpacked += print.unpacked;
            window->room += print.room;
            passage->total_room += print.room;
            passage->most_room = ww_max(passage->most_room, window->room);
            passage->shared_room =
                passage->on_gpu ? ww_max(passage->shared_room, window->unpacked) : 0;
            passage->most_tasks +=
                print.in_place || print.unpacked > 0 ? ww_divide_up(print.size, WW_PACK_CHUNK) : 0;
        }
    }
    return WW_OK;
}
