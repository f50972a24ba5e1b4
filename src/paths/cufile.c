/* GPUDirect Storage. Bytes count as `cufile` only where a probe has shown DMA. */
#include "paths/lane.h"
#include "paths/paths.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define BLOCK 4096
/* With more pieces than this, a chunk is read whole and scattered on the GPU. */
#define FEW_PIECES 4

static uint64_t gpu_bit(const ww_gpu *gpu) {
    return UINT64_C(1) << (ww_gpu_about(gpu)->ordinal % 64);
}

static bool uses_dma(const ww_transfer *transfer, const ww_file *file) {
    return transfer->gpu && (file->cufile_dma & gpu_bit(transfer->gpu));
}

static ww_status prepare_locked(ww_transfer *transfer, ww_file *file, int descriptor) {
    if (!file->cufile) {
        WW_TRY(ww_cufile_open(&file->cufile, descriptor));
        file->cufile_owner = getpid();
    }
    ww_gpu *gpu = transfer->gpu;
    if (gpu && !(file->cufile_probed & gpu_bit(gpu))) {
        /* Large enough that no file system's threshold for small reads applies. */
        uint64_t size = ww_round_down(ww_min((uint64_t)file->opened.st_size, WW_MIB), BLOCK);
        ww_status proof = ww_cufile_prove_dma(file->cufile, gpu, ww_max(size, BLOCK));
        if (proof == WW_OK) {
            file->cufile_dma |= gpu_bit(gpu);
        } else {
            snprintf(file->cufile_verdict, sizeof file->cufile_verdict, "%.300s",
                     ww_error_message());
        }
        file->cufile_probed |= proof == WW_ERR_NO_MEMORY ? 0 : gpu_bit(gpu);
    }
    if (uses_dma(transfer, file)) {
        return WW_OK;
    }
    const char *verdict = gpu ? file->cufile_verdict : "the destination is host memory";
    if (transfer->via == WW_VIA_AUTO) {
        return ww_fail(WW_ERR_UNAVAILABLE, "%s", verdict);
    }
    ww_transfer_note(transfer, WW_PATH_CUFILE_COMPAT, true, "cufile was asked for by name");
    ww_transfer_note(transfer, WW_PATH_CUFILE, false, verdict);
    return WW_OK;
}

static ww_status prepare(ww_transfer *transfer, ww_file *file) {
    if (!transfer->context->gpu) {
        return ww_fail(WW_ERR_UNAVAILABLE, "cuFile needs a GPU, and the device is cpu");
    }
    /* cuFile keeps buffers in the CUDA context until the process ends. */
    ww_gpu_keep(transfer->context->gpu);
    int direct = ww_file_direct(file);
    pthread_mutex_lock(&file->lock);
    ww_status status = prepare_locked(transfer, file, direct >= 0 ? direct : file->descriptor);
    pthread_mutex_unlock(&file->lock);
    return status;
}

/* Asks for `size` bytes and insists on `needed`, since whole blocks may reach past the file's end.
 */
static ww_status read_range(ww_transfer *transfer, const ww_chunk *chunk, char *destination,
                            uint64_t offset, uint64_t size, uint64_t needed) {
    char *base = ww_buffer_cufile_base(transfer->context, destination, size);
    for (uint64_t got = 0; got < needed;) {
        ssize_t step =
            ww_cufile_read(ww_chunk_file(chunk)->cufile, base, (uint64_t)(destination - base) + got,
                           size - got, offset + got);
        int code = (int)-step;
        if (step > 0) {
            got += (uint64_t)step;
        } else if (code == 0 || code == EIO) {
            return ww_chunk_fail(chunk, offset + got, code, ww_cufile_describe(code));
        } else if (code != EINTR) {
            WW_TRY(ww_chunk_check_size(chunk));
            return ww_fail_native(WW_ERR_UNAVAILABLE, code, "cuFile refuses a read: %s (%d)",
                                  ww_cufile_describe(code), code);
        }
    }
    return WW_OK;
}

static ww_status carry(ww_transfer *transfer, ww_lane *lane, ww_lane *other, ww_chunk *chunk) {
    (void)other;
    ww_path path =
        uses_dma(transfer, ww_chunk_file(chunk)) ? WW_PATH_CUFILE : WW_PATH_CUFILE_COMPAT;
    if (chunk->count <= FEW_PIECES) {
        for (uint32_t i = 0; i < chunk->count; i++) {
            ww_segment piece = ww_chunk_piece(chunk, i);
            WW_TRY(read_range(transfer, chunk, piece.destination, piece.offset, piece.size,
                              piece.size));
        }
        ww_chunk_finish(transfer, chunk, path);
        return WW_OK;
    }
    WW_TRY(ww_lane_take_slot(transfer, lane));
    char *whole = lane->slot->host;
    if (transfer->gpu) {
        WW_TRY(ww_staging_add_device(&transfer->context->staging, lane->slot));
        whole = lane->slot->device;
    }
    uint64_t lead = chunk->offset % BLOCK;
    WW_TRY(read_range(transfer, chunk, whole, chunk->offset - lead,
                      ww_round_up(lead + chunk->size, BLOCK), lead + chunk->size));
    return ww_lane_send(transfer, lane, chunk, (ww_source){whole + lead, whole + lead, false},
                        path);
}

static ww_status run(ww_turn *turn) {
    return ww_lanes_run(turn, carry);
}

const ww_path_ops ww_path_cufile = {prepare, ww_path_slot_window, ww_path_all_workers, run};
