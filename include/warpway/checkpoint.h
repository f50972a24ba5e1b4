/* Saving tensors as safetensors, atomically and durably. */
#ifndef WARPWAY_CHECKPOINT_H
#define WARPWAY_CHECKPOINT_H

#include <warpway/model.h>

/* A contiguous tensor in host memory or on the context's GPU. */
typedef struct ww_save_tensor {
    ww_string name;
    ww_dtype dtype;
    uint32_t rank;
    const uint64_t *shape;
    const void *data;
} ww_save_tensor;

typedef struct ww_save_options {
    size_t size;
    /* If set, the path is a folder, which gets shards of at most this many tensor bytes and an
     * index. A larger tensor has a shard to itself. */
    uint64_t shard_size;
    const ww_metadata *metadata;
    size_t metadata_count;
    const ww_io_options *io;
} ww_save_options;

/* After a crash at any moment, `path` is the whole old checkpoint or the whole new one. */
WW_API ww_status ww_save(ww_context *context, const char *path, const ww_save_tensor *tensors,
                         size_t count, const ww_save_options *options);

typedef struct ww_saving ww_saving;

/* Returns once the tensors may be changed or freed, and writes in the background. */
WW_API ww_status ww_save_start(ww_saving **saving, ww_context *context, const char *path,
                               const ww_save_tensor *tensors, size_t count,
                               const ww_save_options *options);

/* The outcome of the save, or WW_PENDING after `seconds`, which may be 0 or WW_FOREVER. */
WW_API ww_status ww_saving_wait(ww_saving *saving, double seconds);

/* Lets the save finish first. Call it before destroying the context. */
WW_API void ww_saving_destroy(ww_saving *saving);

#endif
