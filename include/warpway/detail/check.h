/* What makes an operation's arguments good. The host and kernels refuse the same things. */
#ifndef WARPWAY_DETAIL_CHECK_H
#define WARPWAY_DETAIL_CHECK_H

#include <warpway/detail/layout.h>

/* 0 for a type that cannot be reduced. */
WWI_PURE unsigned wwi_dtype_size(ww_dtype dtype) {
    switch (dtype) {
    case WW_DTYPE_U8:
    case WW_DTYPE_I8:
        return 1;
    case WW_DTYPE_U16:
    case WW_DTYPE_I16:
    case WW_DTYPE_F16:
    case WW_DTYPE_BF16:
        return 2;
    case WW_DTYPE_U32:
    case WW_DTYPE_I32:
    case WW_DTYPE_F32:
        return 4;
    case WW_DTYPE_U64:
    case WW_DTYPE_I64:
    case WW_DTYPE_F64:
        return 8;
    default:
        return 0;
    }
}

WWI_PURE bool wwi_is_signed(ww_dtype dtype) {
    return dtype == WW_DTYPE_I8 || dtype == WW_DTYPE_I16 || dtype == WW_DTYPE_I32 ||
           dtype == WW_DTYPE_I64;
}

WWI_PURE bool wwi_is_integer(ww_dtype dtype) {
    return wwi_is_signed(dtype) || dtype == WW_DTYPE_U8 || dtype == WW_DTYPE_U16 ||
           dtype == WW_DTYPE_U32 || dtype == WW_DTYPE_U64;
}

/* More than any heap holds, and small enough that sums of a few cannot wrap. */
#define WWI_TOO_LARGE (UINT64_C(1) << 56)

WWI_PURE uint64_t wwi_product(uint64_t a, uint64_t b) {
    return (float)a * (float)b < (float)WWI_TOO_LARGE ? a * b : WWI_TOO_LARGE;
}

WWI_PURE bool wwi_is_empty(ww_tile tile) {
    return tile.rows == 0 || tile.row_size == 0;
}

/* From a tile's first byte to past its last. */
WWI_PURE uint64_t wwi_extent(ww_tile tile, uint64_t pitch) {
    if (wwi_is_empty(tile)) {
        return 0;
    }
    uint64_t last_row = tile.rows == 1 ? 0 : wwi_product(tile.rows - 1, pitch);
    return last_row + wwi_least(tile.row_size, WWI_TOO_LARGE);
}

WWI_PURE bool wwi_is_bad_tile(ww_tile tile) {
    return tile.rows > 1 &&
           (tile.destination_pitch < tile.row_size || tile.source_pitch < tile.row_size);
}

/* Rows that follow each other on both sides are one row. */
WWI_PURE ww_tile wwi_joined(ww_tile tile) {
    bool dense = tile.destination_pitch == tile.row_size && tile.source_pitch == tile.row_size;
    return tile.rows == 1 || dense ? wwi_row(tile.rows * tile.row_size) : tile;
}

WWI_PURE bool wwi_fits(const ww_pe *pe, uint64_t offset, uint64_t extent) {
    return extent == 0 || (offset < pe->size && extent <= pe->size - offset);
}

WWI_PURE uint64_t wwi_offset(const ww_pe *pe, const void *local) {
    return (uintptr_t)local - (uintptr_t)pe->base;
}

WWI_PURE wwi_fault wwi_check_range(const ww_pe *pe, ww_address address, uint64_t extent) {
    if ((unsigned)wwi_peer_of(address) >= (unsigned)pe->count) {
        return WWI_BAD_PE;
    }
    return wwi_fits(pe, address.offset, extent) ? WWI_FINE : WWI_OUTSIDE;
}

/* Whether the tile as written at `destination` may share a byte with the tile as read at `source`.
 * Tiles of one pitch can interleave; of two pitches, they are taken to meet if their extents do. */
WWI_PURE bool wwi_meets(uint64_t destination, uint64_t source, ww_tile tile) {
    if (destination >= source + wwi_extent(tile, tile.source_pitch) ||
        source >= destination + wwi_extent(tile, tile.destination_pitch)) {
        return false;
    }
    if (tile.rows == 1 || tile.destination_pitch != tile.source_pitch) {
        return true;
    }
    uint64_t shift =
        (destination > source ? destination - source : source - destination) % tile.source_pitch;
    return shift < tile.row_size || shift > tile.source_pitch - tile.row_size;
}

WWI_PURE bool wwi_is_in_place(uint64_t destination, uint64_t source, ww_tile tile) {
    return destination == source && (tile.rows == 1 || tile.destination_pitch == tile.source_pitch);
}

WWI_PURE wwi_fault wwi_check_move(const ww_pe *pe, wwi_op op, ww_address remote, const void *local,
                                  ww_tile tile) {
    if (wwi_is_bad_tile(tile)) {
        return WWI_BAD_TILE;
    }
    uint64_t written = wwi_extent(tile, tile.destination_pitch);
    uint64_t read = wwi_extent(tile, tile.source_pitch);
    uint64_t local_offset = wwi_offset(pe, local);
    if (local_offset <= pe->size && !wwi_fits(pe, local_offset, op == WWI_PUT ? read : written)) {
        return WWI_OUTSIDE;
    }
    uint64_t extent = op == WWI_PUT ? written : read;
    if (wwi_is_file(remote)) {
        return extent < WWI_TOO_LARGE && remote.offset <= INT64_MAX - extent ? WWI_FINE
                                                                             : WWI_OUTSIDE;
    }
    wwi_fault fault = wwi_check_range(pe, remote, extent);
    if (fault || wwi_peer_of(remote) != pe->number || local_offset >= pe->size) {
        return fault;
    }
    uint64_t to = op == WWI_PUT ? remote.offset : local_offset;
    uint64_t from = op == WWI_PUT ? local_offset : remote.offset;
    return wwi_meets(to, from, tile) && !wwi_is_in_place(to, from, tile) ? WWI_OVERLAP : WWI_FINE;
}

WWI_PURE wwi_fault wwi_check_word(const ww_pe *pe, ww_address address, unsigned size) {
    if (size != 1 && size != 2 && size != 4 && size != 8) {
        return WWI_BAD_TYPE;
    }
    wwi_fault fault = wwi_check_range(pe, address, size);
    return !fault && (address.offset & (size - 1)) ? WWI_MISALIGNED : fault;
}

WWI_PURE wwi_fault wwi_check_atomic(const ww_pe *pe, ww_address target, unsigned size,
                                    ww_atomic_op op) {
    if ((unsigned)op > WW_ATOMIC_COMPARE_SWAP) {
        return WWI_BAD_OPERATION;
    }
    return size < 4 ? WWI_BAD_TYPE : wwi_check_word(pe, target, size);
}

WWI_PURE wwi_fault wwi_check_signal(const ww_pe *pe, ww_signal signal) {
    return (unsigned)signal.op > WW_ATOMIC_ADD ? WWI_BAD_OPERATION
                                               : wwi_check_word(pe, signal.address, 8);
}

WWI_PURE wwi_fault wwi_check_wait(const ww_pe *pe, const void *word, ww_dtype dtype,
                                  ww_comparison comparison, int from) {
    if ((unsigned)comparison > WW_GE) {
        return WWI_BAD_OPERATION;
    }
    if (!wwi_is_integer(dtype)) {
        return WWI_BAD_TYPE;
    }
    return wwi_check_word(pe, wwi_at(pe, word, from == WW_ANY_PE ? pe->number : from),
                          wwi_dtype_size(dtype));
}

#endif
