/* The calls of attention.h and the token calls of kv.h, once their arguments have been checked: on
 * the CPU, or by launching kernels in a context that has been entered. */
#ifndef WW_KV_COMPUTE_H
#define WW_KV_COMPUTE_H

#include "kv/kv.h"

#include <warpway/attention.h>

/* `scale` is no longer 0. */
ww_status ww_attend_on_host(ww_kv *kv, const ww_attention *attention);
ww_status ww_attend_on_gpu(ww_kv *kv, const ww_attention *attention, void *stream);
uint64_t ww_attend_gpu_workspace(ww_kv *kv, uint32_t sequences, uint32_t query_heads);

/* WW_PUT appends, and WW_GET reads. */
ww_status ww_tokens_on_host(ww_kv *kv, ww_operation operation, const ww_sequences *sequences,
                            const ww_tokens *tokens);
ww_status ww_tokens_on_gpu(ww_kv *kv, ww_operation operation, const ww_sequences *sequences,
                           const ww_tokens *tokens, void *stream);

ww_status ww_merge_on_host(void *output, ww_dtype dtype, float *lse,
                           const ww_attention_parts *parts);
ww_status ww_merge_on_gpu(ww_context *context, void *output, ww_dtype dtype, float *lse,
                          const ww_attention_parts *parts, void *stream);

ww_status ww_score_on_host(ww_kv *kv, float *scores, bool per_head, const ww_sequences *sequences,
                           const ww_queries *queries);
ww_status ww_score_on_gpu(ww_kv *kv, float *scores, bool per_head, const ww_sequences *sequences,
                          const ww_queries *queries, void *stream);

ww_status ww_top_k_on_host(ww_context *context, int32_t *indices, const ww_scores *scores,
                           uint32_t k);
ww_status ww_top_k_on_gpu(ww_context *context, int32_t *indices, const ww_scores *scores,
                          uint32_t k, void *stream);

#endif
