/* Checks a transfer's segments and puts them in order. */
#include "core/transfer.h"

#include "base/trace.h"

#include <inttypes.h>
#include <stdlib.h>

static int by_position(const void *left, const void *right) {
    const ww_segment *a = left;
    const ww_segment *b = right;
    return a->file == b->file ? ww_compare(a->offset, b->offset)
                              : ww_compare(a->file->serial, b->file->serial);
}

/* Without a gate there is one stretch. */
static void sort_stretches(const ww_transfer *transfer, ww_segment *segments, size_t count) {
    for (size_t first = 0, next = 0; first < count; first = next) {
        while (next < count && !ww_gate_parts(transfer, &segments[first], &segments[next])) {
            next++;
        }
        qsort(segments + first, next - first, sizeof *segments, by_position);
    }
}

static ww_status locate(bool *on_gpu, ww_gpu_allocation *known, ww_context *context,
                        const ww_segment *segment, bool first) {
    if (!segment->memory) {
        return ww_fail(WW_ERR_INVALID, "the destination is NULL");
    }
    bool others_on_gpu = *on_gpu;
    WW_TRY(ww_memory_locate(on_gpu, known, context, segment->memory, segment->size));
    if (!first && *on_gpu != others_on_gpu) {
        return ww_fail(WW_ERR_INVALID, "some ranges are in host memory and some on the GPU; make "
                                       "a call for each kind");
    }
    return WW_OK;
}

static ww_status check_apart(const ww_segment *segments, size_t count) {
    for (const ww_segment *next = segments + 1; next < segments + count; next++) {
        if (next->file == next[-1].file && next->offset < next[-1].offset + next[-1].size) {
            return ww_fail(WW_ERR_INVALID, "%s: two puts of one call both write byte %" PRIu64,
                           next->file->path, next->offset);
        }
    }
    return WW_OK;
}

ww_status ww_admit(ww_transfer *transfer, ww_segment *segments, size_t *count) {
    WW_TRACE("warpway admit");
    const ww_order *order = transfer->order;
    ww_gpu_allocation known = {0};
    bool on_gpu = order->on_gpu;
    size_t kept = 0;
    bool sorted = true;
    for (size_t i = 0; i < *count; i++) {
        const ww_segment *segment = &segments[i];
        if (segment->size == 0) {
            continue;
        }
        ww_status status = order->admitted
                               ? WW_OK
                               : locate(&on_gpu, &known, transfer->context, segment, kept == 0);
        if (status != WW_OK && segment->tensor) {
            return ww_fail_native(status, ww_error_native(), "tensor " WW_QUOTED ": %s",
                                  segment->tensor, ww_error_message());
        }
        WW_TRY(status);
        transfer->total += segment->size;
        sorted &= kept == 0 || by_position(&segments[kept - 1], segment) <= 0;
        segments[kept++] = *segment;
    }
    *count = kept;
    transfer->gpu = on_gpu ? transfer->context->gpu : NULL;
    transfer->strict = on_gpu && !order->lenient && transfer->context->settings.strict;
    transfer->effort = transfer->total + (kept * WW_CALL_EFFORT);
    if (!sorted) {
        sort_stretches(transfer, segments, kept);
    }
    return transfer->put && kept > 1 ? check_apart(segments, kept) : WW_OK;
}
