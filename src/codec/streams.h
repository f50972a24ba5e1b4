/* Reading the streams of one chunk side by side. */
#ifndef WW_CODEC_STREAMS_H
#define WW_CODEC_STREAMS_H

#include "codec/chunk.h"

/* Four successive symbols of one stream. */
typedef uint8_t ww_quad[4];

typedef struct ww_streams {
    uint16_t starts[WW_PACK_STREAMS + 1];
    uint16_t bits_read[WW_PACK_STREAMS];

    /* By the next ten bits. */
    uint8_t symbol_at[WW_CODE_SPACE];
    uint8_t length_at[WW_CODE_SPACE];

    /* The same by arithmetic. A code is no longer than L if the next ten bits are below limits[L].
     * It is then the Nth, where N is the code plus to_rank[L], modulo 256. */
    uint16_t limits[WW_PACK_LONGEST_CODE + 1];
    uint8_t to_rank[16];
    uint8_t by_rank[WW_SYMBOLS];
    unsigned ranks;

    /* A copy with room after it, so that reading needs no checks whatever the codes say. */
    uint8_t bytes[WW_PACK_CHUNK + WW_STREAM_REACH];
} ww_streams;

/* Takes the code and the streams from a coded chunk, and returns where they end. Returns 0 if the
 * code is unsound or they do not fit. */
size_t ww_streams_open(ww_streams *streams, const uint8_t *stored, size_t stored_size);

/* No stream may be asked for more symbols than a chunk can give it. */
uint8_t ww_streams_read_one(ww_streams *streams, size_t stream);
void ww_streams_read_quads(ww_quad quads[WW_PACK_STREAMS], ww_streams *streams, bool avx2);

/* Whether each stream's codes have ended in its last byte. */
bool ww_streams_are_spent(const ww_streams *streams);

/* For two symbols or more, on x86-64. */
void ww_streams_read_quads_avx2(ww_quad quads[WW_PACK_STREAMS], ww_streams *streams);

#endif
