/* The geometry of rectangles. */
#include "codec/codec.h"

#include <warpway/transform.h>

ww_recast ww_recast_part(ww_recast whole, uint64_t row, uint64_t rows, uint64_t column,
                         uint64_t columns) {
    whole.source += (row * whole.source_pitch) + (column * WW_ELEMENT_BYTES(whole.from));
    whole.destination += (row * whole.destination_pitch) + (column * WW_ELEMENT_BYTES(whole.to));
    if (whole.to == WW_ELEMENT_FP8_BLOCKS) {
        whole.scales +=
            (row / WW_SCALE_BLOCK * whole.scales_pitch) + (column / WW_SCALE_BLOCK * sizeof(float));
    }
    whole.rows = rows;
    whole.columns = columns;
    return whole;
}

void ww_recast_job_add(ww_recast_job *job, const ww_recast *recast) {
    uint64_t widest = ww_max(WW_ELEMENT_BYTES(recast->from), WW_ELEMENT_BYTES(recast->to));
    uint64_t blocks = recast->to == WW_ELEMENT_FP8_BLOCKS
                          ? ww_divide_up(recast->rows, WW_SCALE_BLOCK) *
                                ww_divide_up(recast->columns, WW_SCALE_BLOCK)
                          : ww_divide_up(recast->rows * ww_divide_up(recast->columns * widest, 16),
                                         WW_CAST_STEPS_PER_BLOCK);
    job->recasts[job->count] = *recast;
    job->ends[job->count] = (job->count > 0 ? job->ends[job->count - 1] : 0) + (uint32_t)blocks;
    job->count++;
}

ww_gpu_kernel ww_recast_kernel(const ww_recast *recast) {
    return recast->to != WW_ELEMENT_FP8_BLOCKS ? WW_KERNEL_CAST
           : recast->from == WW_ELEMENT_F32    ? WW_KERNEL_QUANTISE_FLOATS
                                               : WW_KERNEL_QUANTISE_HALVES;
}
