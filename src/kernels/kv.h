/* What the host and the kernels agree on about a KV store's pages.
 *
 * A page is a slice for each head. A slice is its keys, [page_tokens][head_size], then its values,
 * and for FP8 the F32 scales of those keys and then of those values. */
#ifndef WW_KERNELS_KV_H
#define WW_KERNELS_KV_H

#include <warpway/kv.h>

#ifdef __CUDACC__
#define WW_KV_INLINE static __host__ __device__ __forceinline__
#else
#define WW_KV_INLINE static inline
#endif

/* A page's place is 0 if it is not allocated, and the device's pointer to it if there is one.
 * Otherwise it is an offset in the file's or the peer's endpoint, with these bits. */
#define WW_PLACE_FAR (UINT64_C(1) << 63)
#define WW_PLACE_ON_PEER (UINT64_C(1) << 62)

typedef enum ww_kv_fault_kind {
    WW_KV_NO_FAULT,
    WW_KV_BAD_LENGTH, /* the value is the length */
    WW_KV_BAD_PAGE,   /* the id, out of range or not allocated */
    WW_KV_FAILED_IO,  /* the page's id; the heap has the cause */
    WW_KV_MOVED_AWAY  /* the id of a page that became far while attention was queued */
} ww_kv_fault_kind;

typedef struct ww_kv_pages {
    uint64_t *places; /* by page id, in device memory */
    /* [page][head][2][head_size] in BF16: the keys' largest elements, then smallest; or NULL. */
    uint16_t *summaries;
    uint64_t *fault;    /* one ww_kv_fault_word, in pinned memory */
    uint64_t gpu_start; /* the places of the GPU's own tier */
    uint64_t gpu_size;
    uint64_t page_size;
    uint32_t count;
    uint32_t heads;
    uint32_t head_size;
    uint32_t page_tokens;
    uint32_t slice_size;
    ww_dtype dtype;
    ww_endpoint file;
    ww_endpoint peer;
} ww_kv_pages;

/* One word, so that a plain store reports it whole. */
WW_KV_INLINE uint64_t ww_kv_fault_word(ww_kv_fault_kind kind, uint32_t sequence, int32_t value) {
    return ((uint64_t)kind << 56) | ((uint64_t)sequence << 32) | (uint32_t)value;
}

WW_KV_INLINE uint64_t ww_kv_place(const ww_kv_pages *pages, ww_page page) {
#ifdef __CUDA_ARCH__
    return (uint32_t)page < pages->count ? __ldcg(pages->places + page) : 0;
#else
    return (uint32_t)page < pages->count ? pages->places[page] : 0;
#endif
}

WW_KV_INLINE ww_address ww_kv_far_address(const ww_kv_pages *pages, uint64_t place,
                                          uint64_t offset) {
    ww_address address = {place & WW_PLACE_ON_PEER ? pages->peer : pages->file,
                          (place & (WW_PLACE_ON_PEER - 1)) + offset};
    return address;
}

WW_KV_INLINE bool ww_kv_length_is_valid(const ww_kv_pages *pages, const ww_sequences *sequences,
                                        int32_t length) {
    return length > 0 && (uint32_t)length <= sequences->width * pages->page_tokens;
}

#ifdef __CUDACC__
static __device__ void ww_kv_report(const ww_kv_pages &pages, ww_kv_fault_kind kind,
                                    uint32_t sequence, int32_t value) {
    *(volatile uint64_t *)pages.fault = ww_kv_fault_word(kind, sequence, value);
}
#endif

#endif
