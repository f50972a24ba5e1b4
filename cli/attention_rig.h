/* What one case of bench attention runs on: a context, memory, and a store with its file and peer.
 * After a failure, which is noted in the case, every call here does nothing. */
#ifndef WARPWAY_CLI_ATTENTION_RIG_H
#define WARPWAY_CLI_ATTENTION_RIG_H

#include "attention_case.h"

#define RIG_MOST_BUFFERS 32

typedef struct attention_rig {
    attention_case *entry;
    const arguments *given;
    ww_context *context;
    void *stream; /* NULL on the CPU */
    ww_kv *kv;
    ww_page *pages; /* all the store's, shuffled */
    ww_meeting *meeting;
    ww_heap *heaps[2];
    int file;
    struct {
        void *memory;
        bool on_device;
    } buffers[RIG_MOST_BUFFERS];
    size_t buffer_count;
} attention_rig;

/* The options give a shape or a block size. The store's `count` pages lie where the case says. */
void attention_rig_open(attention_rig *rig, const ww_kv_options *options, uint64_t count);
void attention_rig_close(attention_rig *rig);

bool attention_rig_is_good(const attention_rig *rig);
/* Notes the library's message if `status` is a failure. Returns attention_rig_is_good. */
bool attention_rig_try(attention_rig *rig, ww_status status);

/* Memory that lasts until the rig is closed; NULL after a failure. The host's is zeroed, and the
 * device's holds `initial`, or without that has every bit set. */
void *attention_rig_host(attention_rig *rig, uint64_t size);
void *attention_rig_device(attention_rig *rig, const void *initial, uint64_t size);

/* A copy of device memory in the host's, likewise. */
void *attention_rig_fetch(attention_rig *rig, const void *memory, uint64_t size);

/* Gives each call the next `turn`, from 0 up. With `queued`, many calls precede each wait. */
attention_timing attention_rig_time(attention_rig *rig, ww_status (*call)(void *, uint64_t turn),
                                    void *shared, bool queued);

#endif
