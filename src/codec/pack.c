#include <string.h>

#include "codec/chunk.h"
#include "codec/codec.h"

/* The symbol, then each plane, from the top byte down. */
static uint32_t split(const uint8_t *element, unsigned width) {
    uint32_t bits = 0;
    memcpy(&bits, element, width);
    bits <<= 32 - 8 * width;
    return width == 1 ? bits
                      : (bits << 1 & 0xFF000000) | (bits >> 8 & 0x800000) | (bits & 0x7FFFFF);
}

static uint32_t encode(const ww_pack_task *task) {
    const uint8_t *plain = (const uint8_t *)task->plain;
    uint8_t *stored = (uint8_t *)task->stored;
    unsigned width = task->width;
    uint32_t counts[WW_SYMBOLS] = {0};
    uint32_t any = 0;
    for (uint32_t at = 0; at < task->plain_size; at += width) {
        counts[split(plain + at, width) >> 24]++;
        any |= split(plain + at, width);
    }
    ww_huffman code;
    uint16_t prefixes[WW_SYMBOLS];
    ww_huffman_choose(&code, counts);
    ww_huffman_assign(prefixes, &code);
    uint32_t bits[WW_PACK_STREAMS] = {0};
    for (uint32_t at = 0; at < task->plain_size; at += width) {
        bits[at / 16 % 128] += code.lengths[split(plain + at, width) >> 24];
    }
    uint32_t cursor[WW_PACK_STREAMS];
    uint32_t end = ww_streams_at(&code);
    for (unsigned s = 0; s < WW_PACK_STREAMS; s++) {
        if (bits[s] > 8 * WW_PACK_LONGEST_STREAM) {
            return 0;
        }
        cursor[s] = end * 8;
        end += (bits[s] + 7) / 8;
    }
    unsigned planes = (any & 0xFF0000 ? 1 : 0) | (any & 0xFF00 ? 2 : 0) | (any & 0xFF ? 4 : 0);
    uint32_t plane_size = ww_whole_groups(task->plain_size / width);
    end = ww_whole_groups(end);
    uint32_t size = end + (uint32_t)__builtin_popcount(planes) * plane_size;
    if (size >= ww_whole_groups(task->plain_size)) {
        return 0;
    }
    memset(stored, 0, size);
    stored[WW_LOWEST_AT] = (uint8_t)code.lowest;
    stored[WW_HIGHEST_AT] = (uint8_t)code.highest;
    stored[WW_PLANES_AT] = (uint8_t)planes;
    for (unsigned s = 0; s < WW_PACK_STREAMS; s++) {
        stored[WW_PACK_SIZES_AT + s] = (uint8_t)((bits[s] + 7) / 8);
    }
    for (unsigned i = 0; i <= code.highest - code.lowest; i++) {
        stored[WW_PACK_LENGTHS_AT + i / 2] |= code.lengths[code.lowest + i] << i % 2 * 4;
    }
    for (uint32_t at = 0; at < task->plain_size; at += width) {
        uint32_t parts = split(plain + at, width);
        for (unsigned i = 0; i < code.lengths[parts >> 24]; i++) {
            uint32_t bit = cursor[at / 16 % 128]++;
            stored[bit / 8] |= (prefixes[parts >> 24] >> (9 - i) & 1) << (7 - bit % 8);
        }
        for (unsigned p = 0, place = end; p < 3; p++) {
            if (planes >> p & 1) {
                stored[place + at / width] = (uint8_t)(parts >> (16 - 8 * p));
                place += plane_size;
            }
        }
    }
    return size;
}

void ww_pack_on_host(ww_pack_task *task) {
    task->stored_size = encode(task);
    if (!task->stored_size) {
        uint8_t *stored = (uint8_t *)task->stored;
        task->stored_size = ww_whole_groups(task->plain_size);
        memcpy(stored, (const void *)task->plain, task->plain_size);
        memset(stored + task->plain_size, 0, task->stored_size - task->plain_size);
    }
    task->crc = ww_stored_crc(task);
}
