/* What the tests of chunks and of recasts share. */
#ifndef WW_TESTS_CODEC_SUPPORT_H
#define WW_TESTS_CODEC_SUPPORT_H

#include "support.h"

#include "codec/simd.h"

#define GAP 32 /* guard bytes between neighbours */

typedef enum way {
    BASELINE,
    FASTEST,
    CONTEXT
} way;

static const char *const way_names[] = {"baseline", "fastest", "context"};

static way first_way(void) {
    return on_gpu ? CONTEXT : BASELINE;
}

static bool uses_avx2(way how) {
    return how == FASTEST && ww_has_avx2();
}

/* Most of the test's time is spent here, where the sanitizers have nothing to find. */
#define REFERENCE __attribute__((no_sanitize("address", "undefined"))) static

REFERENCE uint32_t up_to_16(uint32_t size) {
    return (size + 15) / 16 * 16;
}

REFERENCE uint32_t element_at(const uint8_t *bytes, unsigned width) {
    uint32_t element = 0;
    for (unsigned i = 0; i < width; i++) {
        element |= (uint32_t)bytes[i] << 8 * i;
    }
    return element;
}

REFERENCE void set_element(uint8_t *bytes, unsigned width, uint32_t element) {
    for (unsigned i = 0; i < width; i++) {
        bytes[i] = (uint8_t)(element >> 8 * i);
    }
}

#endif
