/* What the cufile path shares with the planner and with streams. */
#ifndef WW_PATHS_CUFILE_H
#define WW_PATHS_CUFILE_H

#include "core/transfer.h"

ww_status ww_cufile_prepare(ww_transfer *transfer, ww_file *file, uint64_t end);

/* cufile or cufile-compat, for a file that has been prepared. `gpu` is NULL for host memory. */
ww_path ww_cufile_credit(const ww_gpu *gpu, const ww_file *file, bool put);

/* Notes what would keep cuFile from moving the segments straight between drive and memory. */
void ww_cufile_advise(ww_transfer *transfer, const ww_segment *segments, size_t count);

/* The request for a segment, on its registered buffer if it has one. */
ww_cufile_io ww_cufile_request(ww_context *context, ww_segment segment, bool put);

#endif
