#include <string.h>

#include "codec/chunk.h"
#include "codec/codec.h"
#include "codec/simd.h"

typedef struct packer {
    size_t elements;
    unsigned planes;
    ww_huffman code;
    uint32_t codes[WW_SYMBOLS];
    uint32_t lengths[WW_SYMBOLS];
    uint8_t sizes[WW_PACK_STREAMS];
    size_t streams_size;
    _Alignas(32) uint8_t symbols[WW_PACK_CHUNK];
    /* They come here first, since they are written a word at a time and may prove too long. */
    uint8_t streams[WW_PACK_CHUNK + WW_STREAM_REACH];
} packer;

/* Returns which planes are not all zeros. */
WW_INLINE unsigned take_symbols(uint8_t *restrict symbols, const void *restrict plain, size_t count,
                                size_t width) {
    if (width == 1) {
        memcpy(symbols, plain, count);
        return 0;
    }
    const uint16_t *halves = plain;
    uint16_t any_high = 0;
    uint16_t any_low = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t high = width == 2 ? halves[i] : halves[2 * i + 1];
        symbols[i] = (uint8_t)(high >> 7);
        any_high |= high;
        any_low |= width == 2 ? 0 : halves[2 * i];
    }
    return (any_high & 0x807F ? 1 : 0) | (any_low & 0xFF00 ? 2 : 0) | (any_low & 0xFF ? 4 : 0);
}

WW_INLINE void take_plane(uint8_t *restrict bytes, const void *restrict plain, size_t count,
                          size_t width, unsigned plane) {
    const uint16_t *halves = plain;
    for (size_t i = 0; i < count; i++) {
        uint16_t half =
            width == 2 ? halves[i] : (uint16_t)(((const uint32_t *)plain)[i] >> (plane ? 0 : 16));
        bytes[i] = (uint8_t)(plane == 0   ? (half >> 8 & 0x80) | (half & 0x7F)
                             : plane == 1 ? half >> 8
                                          : half);
    }
}

/* Neighbours go to separate tallies, so that a common symbol does not wait for itself. */
static void count_symbols(uint32_t counts[WW_SYMBOLS], const uint8_t *symbols, size_t count) {
    uint32_t tallies[8][WW_SYMBOLS + 8] = {0};
    size_t at = 0;
    for (; at + 8 <= count; at += 8) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            tallies[i][symbols[at + i]]++;
        }
    }
    for (; at < count; at++) {
        tallies[0][symbols[at]]++;
    }
    for (size_t i = 0; i < 8; i++) {
        for (size_t symbol = 0; symbol < WW_SYMBOLS; symbol++) {
            counts[symbol] += tallies[i][symbol];
        }
    }
}

/* Returns the bytes that the streams will take, but for their padding. */
static size_t choose_code(packer *self) {
    uint32_t counts[WW_SYMBOLS] = {0};
    uint16_t prefixes[WW_SYMBOLS] = {0};
    count_symbols(counts, self->symbols, self->elements);
    ww_huffman_choose(&self->code, counts);
    ww_huffman_assign(prefixes, &self->code);
    size_t bits = 0;
    for (unsigned symbol = self->code.lowest; symbol <= self->code.highest; symbol++) {
        uint32_t length = self->code.lengths[symbol];
        self->lengths[symbol] = length;
        self->codes[symbol] = prefixes[symbol] >> (WW_PACK_LONGEST_CODE - length);
        bits += (size_t)counts[symbol] * length;
    }
    return bits / 8;
}

typedef struct bit_writer {
    uint8_t *bytes;
    uint64_t latest; /* the last bit written is the lowest */
    uint64_t count;
} bit_writer;

/* Up to four. The last byte and those after it are filled with zeros. */
WW_INLINE void write_codes(bit_writer *writer, const packer *self, const uint8_t *symbols,
                           size_t count) {
    uint64_t codes = 0;
    uint64_t length = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        codes = codes << self->lengths[symbols[i]] | self->codes[symbols[i]];
        length += self->lengths[symbols[i]];
    }
    writer->latest = writer->latest << length | codes;
    uint64_t word = __builtin_bswap64(writer->latest << (64 - writer->count % 8 - length));
    memcpy(writer->bytes + writer->count / 8, &word, sizeof word);
    writer->count += length;
}

/* Returns whether every stream fits. */
WW_INLINE bool write_streams(packer *restrict self, size_t width) {
    size_t group = WW_PACK_GROUP / width;
    size_t elements = self->elements;
    for (size_t stream = 0; stream < WW_PACK_STREAMS; stream++) {
        bit_writer writer = {self->streams + self->streams_size, 0, 0};
        size_t at = stream * group;
        for (; at + group <= elements; at += WW_PACK_STREAMS * group) {
            for (size_t i = 0; i < group; i += 4) {
                write_codes(&writer, self, self->symbols + at + i, 4);
            }
        }
        for (; at < elements; at++) {
            write_codes(&writer, self, self->symbols + at, 1);
        }
        size_t size = (writer.count + 7) / 8;
        if (size > WW_PACK_LONGEST_STREAM) {
            return false;
        }
        self->sizes[stream] = (uint8_t)size;
        self->streams_size += size;
    }
    return true;
}

static size_t coded_size(const packer *self, size_t streams_size) {
    return ww_whole_groups(ww_streams_at(&self->code) + streams_size) +
           ww_planes_size(self->planes, self->elements);
}

/* Returns where the zeros end. */
static uint8_t *pad(uint8_t *bytes, size_t size) {
    memset(bytes + size, 0, ww_whole_groups(size) - size);
    return bytes + ww_whole_groups(size);
}

/* All but the planes. Returns where they go. */
static uint8_t *store_symbols(uint8_t *stored, const packer *self) {
    const ww_huffman *code = &self->code;
    memset(stored, 0, ww_streams_at(code));
    stored[WW_LOWEST_AT] = (uint8_t)code->lowest;
    stored[WW_HIGHEST_AT] = (uint8_t)code->highest;
    stored[WW_PLANES_AT] = (uint8_t)self->planes;
    memcpy(stored + WW_PACK_SIZES_AT, self->sizes, WW_PACK_STREAMS);
    for (unsigned i = 0; i <= code->highest - code->lowest; i++) {
        stored[WW_PACK_LENGTHS_AT + i / 2] |= code->lengths[code->lowest + i] << i % 2 * 4;
    }
    memcpy(stored + ww_streams_at(code), self->streams, self->streams_size);
    return pad(stored, ww_streams_at(code) + self->streams_size);
}

WW_INLINE void store_planes(uint8_t *next, const packer *self, const void *plain, size_t width) {
#pragma GCC unroll 3
    for (unsigned plane = 0; plane + 1 < width; plane++) {
        if (self->planes >> plane & 1) {
            take_plane(next, plain, self->elements, width, plane);
            next = pad(next, self->elements);
        }
    }
}

/* Returns the stored size, or 0 if the chunk is to stay plain. */
WW_INLINE size_t encode(const ww_pack_task *task) {
    const void *plain = (const void *)task->plain;
    size_t room = ww_whole_groups(task->plain_size);
    packer self;
    self.elements = task->plain_size / task->width;
    self.planes = task->width == 1   ? take_symbols(self.symbols, plain, self.elements, 1)
                  : task->width == 2 ? take_symbols(self.symbols, plain, self.elements, 2)
                                     : take_symbols(self.symbols, plain, self.elements, 4);
    self.streams_size = 0;
    memset(self.sizes, 0, sizeof self.sizes);
    size_t least = choose_code(&self);
    if (coded_size(&self, least) >= room ||
        (self.code.lowest < self.code.highest && !write_streams(&self, task->width)) ||
        coded_size(&self, self.streams_size) >= room) {
        return 0;
    }
    uint8_t *planes = store_symbols((uint8_t *)task->stored, &self);
    if (task->width == 2) {
        store_planes(planes, &self, plain, 2);
    } else if (task->width == 4) {
        store_planes(planes, &self, plain, 4);
    }
    return coded_size(&self, self.streams_size);
}

static size_t encode_baseline(const ww_pack_task *task) {
    return encode(task);
}

WW_AVX2 static size_t encode_avx2(const ww_pack_task *task) {
    return encode(task);
}

void ww_pack_using(ww_pack_task *task, bool avx2) {
    task->stored_size = (uint32_t)(avx2 ? encode_avx2 : encode_baseline)(task);
    if (!task->stored_size) {
        memcpy((void *)task->stored, (const void *)task->plain, task->plain_size);
        pad((uint8_t *)task->stored, task->plain_size);
        task->stored_size = (uint32_t)ww_whole_groups(task->plain_size);
    }
    task->crc = ww_stored_crc(task);
}

void ww_pack_on_host(ww_pack_task *task) {
    ww_pack_using(task, ww_has_avx2());
}
