#include "codec/streams.h"

#include <string.h>

#define TO_WINDOW (64 - WW_PACK_LONGEST_CODE)

static void make_tables(ww_streams *streams, const ww_huffman *code) {
    uint16_t prefixes[WW_SYMBOLS];
    ww_huffman_assign(prefixes, code);
    memset(streams->symbol_at, (int)code->lowest, WW_CODE_SPACE);
    memset(streams->length_at, 0, WW_CODE_SPACE);
    for (unsigned symbol = code->lowest; symbol <= code->highest; symbol++) {
        uint8_t length = code->lengths[symbol];
        if (length) {
            memset(streams->symbol_at + prefixes[symbol], (int)symbol, WW_CODE_SPACE >> length);
            memset(streams->length_at + prefixes[symbol], length, WW_CODE_SPACE >> length);
        }
    }
    streams->ranks = 0;
    for (unsigned length = 1, at = 0; length <= WW_PACK_LONGEST_CODE; length++) {
        unsigned span = WW_CODE_SPACE >> length;
        streams->to_rank[length] = (uint8_t)(streams->ranks - at / span);
        for (; at < WW_CODE_SPACE && streams->length_at[at] == length; at += span) {
            streams->by_rank[streams->ranks++] = streams->symbol_at[at];
        }
        streams->limits[length] = (uint16_t)at;
    }
}

size_t ww_streams_open(ww_streams *streams, const uint8_t *stored, size_t stored_size) {
    ww_huffman code = {.lowest = stored[WW_LOWEST_AT], .highest = stored[WW_HIGHEST_AT]};
    if (code.lowest > code.highest || ww_streams_at(&code) > stored_size) {
        return 0;
    }
    for (unsigned i = 0; i <= code.highest - code.lowest; i++) {
        code.lengths[code.lowest + i] = stored[WW_PACK_LENGTHS_AT + i / 2] >> i % 2 * 4 & 15;
    }
    memset(streams, 0, offsetof(ww_streams, bytes));
    size_t size = 0;
    for (size_t stream = 0; stream < WW_PACK_STREAMS; stream++) {
        size += stored[WW_PACK_SIZES_AT + stream];
        streams->starts[stream + 1] = (uint16_t)size;
    }
    size_t end = ww_streams_at(&code) + size;
    if (end > stored_size || !ww_huffman_is_sound(&code)) {
        return 0;
    }
    memcpy(streams->bytes, stored + end - size, size);
    memset(streams->bytes + size, 0, WW_STREAM_REACH);
    make_tables(streams, &code);
    return end;
}

/* At least the next 57 bits, from the top. */
static uint64_t peek(const ww_streams *streams, size_t stream) {
    uint64_t word = 0;
    size_t bits_read = streams->bits_read[stream];
    memcpy(&word, streams->bytes + streams->starts[stream] + bits_read / 8, sizeof word);
    return __builtin_bswap64(word) << bits_read % 8;
}

uint8_t ww_streams_read_one(ww_streams *streams, size_t stream) {
    uint64_t window = peek(streams, stream) >> TO_WINDOW;
    streams->bits_read[stream] += streams->length_at[window];
    return streams->symbol_at[window];
}

/* The streams do not depend on each other, so the processor overlaps their look-ups. */
static void read_quads(ww_quad *restrict quads, ww_streams *restrict streams) {
    for (size_t stream = 0; stream < WW_PACK_STREAMS; stream++) {
        uint64_t bits = peek(streams, stream);
        unsigned used = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < sizeof(ww_quad); i++) {
            uint8_t length = streams->length_at[bits >> TO_WINDOW];
            quads[stream][i] = streams->symbol_at[bits >> TO_WINDOW];
            bits <<= length;
            used += length;
        }
        streams->bits_read[stream] += used;
    }
}

void ww_streams_read_quads(ww_quad quads[WW_PACK_STREAMS], ww_streams *streams, bool avx2) {
    if (streams->ranks == 0) {
        memset(quads, streams->symbol_at[0], WW_PACK_STREAMS * sizeof(ww_quad));
    } else if (avx2) {
#ifdef __x86_64__
        ww_streams_read_quads_avx2(quads, streams);
#endif
    } else {
        read_quads(quads, streams);
    }
}

bool ww_streams_are_spent(const ww_streams *streams) {
    unsigned wrong = 0;
    for (size_t stream = 0; stream < WW_PACK_STREAMS; stream++) {
        int size = streams->starts[stream + 1] - streams->starts[stream];
        wrong |= (streams->bits_read[stream] + 7) / 8 != size;
    }
    return !wrong;
}
