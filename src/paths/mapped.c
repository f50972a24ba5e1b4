/* The page cache itself is the source: mapped, pinned, and read by the GPU with no CPU copy. */
#include "paths/lane.h"
#include "paths/paths.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static ww_status prepare(ww_transfer *transfer, ww_file *file) {
    (void)file;
    const char *fault = transfer->gpu ? ww_gpu_about(transfer->gpu)->scatter_fault : "";
    return *fault ? ww_fail(WW_ERR_UNAVAILABLE, "%s", fault) : WW_OK;
}

/* Pinning has a high price for each call. */
static uint64_t window(const ww_transfer *transfer) {
    return transfer->gpu ? 64 * WW_MIB : ww_path_slot_window(transfer);
}

/* The driver pins one range at a time; the second worker maps and unmaps meanwhile. */
static uint64_t workers(const ww_transfer *transfer) {
    return transfer->gpu ? 2 : ww_path_all_workers(transfer);
}

/* The kernel does this copy, so that a file that has shrunk gives EFAULT and not SIGBUS. */
static ww_status copy_to_host(const ww_chunk *chunk, const char *source) {
    struct iovec to[256];
    struct iovec from[WW_COUNT(to)];
    for (uint32_t first = 0; first < chunk->count; first += WW_COUNT(to)) {
        size_t count = ww_min(chunk->count - first, WW_COUNT(to));
        ssize_t wanted = 0;
        for (uint32_t i = 0; i < count; i++) {
            ww_segment piece = ww_chunk_piece(chunk, first + i);
            to[i] = (struct iovec){piece.destination, piece.size};
            from[i] = (struct iovec){(char *)source + (piece.offset - chunk->offset), piece.size};
            wanted += (ssize_t)piece.size;
        }
        ssize_t copied = process_vm_readv(gettid(), to, count, from, count, 0);
        if (copied < 0 && errno != EFAULT) {
            return ww_fail_native(WW_ERR_UNAVAILABLE, errno, "process_vm_readv is refused (%s)",
                                  strerror(errno));
        }
        if (copied != wanted) {
            return ww_chunk_fail(chunk, ww_chunk_piece(chunk, first).offset, EFAULT,
                                 strerror(EFAULT));
        }
    }
    return ww_chunk_check_size(chunk);
}

static ww_status carry(ww_transfer *transfer, ww_lane *lane, ww_lane *other, ww_chunk *chunk) {
    (void)other;
    const ww_file *file = ww_chunk_file(chunk);
    const ww_mapping *mapping = chunk->pinned ? &file->pin : &lane->mapping;
    if (!chunk->pinned) {
        ww_status status =
            ww_mapping_open(&lane->mapping, file, transfer->gpu, chunk->offset, chunk->size);
        if (status == WW_ERR_IO) {
            return ww_chunk_fail(chunk, chunk->offset, EIO, strerror(EIO));
        }
        if (status != WW_OK) {
            /* Pinning also fails if the file has just shrunk. */
            WW_TRY(ww_chunk_check_size(chunk));
            return status;
        }
    }
    uint64_t at = chunk->offset - mapping->offset;
    if (transfer->gpu) {
        ww_source source = {mapping->host + at, mapping->view + at, true};
        return ww_lane_send(transfer, lane, chunk, source, WW_PATH_MAPPED);
    }
    ww_status status = copy_to_host(chunk, mapping->host + at);
    ww_mapping_close(&lane->mapping);
    if (status == WW_OK) {
        ww_chunk_finish(transfer, chunk, WW_PATH_MAPPED);
    }
    return status;
}

static ww_status run(ww_turn *turn) {
    return ww_lanes_run(turn, carry);
}

const ww_path_ops ww_path_mapped = {prepare, window, workers, run};
