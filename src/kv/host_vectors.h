/* Arithmetic on one head's vector, on the CPU. Sizes are multiples of 64. */
#ifndef WW_KV_HOST_VECTORS_H
#define WW_KV_HOST_VECTORS_H

#include <stddef.h>
#include <warpway/dtype.h>

#define WW_MOST_HEAD_SIZE 256

/* From F32, BF16, F16 or F8_E4M3. */
void ww_vector_widen(float *wide, const void *vector, ww_dtype dtype, size_t size);

/* To F32, BF16 or F16, after multiplying by `factor`. */
void ww_vector_narrow(void *vector, ww_dtype dtype, const float *wide, float factor, size_t size);

/* To F8_E4M3. Returns the scale, which is 0 for a vector of zeros. */
float ww_vector_quantise(uint8_t *codes, const float *wide, size_t size);

float ww_vector_dot(const float *one, const float *other, size_t size);

/* The largest dot product of `query` with a vector that lies between two of BF16. */
float ww_vector_bound(const float *query, const uint16_t *largest, const uint16_t *smallest,
                      size_t size);

/* sum = kept * sum + weight * vector */
void ww_vector_blend(float *sum, float kept, const float *vector, float weight, size_t size);

#endif
