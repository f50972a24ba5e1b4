/* Packing, unpacking and recasting, each done where its bytes are.
 *
 * A call's memory is all on the host or all on the context's GPU. It is ready to be read, and the
 * work has ended when the call returns. */
#ifndef WW_CODEC_CODEC_H
#define WW_CODEC_CODEC_H

#include "core/context.h"
#include "kernels/codec.h"

ww_status ww_pack_run(ww_context *context, bool on_gpu, ww_pack_task *tasks, size_t count);

/* A damaged chunk is no failure of the call; see each task's `fault`. */
ww_status ww_unpack_run(ww_context *context, bool on_gpu, ww_pack_task *tasks, size_t count);

ww_status ww_recast_run(ww_context *context, bool on_gpu, const ww_recast *recasts, size_t count);

/* WW_ERR_UNAVAILABLE if the kernels have not loaded. */
ww_status ww_codec_check_gpu(const ww_context *context);

/* Queues the work on WW_GPU_KERNELS and does not wait. The caller has entered the GPU. */
ww_status ww_recast_start(ww_gpu *gpu, const ww_recast *recasts, size_t count);

static inline uint64_t ww_row_size(const ww_recast *rectangle) {
    return rectangle->columns * WW_ELEMENT_BYTES(rectangle->from);
}

/* From its source's first byte to its last. It must not be empty. */
static inline uint64_t ww_source_extent(const ww_recast *rectangle) {
    return ((rectangle->rows - 1) * rectangle->source_pitch) + ww_row_size(rectangle);
}

/* Part of a rectangle. If it has scales, `row` and `column` are multiples of WW_SCALE_BLOCK. */
ww_recast ww_recast_part(ww_recast whole, uint64_t row, uint64_t rows, uint64_t column,
                         uint64_t columns);

ww_gpu_kernel ww_recast_kernel(const ww_recast *recast);

/* Adds a rectangle of fewer than 2^31 elements to a job that has room. */
void ww_recast_job_add(ww_recast_job *job, const ww_recast *recast);

/* One thread's work on host memory. */
void ww_pack_on_host(ww_pack_task *task);
void ww_unpack_on_host(ww_pack_task *task);
void ww_recast_on_host(const ww_recast *recast);

#endif
