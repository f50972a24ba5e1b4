/* What packing and unpacking on the host share. docs/packed.md specifies the chunks. */
#ifndef WW_CODEC_CHUNK_H
#define WW_CODEC_CHUNK_H

#include <isa-l/crc.h>

#include "codec/huffman.h"

enum {
    WW_LOWEST_AT,
    WW_HIGHEST_AT,
    WW_PLANES_AT,
    WW_RESERVED_AT
};

static inline uint32_t ww_whole_groups(uint32_t bytes) {
    return (bytes + WW_PACK_GROUP - 1) / WW_PACK_GROUP * WW_PACK_GROUP;
}

static inline uint32_t ww_streams_at(const ww_huffman *code) {
    return WW_PACK_LENGTHS_AT + (code->highest - code->lowest + 2) / 2;
}

static inline uint32_t ww_stored_crc(const ww_pack_task *task) {
    return ~crc32_iscsi((unsigned char *)task->stored, (int)task->stored_size, UINT32_MAX);
}

#endif
