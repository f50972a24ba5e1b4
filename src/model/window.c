/* Takes one window from its files to its destinations. */
#include "model/window.h"

#include "base/trace.h"
#include "codec/codec.h"
#include "core/checksum.h"
#include "core/transfer.h"
#include "formats/packed.h"
#include "model/model.h"

#include <inttypes.h>
#include <stdlib.h>

#define ENTRIES_PER_READ 2048

/* Which chunk a task is, for its error. */
typedef struct origin {
    const ww_tensor *tensor;
    uint64_t chunk;
} origin;

/* Where in its tensor a span to be summed is. */
typedef struct summand {
    ww_passing_sum *sum;
    uint64_t bytes_after;
} summand;

typedef struct window {
    ww_passage *passage;
    char *next; /* free byte of scratch */
    ww_segment_list segments;
    WW_ARRAY(ww_pack_task) tasks;
    WW_ARRAY(origin) origins;
    WW_ARRAY(ww_recast) recasts;
    WW_ARRAY(ww_span) spans;
    WW_ARRAY(summand) summands;

    const ww_model_file *indexed; /* whose entries these are */
    uint64_t entries_offset;
    uint64_t entries_size;
    ww_packed_entry entries[ENTRIES_PER_READ];
} window;

static const ww_model_file *file_of(const window *self, const ww_tensor *tensor) {
    return &self->passage->model->files.items[tensor->shard];
}

static ww_status fail_chunk(const window *self, origin at, const char *cause) {
    return ww_fail(WW_ERR_CHECKSUM,
                   "%.500s: tensor " WW_QUOTED " is damaged: the chunk at its byte %" PRIu64
                   " %s; copy or download the file again",
                   file_of(self, at.tensor)->about.path, at.tensor->name.text,
                   at.chunk * WW_PACK_CHUNK, cause);
}

/* DMA likes both of its ends aligned, and reads end on round offsets of the file. */
static void align_like(window *self, uint64_t offset) {
    offset = offset % WW_PACK_GROUP == 0 ? offset : 0;
    self->next += (offset - (uintptr_t)self->next) % WW_PART_ALIGNMENT;
}

static ww_status add_read(window *self, const ww_tensor *tensor, uint64_t offset, uint64_t size,
                          char *memory) {
    ww_segment *last =
        self->segments.count > 0 ? &self->segments.items[self->segments.count - 1] : NULL;
    if (last && last->tensor == tensor->name.text && last->offset + last->size == offset &&
        last->memory + last->size == memory) {
        last->size += size;
        return WW_OK;
    }
    ww_segment segment = {file_of(self, tensor)->file, offset, size, memory,
                          tensor->name.text,           NULL};
    return WW_APPEND(self->segments, segment);
}

static ww_status add_sums(window *self, const ww_sheet *part, const ww_tensor *tensor,
                          uint64_t pitch) {
    const ww_recast *recast = &part->recast;
    uint64_t row = ww_sheet_row_bytes(part);
    uint64_t step = row == recast->source_pitch ? recast->rows : 1;
    for (uint64_t i = 0; i < recast->rows; i += step) {
        uint64_t end = recast->source + (i * recast->source_pitch) + (step * row);
        WW_TRY(WW_APPEND(self->spans, ((ww_span){self->next + (i * pitch), step * row})));
        WW_TRY(WW_APPEND(self->summands,
                         ((summand){&self->passage->sums[part->target], tensor->bytes - end})));
    }
    return WW_OK;
}

static ww_status add_plain(window *self, const ww_sheet *part, const ww_tensor *tensor,
                           ww_footprint print) {
    ww_recast recast = part->recast;
    uint64_t offset = tensor->offset + recast.source;
    align_like(self, offset);
    bool with_gaps = print.pitch == recast.source_pitch;
    for (uint64_t i = 0; i < (with_gaps ? 1 : recast.rows); i++) {
        WW_TRY(add_read(self, tensor, offset + (i * recast.source_pitch),
                        with_gaps ? print.size : ww_sheet_row_bytes(part),
                        self->next + (i * print.pitch)));
    }
    if (self->passage->sums[part->target].wanted) {
        WW_TRY(add_sums(self, part, tensor, print.pitch));
    }
    recast.source = (uintptr_t)self->next;
    recast.source_pitch = print.pitch;
    self->next += print.size;
    return WW_APPEND(self->recasts, recast);
}

/* Its `check` is then the chunk's CRC. */
static ww_status read_entry(ww_packed_entry *entry, window *self, origin at) {
    const ww_model_file *file = file_of(self, at.tensor);
    uint64_t offset = at.tensor->offset + (at.chunk * sizeof *entry);
    if (file != self->indexed || offset < self->entries_offset ||
        offset + sizeof *entry > self->entries_offset + self->entries_size) {
        self->indexed = file;
        self->entries_offset = offset;
        int error = ww_file_read(&self->entries_size, file->file, self->entries,
                                 sizeof self->entries, offset);
        if (error) {
            return ww_fail_system(error, file->about.path, "read the index");
        }
        if (self->entries_size < sizeof *entry) {
            return ww_fail(WW_ERR_TRUNCATED, "%s: shrank after it was opened", file->about.path);
        }
    }
    *entry = self->entries[(offset - self->entries_offset) / sizeof *entry];
    entry->check ^= (uint32_t)((offset - file->header_size) / sizeof *entry);
    return WW_OK;
}

static ww_status add_chunk(window *self, origin at, uint64_t plain, bool first) {
    ww_packed_entry entry = {0};
    WW_TRY(read_entry(&entry, self, at));
    uint64_t size = ww_min(at.tensor->bytes - (at.chunk * WW_PACK_CHUNK), WW_PACK_CHUNK);
    uint64_t file_size = file_of(self, at.tensor)->about.bytes;
    if (entry.size == 0 || entry.size > ww_round_up(size, WW_PACK_GROUP) ||
        (entry.size | entry.offset) % WW_PACK_GROUP != 0 || entry.offset > file_size ||
        entry.size > file_size - entry.offset) {
        return fail_chunk(self, at, "has an impossible place or size in the index");
    }
    if (first) {
        align_like(self, entry.offset);
    }
    ww_pack_task task = {.plain = plain,
                         .stored = (uintptr_t)self->next,
                         .plain_size = (uint32_t)size,
                         .stored_size = entry.size,
                         .crc = entry.check,
                         .width = ww_packed_width(at.tensor->dtype)};
    WW_TRY(add_read(self, at.tensor, entry.offset, entry.size, self->next));
    self->next += entry.size;
    WW_TRY(WW_APPEND(self->origins, at));
    return WW_APPEND(self->tasks, task);
}

static ww_status add_packed(window *self, const ww_sheet *part, const ww_tensor *tensor,
                            ww_footprint print) {
    const ww_recast *recast = &part->recast;
    uint64_t plain = recast->destination;
    if (!print.in_place) {
        align_like(self, 0);
        plain = (uintptr_t)self->next;
        self->next += print.size;
        ww_recast unpacked = *recast;
        unpacked.source = plain + print.lead;
        unpacked.source_pitch = print.pitch;
        WW_TRY(WW_APPEND(self->recasts, unpacked));
    }
    uint64_t first = recast->source / WW_PACK_CHUNK;
    uint64_t chunk = first;
    for (uint64_t i = 0; i < recast->rows; i++) {
        uint64_t begin = recast->source + (i * recast->source_pitch);
        uint64_t skipped = i * (recast->source_pitch - print.pitch);
        for (chunk = ww_max(chunk, begin / WW_PACK_CHUNK);
             chunk * WW_PACK_CHUNK < begin + ww_sheet_row_bytes(part); chunk++) {
            WW_TRY(add_chunk(self, (origin){tensor, chunk},
                             plain + ((chunk - first) * WW_PACK_CHUNK) - skipped, chunk == first));
        }
    }
    return WW_OK;
}

/* A CRC is linear, so each span adds its own part to its tensor's, in any order. */
static ww_status sum_spans(const window *self) {
    ww_context *context = self->passage->context;
    uint32_t *crcs = calloc(self->spans.count, sizeof *crcs);
    if (!crcs) {
        return ww_fail_memory();
    }
    void *stream = context->gpu ? ww_gpu_queue_stream(context->gpu, WW_GPU_KERNELS) : NULL;
    ww_status status =
        ww_checksum_spans(crcs, context, self->spans.items, self->spans.count, stream);
    for (size_t i = 0; i < self->summands.count && status == WW_OK; i++) {
        const summand *span = &self->summands.items[i];
        span->sum->crc ^= ww_checksum_join(crcs[i], 0, span->bytes_after);
    }
    free(crcs);
    return status;
}

static ww_status load(window *self, const ww_sheet *parts, size_t count, const ww_io_options *io) {
    ww_passage *passage = self->passage;
    for (const ww_sheet *part = parts; part < parts + count; part++) {
        const ww_tensor *tensor = &passage->model->tensors.items[part->tensor];
        bool packed = file_of(self, tensor)->about.format == WW_FORMAT_PACKED;
        WW_TRY((packed ? add_packed : add_plain)(self, part, tensor,
                                                 ww_footprint_of(passage->model, part)));
    }
    WW_TRY(ww_order_run(passage->context, &(ww_order){.segments = self->segments.items,
                                                      .count = self->segments.count,
                                                      .options = io,
                                                      .admitted = true,
                                                      .on_gpu = passage->on_gpu,
                                                      .canceled = &passage->stopped,
                                                      .series = passage}));
    WW_TRY(ww_unpack_run(passage->context, passage->on_gpu, self->tasks.items, self->tasks.count));
    for (size_t i = 0; i < self->tasks.count; i++) {
        if (self->tasks.items[i].fault != WW_PACK_SOUND) {
            return fail_chunk(self, self->origins.items[i],
                              self->tasks.items[i].fault == WW_PACK_BAD_CRC
                                  ? "does not match its checksum"
                                  : "is malformed");
        }
    }
    WW_TRY(
        ww_recast_run(passage->context, passage->on_gpu, self->recasts.items, self->recasts.count));
    return self->spans.count > 0 ? sum_spans(self) : WW_OK;
}

ww_status ww_window_load(ww_passage *passage, const ww_sheet *parts, size_t count, char *scratch,
                         const ww_io_options *io) {
    WW_TRACE("warpway window");
    window *self = calloc(1, sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->passage = passage;
    self->next = scratch;
    ww_status status = load(self, parts, count, io);
    free(self->segments.items);
    free(self->tasks.items);
    free(self->origins.items);
    free(self->recasts.items);
    free(self->spans.items);
    free(self->summands.items);
    free(self);
    return status;
}
