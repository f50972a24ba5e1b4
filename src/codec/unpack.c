#include <string.h>

#include "codec/codec.h"
#include "codec/simd.h"
#include "codec/streams.h"

#define MOST_QUADS (WW_PACK_GROUP / sizeof(ww_quad))

WW_INLINE uint16_t high_half(uint8_t symbol, uint8_t plane) {
    return (uint16_t)((plane & 0x80) << 8 | symbol << 7 | (plane & 0x7F));
}

WW_INLINE void merge(void *restrict plain, const uint8_t *restrict symbols,
                     const uint8_t *const planes[3], size_t count, size_t width) {
    const uint8_t *high = planes[0];
    const uint8_t *middle = planes[1];
    const uint8_t *low = planes[2];
    uint16_t *halves = plain;
    if (width == 1) {
        memcpy(plain, symbols, count);
    } else if (width == 2) {
        for (size_t i = 0; i < count; i++) {
            halves[i] = high_half(symbols[i], high[i]);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            halves[2 * i] = (uint16_t)(middle[i] << 8 | low[i]);
            halves[2 * i + 1] = high_half(symbols[i], high[i]);
        }
    }
}

/* A group's worth from each stream, in the order of the elements. */
WW_INLINE void read_round(uint8_t *restrict symbols, ww_streams *streams, size_t width, bool avx2) {
    _Alignas(32) ww_quad quads[MOST_QUADS][WW_PACK_STREAMS];
    size_t count = MOST_QUADS / width;
    for (size_t i = 0; i < count; i++) {
        ww_streams_read_quads(quads[i], streams, avx2);
    }
    for (size_t stream = 0; stream < WW_PACK_STREAMS; stream++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++) {
            memcpy(symbols + (stream * count + i) * sizeof(ww_quad), quads[i][stream],
                   sizeof(ww_quad));
        }
    }
}

/* A plane that is not stored is NULL. */
WW_INLINE void decode_rounds(const ww_pack_task *task, ww_streams *streams,
                             const uint8_t *const planes[3], size_t width, bool avx2) {
    static const uint8_t zeros[WW_ROUND / 2];
    _Alignas(32) uint8_t symbols[WW_ROUND];
    for (size_t at = 0; at < task->plain_size; at += WW_ROUND) {
        const uint8_t *parts[3];
        for (size_t plane = 0; plane < 3; plane++) {
            parts[plane] = planes[plane] ? planes[plane] + at / width : zeros;
        }
        size_t count =
            (task->plain_size - at < WW_ROUND ? task->plain_size - at : WW_ROUND) / width;
        if (count == WW_ROUND / width) {
            read_round(symbols, streams, width, avx2);
        } else {
            for (size_t i = 0; i < count; i++) {
                symbols[i] = ww_streams_read_one(streams, i * width / WW_PACK_GROUP);
            }
        }
        merge((uint8_t *)task->plain + at, symbols, parts, count, width);
    }
}

/* Returns whether the chunk is well formed. */
WW_INLINE bool decode(const ww_pack_task *task, bool avx2) {
    const uint8_t *stored = (const uint8_t *)task->stored;
    size_t elements = task->plain_size / task->width;
    unsigned present = stored[WW_PLANES_AT];
    ww_streams streams;
    size_t at = ww_whole_groups(ww_streams_open(&streams, stored, task->stored_size));
    if (!at || present >> (task->width - 1) || stored[WW_RESERVED_AT] ||
        at + ww_planes_size(present, elements) != task->stored_size) {
        return false;
    }
    const uint8_t *planes[3] = {NULL};
    for (unsigned plane = 0; plane < 3; plane++) {
        if (present >> plane & 1) {
            planes[plane] = stored + at;
            at += ww_whole_groups(elements);
        }
    }
    if (task->width == 1) {
        decode_rounds(task, &streams, planes, 1, avx2);
    } else if (task->width == 2) {
        decode_rounds(task, &streams, planes, 2, avx2);
    } else {
        decode_rounds(task, &streams, planes, 4, avx2);
    }
    return ww_streams_are_spent(&streams);
}

static bool decode_baseline(const ww_pack_task *task) {
    return decode(task, false);
}

WW_AVX2 static bool decode_avx2(const ww_pack_task *task) {
    return decode(task, true);
}

void ww_unpack_using(ww_pack_task *task, bool avx2) {
    task->fault = WW_PACK_SOUND;
    if (ww_stored_crc(task) != task->crc) {
        task->fault = WW_PACK_BAD_CRC;
    } else if (task->stored_size == ww_whole_groups(task->plain_size)) {
        memcpy((void *)task->plain, (const void *)task->stored, task->plain_size);
    } else if (!(avx2 ? decode_avx2 : decode_baseline)(task)) {
        task->fault = WW_PACK_MALFORMED;
    }
}

void ww_unpack_on_host(ww_pack_task *task) {
    ww_unpack_using(task, ww_has_avx2());
}
