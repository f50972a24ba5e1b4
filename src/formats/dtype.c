#include "formats/dtype.h"

#include "base/numbers.h"
#include "formats/json.h"

#define DTYPE(name, bits) [WW_DTYPE_##name] = {#name, bits, {0, 0}}
#define BLOCKS(name, elements, bytes) [WW_DTYPE_##name] = {#name, 0, {elements, bytes}}

static const struct {
    const char *name;
    unsigned bits;
    ww_dtype_block quantised;
} dtypes[] = {
    DTYPE(BOOL, 8),
    DTYPE(F4, 4),
    DTYPE(F6_E2M3, 6),
    DTYPE(F6_E3M2, 6),
    DTYPE(U8, 8),
    DTYPE(I8, 8),
    DTYPE(F8_E5M2, 8),
    DTYPE(F8_E4M3, 8),
    DTYPE(F8_E8M0, 8),
    DTYPE(F8_E4M3FNUZ, 8),
    DTYPE(F8_E5M2FNUZ, 8),
    DTYPE(I16, 16),
    DTYPE(U16, 16),
    DTYPE(F16, 16),
    DTYPE(BF16, 16),
    DTYPE(I32, 32),
    DTYPE(U32, 32),
    DTYPE(F32, 32),
    DTYPE(C64, 64),
    DTYPE(F64, 64),
    DTYPE(I64, 64),
    DTYPE(U64, 64),
    BLOCKS(Q4_0, 32, 18),
    BLOCKS(Q4_1, 32, 20),
    BLOCKS(Q5_0, 32, 22),
    BLOCKS(Q5_1, 32, 24),
    BLOCKS(Q8_0, 32, 34),
    BLOCKS(Q8_1, 32, 36),
    BLOCKS(Q2_K, 256, 84),
    BLOCKS(Q3_K, 256, 110),
    BLOCKS(Q4_K, 256, 144),
    BLOCKS(Q5_K, 256, 176),
    BLOCKS(Q6_K, 256, 210),
    BLOCKS(Q8_K, 256, 292),
    BLOCKS(IQ2_XXS, 256, 66),
    BLOCKS(IQ2_XS, 256, 74),
    BLOCKS(IQ3_XXS, 256, 98),
    BLOCKS(IQ1_S, 256, 50),
    BLOCKS(IQ4_NL, 32, 18),
    BLOCKS(IQ3_S, 256, 110),
    BLOCKS(IQ2_S, 256, 82),
    BLOCKS(IQ4_XS, 256, 136),
    BLOCKS(IQ1_M, 256, 56),
    BLOCKS(TQ1_0, 256, 54),
    BLOCKS(TQ2_0, 256, 66),
    BLOCKS(MXFP4, 32, 17),
    BLOCKS(NVFP4, 64, 36),
    BLOCKS(Q1_0, 128, 18),
    BLOCKS(Q2_0, 64, 18),
};

const char *ww_dtype_name(ww_dtype dtype) {
    return (unsigned)dtype < WW_COUNT(dtypes) ? dtypes[dtype].name : NULL;
}

unsigned ww_dtype_bits(ww_dtype dtype) {
    return (unsigned)dtype < WW_COUNT(dtypes) ? dtypes[dtype].bits : 0;
}

ww_dtype_block ww_dtype_block_of(ww_dtype dtype) {
    unsigned bits = ww_dtype_bits(dtype);
    if (bits == 0) {
        return ww_dtype_name(dtype) ? dtypes[dtype].quantised : (ww_dtype_block){0, 0};
    }
    uint32_t elements = 1;
    while (elements * bits % 8 != 0) {
        elements *= 2;
    }
    return (ww_dtype_block){elements, elements * bits / 8};
}

bool ww_dtype_find(ww_dtype *dtype, ww_string name) {
    for (unsigned i = 0; i < WW_COUNT(dtypes); i++) {
        if (dtypes[i].bits > 0 && ww_string_is(name, dtypes[i].name)) {
            *dtype = (ww_dtype)i;
            return true;
        }
    }
    return false;
}
