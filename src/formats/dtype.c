#include "formats/dtype.h"

#include "base/numbers.h"
#include "formats/json.h"

#define DTYPE(name, bits) [WW_DTYPE_##name] = {#name, bits}

static const struct {
    const char *name;
    unsigned bits;
} dtypes[] = {
    DTYPE(BOOL, 8),    DTYPE(F4, 4),          DTYPE(F6_E2M3, 6),     DTYPE(F6_E3M2, 6),
    DTYPE(U8, 8),      DTYPE(I8, 8),          DTYPE(F8_E5M2, 8),     DTYPE(F8_E4M3, 8),
    DTYPE(F8_E8M0, 8), DTYPE(F8_E4M3FNUZ, 8), DTYPE(F8_E5M2FNUZ, 8), DTYPE(I16, 16),
    DTYPE(U16, 16),    DTYPE(F16, 16),        DTYPE(BF16, 16),       DTYPE(I32, 32),
    DTYPE(U32, 32),    DTYPE(F32, 32),        DTYPE(C64, 64),        DTYPE(F64, 64),
    DTYPE(I64, 64),    DTYPE(U64, 64),
};

const char *ww_dtype_name(ww_dtype dtype) {
    return (unsigned)dtype < WW_COUNT(dtypes) ? dtypes[dtype].name : NULL;
}

unsigned ww_dtype_bits(ww_dtype dtype) {
    return (unsigned)dtype < WW_COUNT(dtypes) ? dtypes[dtype].bits : 0;
}

ww_dtype_block ww_dtype_block_of(ww_dtype dtype) {
    unsigned bits = ww_dtype_bits(dtype);
    uint32_t elements = bits > 0;
    while (elements * bits % 8 != 0) {
        elements *= 2;
    }
    return (ww_dtype_block){elements, elements * bits / 8};
}

bool ww_dtype_find(ww_dtype *dtype, ww_string name) {
    for (unsigned i = 0; i < WW_COUNT(dtypes); i++) {
        if (ww_string_is(name, dtypes[i].name)) {
            *dtype = (ww_dtype)i;
            return true;
        }
    }
    return false;
}
