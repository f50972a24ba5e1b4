#include "codec/huffman.h"

#include <stdlib.h>
#include <string.h>

#define LISTS WW_PACK_LONGEST_CODE

/* A leaf is a count above a symbol, so that leaves sort by both. */
static int compare_leaves(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

/* Makes the next list of package-merge, and returns its size. */
static unsigned merge(uint32_t *next, bool *is_leaf, const int32_t *leaves, unsigned leaf_count,
                      const uint32_t *list, unsigned size) {
    unsigned leaf = 0;
    unsigned pair = 0;
    unsigned total = leaf_count + size / 2;
    for (unsigned i = 0; i < total; i++) {
        uint32_t sum = pair + 1 < size ? list[pair] + list[pair + 1] : UINT32_MAX;
        uint32_t count = leaf < leaf_count ? (uint32_t)leaves[leaf] >> 8 : UINT32_MAX;
        is_leaf[i] = count <= sum;
        next[i] = is_leaf[i] ? count : sum;
        leaf += is_leaf[i];
        pair += is_leaf[i] ? 0 : 2;
    }
    return total;
}

void ww_huffman_choose(ww_huffman *code, const uint32_t counts[WW_SYMBOLS]) {
    int32_t leaves[WW_SYMBOLS];
    unsigned leaf_count = 0;
    memset(code, 0, sizeof *code);
    for (unsigned symbol = 0; symbol < WW_SYMBOLS; symbol++) {
        if (counts[symbol]) {
            code->lowest = leaf_count ? code->lowest : symbol;
            code->highest = symbol;
            leaves[leaf_count++] = (int32_t)(counts[symbol] << 8 | symbol);
        }
    }
    if (leaf_count < 2) {
        return;
    }
    qsort(leaves, leaf_count, sizeof *leaves, compare_leaves);

    uint32_t lists[2][2 * WW_SYMBOLS];
    bool is_leaf[LISTS][2 * WW_SYMBOLS];
    unsigned size = 0;
    for (unsigned i = 0; i < LISTS; i++) {
        size = merge(lists[i % 2], is_leaf[i], leaves, leaf_count, lists[1 - i % 2], size);
    }
    unsigned taken = 2 * leaf_count - 2;
    for (unsigned i = LISTS; i-- > 0;) {
        unsigned leaf = 0;
        for (unsigned item = 0; item < taken; item++) {
            if (is_leaf[i][item]) {
                code->lengths[(uint8_t)leaves[leaf++]]++;
            }
        }
        taken = 2 * (taken - leaf);
    }
}

bool ww_huffman_is_sound(const ww_huffman *code) {
    if (code->lowest == code->highest) {
        return code->lengths[code->lowest] == 0;
    }
    unsigned used = 0;
    for (unsigned symbol = code->lowest; symbol <= code->highest; symbol++) {
        unsigned length = code->lengths[symbol];
        if (length > WW_PACK_LONGEST_CODE) {
            return false;
        }
        used += length ? WW_CODE_SPACE >> length : 0;
    }
    return used == WW_CODE_SPACE;
}

void ww_huffman_assign(uint16_t prefixes[WW_SYMBOLS], const ww_huffman *code) {
    unsigned with_length[WW_PACK_LONGEST_CODE + 1] = {0};
    unsigned next[WW_PACK_LONGEST_CODE + 1] = {0};
    for (unsigned symbol = code->lowest; symbol <= code->highest; symbol++) {
        with_length[code->lengths[symbol]]++;
    }
    for (unsigned length = 1; length < WW_PACK_LONGEST_CODE; length++) {
        next[length + 1] = next[length] + with_length[length] * (WW_CODE_SPACE >> length);
    }
    for (unsigned symbol = code->lowest; symbol <= code->highest; symbol++) {
        unsigned length = code->lengths[symbol];
        if (length) {
            prefixes[symbol] = (uint16_t)next[length];
            next[length] += WW_CODE_SPACE >> length;
        }
    }
}
