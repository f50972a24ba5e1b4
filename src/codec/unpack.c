#include <string.h>

#include "codec/chunk.h"
#include "codec/codec.h"

static bool read_code(ww_huffman *code, const ww_pack_task *task) {
    const uint8_t *stored = (const uint8_t *)task->stored;
    code->lowest = stored[WW_LOWEST_AT];
    code->highest = stored[WW_HIGHEST_AT];
    if (code->lowest > code->highest || ww_streams_at(code) > task->stored_size) {
        return false;
    }
    for (unsigned i = 0; i <= code->highest - code->lowest; i++) {
        code->lengths[code->lowest + i] = stored[WW_PACK_LENGTHS_AT + i / 2] >> i % 2 * 4 & 15;
    }
    return ww_huffman_is_sound(code);
}

static bool decode(const ww_pack_task *task) {
    const uint8_t *stored = (const uint8_t *)task->stored;
    unsigned width = task->width;
    unsigned planes = stored[WW_PLANES_AT];
    ww_huffman code;
    if (planes >> (width - 1) || stored[WW_RESERVED_AT] || !read_code(&code, task)) {
        return false;
    }
    uint32_t cursor[WW_PACK_STREAMS];
    uint32_t ends[WW_PACK_STREAMS];
    uint32_t end = ww_streams_at(&code);
    for (unsigned s = 0; s < WW_PACK_STREAMS; s++) {
        cursor[s] = end * 8;
        ends[s] = end += stored[WW_PACK_SIZES_AT + s];
    }
    uint32_t plane_size = ww_whole_groups(task->plain_size / width);
    end = ww_whole_groups(end);
    if (end + (uint32_t)__builtin_popcount(planes) * plane_size != task->stored_size) {
        return false;
    }
    uint16_t prefixes[WW_SYMBOLS];
    uint8_t table[1024];
    ww_huffman_assign(prefixes, &code);
    memset(table, (int)code.lowest, sizeof table);
    for (unsigned symbol = code.lowest; symbol <= code.highest; symbol++) {
        if (code.lengths[symbol]) {
            memset(table + prefixes[symbol], (int)symbol, 1024U >> code.lengths[symbol]);
        }
    }
    for (uint32_t at = 0; at < task->plain_size; at += width) {
        uint32_t *bit = &cursor[at / 16 % 128];
        uint32_t window = 0;
        for (uint32_t i = *bit / 8; i < *bit / 8 + 3; i++) {
            window = window << 8 | (i < end ? stored[i] : 0);
        }
        uint32_t symbol = table[window >> (14 - *bit % 8) & 1023];
        *bit += code.lengths[symbol];
        uint32_t rest = 0;
        for (unsigned p = 0, place = end; p < 3; p++) {
            if (planes >> p & 1) {
                rest |= (uint32_t)stored[place + at / width] << (16 - 8 * p);
                place += plane_size;
            }
        }
        uint32_t bits = (rest << 8 & 0x80000000) | symbol << 23 | (rest & 0x7FFFFF);
        bits = width == 1 ? symbol : bits >> (32 - 8 * width);
        memcpy((uint8_t *)task->plain + at, &bits, width);
    }
    for (unsigned s = 0; s < WW_PACK_STREAMS; s++) {
        if ((cursor[s] + 7) / 8 != ends[s]) {
            return false;
        }
    }
    return true;
}

void ww_unpack_on_host(ww_pack_task *task) {
    task->fault = WW_PACK_SOUND;
    if (ww_stored_crc(task) != task->crc) {
        task->fault = WW_PACK_BAD_CRC;
    } else if (task->stored_size == ww_whole_groups(task->plain_size)) {
        memcpy((void *)task->plain, (const void *)task->stored, task->plain_size);
    } else if (!decode(task)) {
        task->fault = WW_PACK_MALFORMED;
    }
}
