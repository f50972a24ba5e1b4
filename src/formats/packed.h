/* The frame of a packed file: its preamble, a safetensors header, and the index of its chunks.
 * docs/packed.md specifies them. */
#ifndef WW_FORMATS_PACKED_H
#define WW_FORMATS_PACKED_H

#include "base/numbers.h"
#include "kernels/codec.h"

#include <warpway/dtype.h>

typedef struct ww_packed_entry {
    uint64_t offset; /* from the start of the file */
    uint32_t size;
    uint32_t check; /* the CRC-32C, XOR the low 32 bits of the entry's number */
} ww_packed_entry;

static inline uint16_t ww_packed_width(ww_dtype dtype) {
    return dtype == WW_DTYPE_F32 ? 4 : dtype == WW_DTYPE_F16 || dtype == WW_DTYPE_BF16 ? 2 : 1;
}

static inline uint64_t ww_packed_chunk_count(uint64_t tensor_bytes) {
    return ww_round_up(tensor_bytes, WW_PACK_CHUNK) / WW_PACK_CHUNK;
}

#endif
