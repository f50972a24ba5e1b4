/* Lists what each window reads, where that lies in the ring, and what is then done with it. */
#include "model/window.h"

#include "base/trace.h"
#include "formats/packed.h"
#include "model/model.h"

#include <stdlib.h>

#define ENTRIES_PER_READ 4096

typedef struct lister {
    ww_passage *passage;
    ww_window *window;
    char *next;          /* free byte of the ring, for stored bytes */
    char *next_unpacked; /* likewise */

    const ww_model_file *indexed; /* whose entries these are */
    uint64_t entries_offset;
    uint64_t entries_size;
    ww_packed_entry entries[ENTRIES_PER_READ];
} lister;

static const ww_model_file *file_of(const lister *self, const ww_tensor *tensor) {
    return &self->passage->model->files.items[tensor->shard];
}

ww_status ww_fail_chunk(const ww_model *model, size_t tensor, const char *cause) {
    const ww_tensor *about = &model->tensors.items[tensor];
    return ww_fail(WW_ERR_CHECKSUM,
                   "%.500s: tensor " WW_QUOTED
                   " is damaged: a chunk %s; copy or download the file again",
                   model->files.items[about->shard].about.path, about->name.text, cause);
}

/* DMA likes both of its ends aligned, and reads end on round offsets of the file. */
static void align_like(lister *self, uint64_t offset) {
    offset = offset % WW_PACK_GROUP == 0 ? offset : 0;
    self->next += (offset - (uintptr_t)self->next) % WW_PART_ALIGNMENT;
}

static ww_status add_read(lister *self, const ww_tensor *tensor, uint64_t offset, uint64_t size,
                          char *memory) {
    ww_segment_list *segments = &self->passage->segments;
    ww_segment *last = self->window->stored > 0 ? &segments->items[segments->count - 1] : NULL;
    self->window->stored += size;
    if (last && last->tensor == tensor->name.text && last->offset + last->size == offset &&
        last->memory + last->size == memory) {
        last->size += size;
        return WW_OK;
    }
    ww_segment segment = {file_of(self, tensor)->file, offset, size, memory, tensor->name.text,
                          &self->window->arrived};
    return WW_APPEND(*segments, segment);
}

static ww_status add_sums(lister *self, const ww_sheet *part, const ww_tensor *tensor,
                          const char *start, uint64_t pitch) {
    ww_passage *passage = self->passage;
    if (!passage->sums[part->target].wanted) {
        return WW_OK;
    }
    const ww_recast *recast = &part->recast;
    uint64_t row = ww_row_size(&part->recast);
    uint64_t step = row == recast->source_pitch ? recast->rows : 1;
    for (uint64_t i = 0; i < recast->rows; i += step) {
        uint64_t end = recast->source + (i * recast->source_pitch) + (step * row);
        ww_summand summand = {&passage->sums[part->target], step * row, tensor->bytes - end};
        WW_TRY(ww_checksum_cut(&passage->tiles, (ww_span){start + (i * pitch), step * row}));
        WW_TRY(WW_APPEND(passage->summands, summand));
    }
    return WW_OK;
}

static ww_status add_plain(lister *self, const ww_sheet *part, const ww_tensor *tensor,
                           ww_footprint print) {
    ww_recast recast = part->recast;
    uint64_t offset = tensor->offset + recast.source;
    align_like(self, offset);
    bool with_gaps = print.pitch == recast.source_pitch;
    for (uint64_t i = 0; i < (with_gaps ? 1 : recast.rows); i++) {
        WW_TRY(add_read(self, tensor, offset + (i * recast.source_pitch),
                        with_gaps ? print.size : ww_row_size(&part->recast),
                        self->next + (i * print.pitch)));
    }
    WW_TRY(add_sums(self, part, tensor, self->next, print.pitch));
    recast.source = (uintptr_t)self->next;
    recast.source_pitch = print.pitch;
    self->next += print.size;
    return WW_APPEND(self->passage->recasts, recast);
}

/* Gives the entries from that of `chunk` on, as many as are at hand. */
static ww_status read_entries(const ww_packed_entry **entries, uint64_t *count, lister *self,
                              const ww_tensor *tensor, uint64_t chunk) {
    const ww_model_file *file = file_of(self, tensor);
    uint64_t offset = tensor->offset + (chunk * sizeof **entries);
    if (file != self->indexed || offset < self->entries_offset ||
        offset + sizeof **entries > self->entries_offset + self->entries_size) {
        self->indexed = file;
        self->entries_offset = offset;
        /* The rest of this tensor's, or a page of small tensors'. */
        uint64_t rest = (ww_packed_chunk_count(tensor->bytes) - chunk) * sizeof **entries;
        int error = ww_file_read(&self->entries_size, file->file, self->entries,
                                 ww_min(sizeof self->entries, ww_max(rest, 4 * WW_KIB)), offset);
        if (error) {
            return ww_fail_system(error, file->about.path, "read the index");
        }
        if (self->entries_size < sizeof **entries) {
            return ww_fail(WW_ERR_TRUNCATED, "%s: shrank after it was opened", file->about.path);
        }
    }
    *entries = self->entries + ((offset - self->entries_offset) / sizeof **entries);
    *count = (self->entries_offset + self->entries_size - offset) / sizeof **entries;
    return WW_OK;
}

/* Adds the chunk, and those before `end` that follow it in the file, as one read. No byte moves
 * until all chunks have been through this loop. */
static ww_status add_chunks(uint64_t *chunk, lister *self, const ww_tensor *tensor, uint64_t end,
                            uint64_t plain, bool starts_part) {
    const ww_packed_entry *entries = self->entries;
    uint64_t count = 0;
    WW_TRY(read_entries(&entries, &count, self, tensor, *chunk));
    if (starts_part) {
        align_like(self, entries->offset);
    }
    const ww_model *model = self->passage->model;
    const ww_model_file *file = file_of(self, tensor);
    uint64_t number = ((tensor->offset - file->header_size) / sizeof *entries) + *chunk;
    uint64_t left = tensor->bytes - (*chunk * WW_PACK_CHUNK);
    uint16_t width = ww_packed_width(tensor->dtype);
    ww_pack_task *tasks = self->passage->tasks.items + self->passage->tasks.count;
    uint64_t stored = 0;
    uint64_t i = 0;
    for (count = ww_min(count, end - *chunk);
         i < count && entries[i].offset == entries->offset + stored; i++) {
        ww_packed_entry entry = entries[i];
        uint64_t size = ww_min(left - (i * WW_PACK_CHUNK), WW_PACK_CHUNK);
        if (entry.size == 0 || entry.size > ww_round_up(size, WW_PACK_GROUP) ||
            (entry.size | entry.offset) % WW_PACK_GROUP != 0 || entry.offset > file->about.bytes ||
            entry.size > file->about.bytes - entry.offset) {
            return ww_fail_chunk(model, (size_t)(tensor - model->tensors.items),
                                 "has an impossible place or size in the index");
        }
        tasks[i] = (ww_pack_task){.plain = plain + (i * WW_PACK_CHUNK),
                                  .stored = (uintptr_t)self->next + stored,
                                  .plain_size = (uint32_t)size,
                                  .stored_size = entry.size,
                                  .crc = entry.check ^ (uint32_t)(number + i),
                                  .width = width};
        stored += entry.size;
    }
    *chunk += i;
    self->passage->tasks.count += i;
    self->next += stored;
    return add_read(self, tensor, entries->offset, stored, self->next - stored);
}

static ww_status add_packed(lister *self, const ww_sheet *part, const ww_tensor *tensor,
                            ww_footprint print) {
    const ww_recast *recast = &part->recast;
    uint64_t plain = recast->destination;
    if (!print.in_place) {
        const ww_passage *passage = self->passage;
        plain = print.follows_on ? passage->tasks.items[passage->tasks.count - 1].plain
                                 : (uintptr_t)self->next_unpacked;
        self->next_unpacked += print.unpacked;
        ww_recast unpacked = *recast;
        unpacked.source = plain + print.lead;
        unpacked.source_pitch = print.pitch;
        WW_TRY(WW_APPEND(self->passage->recasts, unpacked));
    }
    uint64_t first = recast->source / WW_PACK_CHUNK;
    uint64_t chunk = first + print.follows_on;
    for (uint64_t i = 0; i < recast->rows; i++) {
        uint64_t begin = recast->source + (i * recast->source_pitch);
        uint64_t skipped = i * (recast->source_pitch - print.pitch);
        uint64_t end = ww_divide_up(begin + ww_row_size(&part->recast), WW_PACK_CHUNK);
        for (chunk = ww_max(chunk, begin / WW_PACK_CHUNK); chunk < end;) {
            WW_TRY(add_chunks(&chunk, self, tensor, end,
                              plain + ((chunk - first) * WW_PACK_CHUNK) - skipped, chunk == first));
        }
    }
    return add_sums(self, part, tensor, (char *)plain + print.lead, print.pitch);
}

static ww_status add_window(lister *self) {
    ww_passage *passage = self->passage;
    ww_window *window = self->window;
    window->tasks.first = passage->tasks.count;
    window->recasts.first = passage->recasts.count;
    window->summands.first = passage->summands.count;
    window->tiles.first = passage->tiles.count;
    for (size_t i = 0; i < window->parts.count; i++) {
        const ww_sheet *part = &passage->parts.items[window->parts.first + i];
        const ww_tensor *tensor = &passage->model->tensors.items[part->tensor];
        bool packed = file_of(self, tensor)->about.format == WW_FORMAT_PACKED;
        WW_TRY((packed ? add_packed : add_plain)(
            self, part, tensor, ww_footprint_of(passage, part, i > 0 ? part - 1 : NULL)));
        WW_TRY(WW_APPEND(passage->task_ends, passage->tasks.count));
    }
    window->tasks.count = passage->tasks.count - window->tasks.first;
    window->recasts.count = passage->recasts.count - window->recasts.first;
    window->summands.count = passage->summands.count - window->summands.first;
    window->tiles.count = passage->tiles.count - window->tiles.first;
    return WW_OK;
}

ww_status ww_windows_lay_out(ww_passage *passage, char *ring, uint64_t ring_size) {
    WW_TRACE("warpway lay out windows");
    lister *self = calloc(1, sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->passage = passage;
    /* On huge pages, since nothing is read until these megabytes have been written. */
    ww_status status = ww_host_alloc((void **)&passage->tasks.items,
                                     (passage->most_tasks + 1) * sizeof(ww_pack_task));
    for (uint64_t i = 0, at = 0; i < passage->windows.count && status == WW_OK; i++) {
        ww_window *window = self->window = &passage->windows.items[i];
        window->begin =
            (at % ring_size) + window->room > ring_size ? ww_round_up(at, ring_size) : at;
        char *start = ring + (window->begin % ring_size);
        self->next_unpacked = passage->on_gpu ? ring + ring_size : start;
        self->next = passage->on_gpu ? start : start + window->unpacked;
        status = add_window(self);
        window->end = window->begin + (uint64_t)(self->next - start);
        at = ww_round_up(window->end, WW_PART_ALIGNMENT);
    }
    free(self);
    return status;
}
