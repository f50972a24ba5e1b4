#include "model/shard_writer.h"

#include "base/numbers.h"
#include "base/trace.h"

#include <stdlib.h>
#include <sys/resource.h>

/* An endpoint may take three descriptors, and most of them are the application's. */
static size_t open_limit(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return ww_min(ww_max(limit.rlim_cur / 16, 1), WW_MOST_OPEN_SHARDS);
}

ww_status ww_shard_writer_close(ww_shard_writer *writer, bool flush) {
    ww_status status = WW_OK;
    for (size_t i = 0; i < writer->open_count; i++) {
        const ww_open_shard *entry = &writer->open[i];
        if (flush && status == WW_OK) {
            status = ww_endpoint_flush(entry->context, entry->endpoint);
        }
        ww_endpoint_close(entry->context, entry->endpoint);
    }
    writer->open_count = 0;
    return status;
}

/* Gives 0 if the shard is not open and no more may be. */
static ww_status find_endpoint(ww_endpoint *endpoint, ww_shard_writer *writer, ww_context *context,
                               size_t shard) {
    *endpoint = 0;
    for (size_t i = 0; i < writer->open_count; i++) {
        if (writer->open[i].shard == shard && writer->open[i].context == context) {
            *endpoint = writer->open[i].endpoint;
            return WW_OK;
        }
    }
    if (writer->open_count < open_limit()) {
        ww_file_name name = ww_shard_name(&writer->site->hidden, shard);
        ww_site_path path = ww_site_join(writer->site, name.text);
        WW_TRY(ww_file_open(endpoint, context, path.text, WW_ACCESS_WRITE));
        writer->open[writer->open_count++] = (ww_open_shard){context, shard, *endpoint};
    }
    return WW_OK;
}

/* Gives a range to each extent, up to the first whose shard cannot be opened yet. */
static ww_status address_extents(size_t *addressed, ww_range *ranges, ww_shard_writer *writer,
                                 ww_context *context, const ww_extent *extents, size_t count) {
    ww_endpoint endpoint = 0;
    size_t shard = SIZE_MAX;
    for (*addressed = 0; *addressed < count; ++*addressed) {
        const ww_extent *extent = &extents[*addressed];
        if (extent->shard != shard) {
            shard = extent->shard;
            WW_TRY(find_endpoint(&endpoint, writer, context, shard));
        }
        if (!endpoint) {
            break;
        }
        ranges[*addressed] =
            (ww_range){(void *)extent->data, {endpoint, extent->offset}, extent->size};
    }
    return WW_OK;
}

/* One put for the GPU's extents and one for the host's. `some` has room for all of the ranges. */
static ww_status put_by_kind(ww_range *some, ww_progress *progress, ww_context *context,
                             const ww_range *ranges, const ww_extent *extents, size_t count,
                             const ww_io_options *options) {
    for (int on_gpu = 1; on_gpu >= 0; on_gpu--) {
        size_t used = 0;
        uint64_t bytes = 0;
        for (size_t i = 0; i < count; i++) {
            if (extents[i].on_gpu == on_gpu) {
                some[used++] = ranges[i];
                bytes += ranges[i].size;
            }
        }
        if (used > 0) {
            WW_TRY(ww_put_ranges(context, some, used, options));
        }
        progress->before += progress->idle ? 0 : bytes;
    }
    return WW_OK;
}

static ww_status put_through(ww_range *ranges, ww_shard_writer *writer, ww_context *context,
                             const ww_extent *extents, size_t count, const ww_io_options *options) {
    for (size_t done = 0, step = 0; done < count; done += step) {
        WW_TRY(address_extents(&step, ranges, writer, context, extents + done, count - done));
        WW_TRY(put_by_kind(ranges + count, &writer->progress, context, ranges, extents + done, step,
                           options));
        if (done + step < count) {
            WW_TRY(ww_shard_writer_close(writer, true));
        }
    }
    return WW_OK;
}

ww_status ww_shard_writer_put_extents(ww_shard_writer *writer, ww_context *context,
                                      const ww_extent *extents, size_t count,
                                      const ww_io_options *options) {
    WW_TRACE("warpway write tensors");
    ww_io_options io = *options;
    ww_progress_attach(&writer->progress, &io);
    ww_range *ranges = calloc(count + 1, 2 * sizeof *ranges);
    ww_status status =
        ranges ? put_through(ranges, writer, context, extents, count, &io) : ww_fail_memory();
    free(ranges);
    return status;
}

ww_status ww_shard_writer_put(ww_shard_writer *writer, ww_context *context, const ww_piece *pieces,
                              size_t count, const ww_io_options *options) {
    ww_extent *extents = calloc(count + 1, sizeof *extents);
    if (!extents) {
        return ww_fail_memory();
    }
    for (size_t i = 0; i < count; i++) {
        const ww_piece *piece = &pieces[i];
        const ww_tensor *tensor = &writer->layout->tensors[piece->tensor];
        uint64_t start = writer->layout->shards.items[tensor->shard].data_start + tensor->offset;
        extents[i] = (ww_extent){tensor->shard, start + piece->offset, piece->size, piece->data,
                                 piece->on_gpu};
    }
    ww_status status = ww_shard_writer_put_extents(writer, context, extents, count, options);
    free(extents);
    return status;
}
