/* Puts tensors' bytes into a save's files, keeping only so many of those open. */
#ifndef WW_MODEL_SHARD_WRITER_H
#define WW_MODEL_SHARD_WRITER_H

#include "model/progress.h"
#include "model/site.h"

#define WW_MOST_OPEN_SHARDS 128

/* Some of a tensor's bytes. */
typedef struct ww_piece {
    size_t tensor; /* in the layout */
    uint64_t offset;
    uint64_t size;
    const char *data;
    bool on_gpu;
    bool summed; /* into the tensor's checksum */
} ww_piece;

/* Bytes for a place in a file. */
typedef struct ww_extent {
    size_t shard;
    uint64_t offset;
    uint64_t size;
    const char *data;
    bool on_gpu;
} ww_extent;

typedef struct ww_open_shard {
    ww_context *context;
    size_t shard;
    ww_endpoint endpoint;
} ww_open_shard;

typedef struct ww_shard_writer {
    const ww_site *site;
    const ww_layout *layout;
    ww_progress progress;
    size_t open_count;
    ww_open_shard open[WW_MOST_OPEN_SHARDS];
} ww_shard_writer;

/* The extents are in the order of their shards. */
ww_status ww_shard_writer_put_extents(ww_shard_writer *writer, ww_context *context,
                                      const ww_extent *extents, size_t count,
                                      const ww_io_options *options);

/* Puts pieces, which are in the order of the layout, where a plain file has them. */
ww_status ww_shard_writer_put(ww_shard_writer *writer, ww_context *context, const ww_piece *pieces,
                              size_t count, const ww_io_options *options);

/* A failed write may be told only to a descriptor that was open at the time, so what is to be kept
 * is flushed first. */
ww_status ww_shard_writer_close(ww_shard_writer *writer, bool flush);

#endif
