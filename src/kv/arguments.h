/* Checks of the arguments that the calls of compute.h share. */
#ifndef WW_KV_ARGUMENTS_H
#define WW_KV_ARGUMENTS_H

#include "kv/compute.h"

#define WW_KV_MOST_TOKENS (UINT32_C(1) << 30)
#define WW_KV_VECTOR_ALIGNMENT 16

/* One that a call was given. With a size of 0 it is not looked at. */
typedef struct ww_kv_array {
    const char *name;
    const void *start;
    uint64_t size;
    unsigned alignment;
} ww_kv_array;

/* Enters the context if all are aligned and in its device's memory. Follow it with
 * ww_context_leave. */
ww_status ww_kv_enter_with(ww_context *context, const ww_kv_array *arrays, size_t count);

static inline ww_kv_array ww_kv_table_array(const ww_sequences *sequences) {
    return (ww_kv_array){"the page table", sequences->pages,
                         (uint64_t)sequences->count * sequences->width * sizeof(ww_page),
                         sizeof(ww_page)};
}

static inline ww_kv_array ww_kv_lengths_array(const ww_sequences *sequences) {
    return (ww_kv_array){"the array of lengths", sequences->lengths,
                         sequences->count * sizeof(int32_t), sizeof(int32_t)};
}

/* Refuses a store of blocks, and one that was inherited through fork. */
ww_status ww_kv_check_store(const ww_kv *kv);

ww_status ww_kv_check_batch_size(uint32_t sequences);
ww_status ww_kv_check_sequences(const ww_kv *kv, const ww_sequences *sequences);

/* Of queries or tokens. `what` is a plural, as in "the queries". */
ww_status ww_kv_check_vector_dtype(const ww_kv *kv, const char *what, ww_dtype dtype);

/* F32, BF16 or F16. */
ww_status ww_kv_check_float_dtype(const char *what, ww_dtype dtype);

#endif
