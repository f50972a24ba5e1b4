/* Puts the chunks of a save's packed files in the order of their indexes. */
#include "model/packer.h"

#include "base/trace.h"

#include <stdlib.h>
#include <unistd.h>

#define STEP_BYTES (32 * WW_MIB)
#define STEP_CHUNKS 4096

typedef struct mover {
    ww_layout *layout;
    ww_shard_writer *writer;
    ww_context *context;
    const ww_io_options *io;
    ww_range ranges[STEP_CHUNKS];
    char buffer[STEP_BYTES];
} mover;

static bool is_in_order(const ww_layout *layout, const ww_layout_shard *shard) {
    const ww_packed_entry *entries = layout->entries + shard->first_chunk;
    for (uint64_t i = 1; i < shard->chunk_count; i++) {
        if (entries[i].offset < entries[i - 1].offset) {
            return false;
        }
    }
    return true;
}

static ww_status move_chunks(mover *self, size_t shard, ww_endpoint old) {
    const ww_layout_shard *about = &self->layout->shards.items[shard];
    ww_packed_entry *next = self->layout->entries + about->first_chunk;
    const ww_packed_entry *end = next + about->chunk_count;
    ww_io_options get = *self->io;
    ww_progress waiting = self->writer->progress;
    ww_progress_attach(&waiting, &get);
    for (uint64_t at = about->data_start; next < end;) {
        ww_extent step = {shard, at, 0, self->buffer, false};
        size_t count = 0;
        for (; next < end && count < STEP_CHUNKS && step.size + next->size <= STEP_BYTES; next++) {
            self->ranges[count++] =
                (ww_range){self->buffer + step.size, {old, next->offset}, next->size};
            next->offset = at + step.size;
            step.size += next->size;
        }
        WW_TRY(ww_get_ranges(self->context, self->ranges, count, &get));
        WW_TRY(ww_shard_writer_put_extents(self->writer, self->context, &step, 1, self->io));
        at += step.size;
    }
    return WW_OK;
}

/* The old file gives up its name first, so that nothing more is left if the save dies. */
static ww_status rewrite(mover *self, size_t shard) {
    const ww_site *site = self->writer->site;
    ww_file_name name = ww_shard_name(&site->hidden, shard);
    ww_site_path path = ww_site_join(site, name.text);
    ww_endpoint old = 0;
    WW_TRY(ww_shard_writer_close(self->writer, true));
    WW_TRY(ww_file_open(&old, self->context, path.text, WW_ACCESS_READ));
    int descriptor = -1;
    ww_status status = unlinkat(site->descriptor, name.text, 0) == 0
                           ? ww_site_create(&descriptor, site, name.text)
                           : ww_site_fail(site, name.text, "remove");
    if (status == WW_OK) {
        close(descriptor);
        status = move_chunks(self, shard, old);
    }
    ww_endpoint_close(self->context, old);
    return status;
}

static ww_status reorder_shard(ww_layout *layout, size_t shard, ww_shard_writer *writer,
                               ww_context *context, const ww_io_options *options) {
    WW_TRACE("warpway reorder chunks");
    mover *self = malloc(sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->layout = layout;
    self->writer = writer;
    self->context = context;
    self->io = options;
    ww_status status = rewrite(self, shard);
    free(self);
    return status;
}

ww_status ww_chunks_reorder(ww_layout *layout, ww_shard_writer *writer, ww_context *context,
                            const ww_io_options *options) {
    for (size_t shard = 0; shard < layout->shards.count; shard++) {
        if (!is_in_order(layout, &layout->shards.items[shard])) {
            WW_TRY(reorder_shard(layout, shard, writer, context, options));
        }
    }
    return WW_OK;
}
