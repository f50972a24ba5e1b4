/* A context's snapshot pool: host memory, pinned in a GPU context, that is kept until the context
 * is trimmed. It holds one snapshot at a time. */
#ifndef WW_CORE_SNAPSHOT_H
#define WW_CORE_SNAPSHOT_H

#include "core/context.h"

void ww_snapshot_pool_init(ww_snapshot_pool *pool);
/* Frees the memory, unless a snapshot holds it. */
void ww_snapshot_pool_trim(ww_context *context);

/* Waits until the pool is free, and holds it until ww_snapshot_release, which any thread may call.
 * Only the `progress` of the options, which may cancel the wait, is used. */
ww_status ww_snapshot_acquire(ww_context *context, const ww_io_options *options);
void ww_snapshot_release(ww_context *context);

/* Copies host and GPU spans into the pool, back to back, after earlier work on `stream`. `copy`
 * receives the start. Together they must not exceed settings.snapshot_size. */
ww_status ww_snapshot_take(const char **copy, ww_context *context, const ww_span *spans,
                           size_t count, void *stream);

#endif
