/* Sixteen streams to a vector. Codes are found by comparing and multiplying, since gathers from a
 * table are slower than plain loads on many processors. */
#include "codec/streams.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#include "codec/simd.h"

#define LANES 16
#define BATCHES (WW_PACK_STREAMS / LANES)

/* The next bits of each stream, from the top of the first word. Four codes and the bits already
 * read of the first byte fit in these. */
typedef struct window {
    __m256i words[3];
} window;

WW_AVX2 WW_INLINE __m256i in_both_halves(const uint8_t table[16]) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
}

/* A count N is held as the bytes N and N - 8, so that one shuffle gives both bytes of 2^N. */
WW_AVX2 WW_INLINE __m256i as_count(int n) {
    return _mm256_set1_epi16((short)((n - 8) * 256 + n));
}

WW_AVX2 WW_INLINE __m256i two_to_the(__m256i count) {
    static const uint8_t powers[16] = {1, 2, 4, 8, 16, 32, 64, 128};
    return _mm256_shuffle_epi8(in_both_halves(powers), count);
}

/* AVX2 has no shift of each 16-bit lane by its own amount, but it has both halves of a product. */
WW_AVX2 WW_INLINE window advance(window old, __m256i power) {
    return (window){
        {_mm256_mullo_epi16(old.words[0], power) | _mm256_mulhi_epu16(old.words[1], power),
         _mm256_mullo_epi16(old.words[1], power) | _mm256_mulhi_epu16(old.words[2], power),
         _mm256_mullo_epi16(old.words[2], power)}};
}

WW_AVX2 WW_INLINE __m256i everywhere(const uint8_t *bytes) {
    long long word = 0;
    memcpy(&word, bytes, sizeof word);
    return _mm256_set1_epi64x(word);
}

/* Eight bytes of lanes 0 and 1, and of 8 and 9, as big-endian words with each pair interleaved. */
WW_AVX2 WW_INLINE __m256i load_pairs(const uint8_t *bytes, const uint16_t *places) {
    static const uint8_t order[16] = {1, 0, 9, 8, 3, 2, 11, 10, 5, 4, 13, 12, 7, 6, 15, 14};
    __m256i words = everywhere(bytes + places[0]);
    words = _mm256_blend_epi32(words, everywhere(bytes + places[1]), 0x0C);
    words = _mm256_blend_epi32(words, everywhere(bytes + places[8]), 0x30);
    words = _mm256_blend_epi32(words, everywhere(bytes + places[9]), 0xC0);
    return _mm256_shuffle_epi8(words, in_both_halves(order));
}

WW_AVX2 WW_INLINE window load_window(const uint8_t *bytes, const uint16_t places[LANES],
                                     __m256i bits_read) {
    __m256i a = load_pairs(bytes, places);
    __m256i b = load_pairs(bytes, places + 2);
    __m256i c = load_pairs(bytes, places + 4);
    __m256i d = load_pairs(bytes, places + 6);
    __m256i front = _mm256_unpacklo_epi32(a, b);
    __m256i back = _mm256_unpacklo_epi32(c, d);
    window whole = {
        {_mm256_unpacklo_epi64(front, back), _mm256_unpackhi_epi64(front, back),
         _mm256_unpacklo_epi64(_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d))}};
    /* A negative high byte gives zero. */
    return advance(whole,
                   two_to_the((bits_read & _mm256_set1_epi16(7)) | _mm256_set1_epi16(INT16_MIN)));
}

WW_AVX2 WW_INLINE __m256i length_of_next(window bits, const __m256i *limits) {
    __m256i next = _mm256_srli_epi16(bits.words[0], 16 - WW_PACK_LONGEST_CODE);
    __m256i length = as_count(WW_PACK_LONGEST_CODE);
#pragma GCC unroll 9
    for (size_t i = 1; i < WW_PACK_LONGEST_CODE; i++) {
        length = _mm256_add_epi8(length, _mm256_cmpgt_epi16(limits[i], next));
    }
    return length;
}

/* The low bytes of two vectors, interleaved. */
WW_AVX2 WW_INLINE __m256i low_bytes(__m256i first, __m256i second) {
    return (first & _mm256_set1_epi16(0xFF)) | _mm256_slli_epi16(second, 8);
}

/* Sixteen streams on their way to a quad each. */
typedef struct batch {
    window bits;
    __m256i used;
    __m256i ranks[4];
} batch;

WW_AVX2 WW_INLINE void read_rank(batch *self, size_t index, const __m256i *limits,
                                 __m256i to_rank) {
    __m256i length = length_of_next(self->bits, limits);
    __m256i power = two_to_the(length);
    __m256i code = _mm256_mulhi_epu16(self->bits.words[0], power);
    self->ranks[index] = _mm256_add_epi8(code, _mm256_shuffle_epi8(to_rank, length));
    self->used = index ? _mm256_add_epi8(self->used, length) : length;
    /* After the first code, the other three are within two words. */
    window rest = advance(self->bits, power);
    self->bits.words[0] = rest.words[0];
    self->bits.words[1] = index ? _mm256_mullo_epi16(self->bits.words[1], power) : rest.words[1];
}

WW_AVX2 WW_INLINE void store_ranks(ww_quad *quads, __m256i *bits_read, const batch *self) {
    __m256i used = self->used & _mm256_set1_epi16(0xFF);
    _mm256_storeu_si256(bits_read, _mm256_add_epi16(_mm256_loadu_si256(bits_read), used));
    __m256i early = low_bytes(self->ranks[0], self->ranks[1]);
    __m256i late = low_bytes(self->ranks[2], self->ranks[3]);
    __m256i outer = _mm256_unpacklo_epi16(early, late);
    __m256i inner = _mm256_unpackhi_epi16(early, late);
    _mm256_storeu_si256((__m256i *)quads[0], _mm256_permute2x128_si256(outer, inner, 0x20));
    _mm256_storeu_si256((__m256i *)quads[8], _mm256_permute2x128_si256(outer, inner, 0x31));
}

/* Four vectors, by one shuffle each for every 16 ranks. */
WW_AVX2 WW_INLINE void ranks_to_symbols(__m256i *vectors, const ww_streams *streams) {
    __m256i symbols[4] = {0};
    for (unsigned first = 0; first < streams->ranks; first += 16) {
        __m256i table = in_both_halves(streams->by_rank + first);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            __m256i index = _mm256_loadu_si256(vectors + i) ^ _mm256_set1_epi8((char)first);
            /* An index over 15 gets its top bit set, and so gives zero. */
            symbols[i] |=
                _mm256_shuffle_epi8(table, _mm256_adds_epu8(index, _mm256_set1_epi8(0x70)));
        }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        _mm256_storeu_si256(vectors + i, symbols[i]);
    }
}

WW_AVX2 void ww_streams_read_quads_avx2(ww_quad quads[WW_PACK_STREAMS], ww_streams *streams) {
    __m256i limits[WW_PACK_LONGEST_CODE];
    for (size_t i = 1; i < WW_PACK_LONGEST_CODE; i++) {
        limits[i] = _mm256_set1_epi16((short)streams->limits[i]);
    }
    __m256i to_rank = in_both_halves(streams->to_rank);
    uint16_t places[WW_PACK_STREAMS];
    for (size_t stream = 0; stream < WW_PACK_STREAMS; stream++) {
        places[stream] = streams->starts[stream] + streams->bits_read[stream] / 8;
    }
    /* Each step is taken by all batches in turn, since a batch alone would wait for itself. */
    batch batches[BATCHES];
    __m256i *bits_read = (__m256i *)streams->bits_read;
    for (size_t i = 0; i < BATCHES; i++) {
        batches[i].bits =
            load_window(streams->bytes, places + i * LANES, _mm256_loadu_si256(bits_read + i));
    }
#pragma GCC unroll 4
    for (size_t index = 0; index < sizeof(ww_quad); index++) {
        for (size_t i = 0; i < BATCHES; i++) {
            read_rank(&batches[i], index, limits, to_rank);
        }
    }
    for (size_t i = 0; i < BATCHES; i++) {
        store_ranks(quads + i * LANES, bits_read + i, &batches[i]);
    }
    for (size_t first = 0; first < WW_PACK_STREAMS; first += 4 * sizeof(__m256i) / sizeof *quads) {
        ranks_to_symbols((__m256i *)quads[first], streams);
    }
}

#endif
