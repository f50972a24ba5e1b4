/* Chunks go in batches: a thread packs the next while the caller writes the last. */
#include "model/packer.h"

#include "base/thread.h"
#include "base/trace.h"
#include "codec/codec.h"
#include "core/scratch.h"

#include <stdlib.h>

#define BATCH_BYTES (32 * WW_MIB)
#define BATCH_CHUNKS 4096

/* A host copy of a chunk that cannot be packed where it is. */
typedef struct held_chunk {
    uint64_t filled;
    char bytes[];
} held_chunk;

typedef struct batch_item {
    size_t shard;
    uint64_t chunk; /* in the layout */
    bool on_gpu;
    const ww_pack_task *task;
    held_chunk *held;
} batch_item;

/* Its pairs are for the host and for the GPU. */
typedef struct batch {
    ww_context *context;
    ww_scratch *scratch[2];
    char *room[2]; /* their memory, or NULL */
    ww_error error;
    uint64_t room_used;
    size_t count;
    size_t task_counts[2];
    batch_item items[BATCH_CHUNKS];
    ww_pack_task tasks[2][BATCH_CHUNKS];
} batch;

struct ww_packer {
    ww_layout *layout;
    ww_shard_writer *writer;
    uint64_t batch_bytes;
    held_chunk **waiting; /* for each chunk of the layout */
    size_t waiting_count;
    batch batches[2];
    ww_extent extents[BATCH_CHUNKS];
};

/* What is left of a call's pieces. */
typedef struct cursor {
    const ww_piece *piece;
    const ww_piece *end;
    uint64_t taken;
} cursor;

ww_status ww_packer_create(ww_packer **packer, ww_layout *layout, ww_shard_writer *writer) {
    ww_packer *self = *packer = calloc(1, sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->layout = layout;
    self->writer = writer;
    self->batch_bytes = ww_min((layout->chunk_count + 1) * WW_PACK_CHUNK, BATCH_BYTES);
    self->waiting = (held_chunk **)calloc(layout->chunk_count + 1, sizeof(held_chunk *));
    return self->waiting ? WW_OK : ww_fail_memory();
}

static void empty(batch *work) {
    for (size_t i = 0; i < work->count; i++) {
        free(work->items[i].held);
    }
    work->room_used = work->count = work->task_counts[0] = work->task_counts[1] = 0;
}

void ww_packer_destroy(ww_packer *packer) {
    if (!packer) {
        return;
    }
    for (uint64_t chunk = 0; packer->waiting_count > 0; chunk++) {
        packer->waiting_count -= packer->waiting[chunk] != NULL;
        free(packer->waiting[chunk]);
    }
    free((void *)packer->waiting);
    free(packer);
}

static ww_status copy_to_host(char *destination, ww_context *context, const ww_piece *part) {
    if (!part->on_gpu) {
        memcpy(destination, part->data, part->size);
        return WW_OK;
    }
    WW_TRY(ww_context_enter(context));
    ww_status status =
        ww_gpu_copy(context->gpu, WW_GPU_FETCHES, destination, part->data, part->size);
    if (status == WW_OK) {
        status = ww_gpu_queue_wait(context->gpu, WW_GPU_FETCHES);
    }
    ww_context_leave(context);
    return status;
}

/* Gives the chunk once it is whole, and until then NULL. */
static ww_status hold(held_chunk **whole, ww_packer *self, ww_context *context, uint64_t chunk,
                      uint64_t chunk_size, const ww_piece *part) {
    held_chunk *held = self->waiting[chunk];
    if (!held) {
        held = self->waiting[chunk] = malloc(sizeof *held + chunk_size);
        if (!held) {
            return ww_fail_memory();
        }
        held->filled = 0;
        self->waiting_count++;
    }
    WW_TRY(copy_to_host(held->bytes + (part->offset % WW_PACK_CHUNK), context, part));
    held->filled += part->size;
    if (held->filled == chunk_size) {
        *whole = held;
        self->waiting[chunk] = NULL;
        self->waiting_count--;
    }
    return WW_OK;
}

/* `part` lies within one chunk. */
static ww_status add_part(batch *work, ww_packer *self, const ww_piece *part) {
    const ww_tensor *tensor = &self->layout->tensors[part->tensor];
    uint64_t chunk = self->layout->first_chunks[part->tensor] + (part->offset / WW_PACK_CHUNK);
    uint64_t size =
        ww_min(tensor->bytes - ww_round_down(part->offset, WW_PACK_CHUNK), WW_PACK_CHUNK);
    uint16_t width = ww_packed_width(tensor->dtype);
    held_chunk *held = NULL;
    if (part->size < size || (uintptr_t)part->data % width != 0 || !work->room[part->on_gpu]) {
        WW_TRY(hold(&held, self, work->context, chunk, size, part));
        if (!held) {
            return WW_OK;
        }
    }
    bool on_gpu = part->on_gpu && !held;
    ww_pack_task *task = &work->tasks[on_gpu][work->task_counts[on_gpu]++];
    *task = (ww_pack_task){.plain = (uintptr_t)(held ? held->bytes : part->data),
                           .stored = (uintptr_t)work->room[on_gpu] + work->room_used,
                           .plain_size = (uint32_t)size,
                           .width = width};
    work->room_used += ww_round_up(size, WW_PACK_GROUP);
    work->items[work->count++] = (batch_item){tensor->shard, chunk, on_gpu, task, held};
    return WW_OK;
}

static ww_status fill(batch *work, ww_packer *self, cursor *rest) {
    empty(work);
    while (rest->piece < rest->end && work->count < BATCH_CHUNKS &&
           work->room_used + WW_PACK_CHUNK <= self->batch_bytes) {
        ww_piece part = *rest->piece;
        part.offset += rest->taken;
        part.data += rest->taken;
        part.size = ww_min(part.size - rest->taken, WW_PACK_CHUNK - (part.offset % WW_PACK_CHUNK));
        WW_TRY(add_part(work, self, &part));
        rest->taken += part.size;
        if (rest->taken == rest->piece->size) {
            *rest = (cursor){rest->piece + 1, rest->end, 0};
        }
    }
    return WW_OK;
}

static void *pack(void *argument) {
    batch *work = argument;
    work->error.status = WW_OK;
    for (int on_gpu = 0; on_gpu < 2 && work->error.status == WW_OK; on_gpu++) {
        size_t count = work->task_counts[on_gpu];
        if (count > 0 && ww_pack_run(work->context, on_gpu, work->tasks[on_gpu], count) != WW_OK) {
            work->error = *ww_error_last();
        }
    }
    return NULL;
}

/* Progress counts plain bytes, and so moves only when a batch has been written. */
static ww_status append(ww_packer *self, const batch *work, const ww_io_options *io) {
    WW_TRY(ww_error_recall(&work->error));
    ww_progress *progress = &self->writer->progress;
    uint64_t plain_bytes = 0;
    for (size_t i = 0; i < work->count; i++) {
        const batch_item *item = &work->items[i];
        const ww_pack_task *task = item->task;
        ww_layout_shard *shard = &self->layout->shards.items[item->shard];
        self->layout->entries[item->chunk] =
            (ww_packed_entry){shard->size, task->stored_size,
                              task->crc ^ (uint32_t)(item->chunk - shard->first_chunk)};
        self->extents[i] = (ww_extent){item->shard, shard->size, task->stored_size,
                                       (const char *)task->stored, item->on_gpu};
        shard->size += task->stored_size;
        plain_bytes += task->plain_size;
    }
    WW_TRY(
        ww_shard_writer_put_extents(self->writer, work->context, self->extents, work->count, io));
    progress->before += plain_bytes;
    return !io->progress || io->progress(io->progress_user, progress->before, progress->total)
               ? WW_OK
               : ww_fail(WW_ERR_CANCELED, "canceled by the progress callback");
}

static ww_status put_batches(ww_packer *self, cursor rest, const ww_io_options *io) {
    WW_TRY(fill(self->batches, self, &rest));
    pack(self->batches);
    for (size_t turn = 0; self->batches[turn].count > 0; turn = 1 - turn) {
        batch *next = &self->batches[1 - turn];
        WW_TRY(fill(next, self, &rest));
        pthread_t thread;
        bool beside = next->count > 0 && ww_thread_start(&thread, pack, next) == WW_OK;
        if (!beside) {
            pack(next);
        }
        ww_status status = append(self, &self->batches[turn], io);
        if (beside) {
            pthread_join(thread, NULL);
        }
        WW_TRY(status);
    }
    return WW_OK;
}

/* If the GPU cannot pack, or has no room to, it gets none. Its chunks then go through the host. */
static ww_status take_scratch(batch *work, uint64_t size, bool for_gpu) {
    ww_context *context = work->context;
    WW_TRY(ww_scratch_take(&work->scratch[0], context, WW_SCRATCH_HOST, size));
    ww_status status = for_gpu && !*ww_gpu_about(context->gpu)->kernel_fault
                           ? ww_scratch_take(&work->scratch[1], context, WW_SCRATCH_GPU, size)
                           : WW_OK;
    work->room[0] = work->scratch[0]->memory;
    work->room[1] = work->scratch[1] ? work->scratch[1]->memory : NULL;
    return status == WW_ERR_NO_MEMORY ? WW_OK : status;
}

static void return_scratch(batch *work) {
    empty(work);
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        ww_scratch_return(work->context, work->scratch[on_gpu]);
        work->scratch[on_gpu] = NULL;
    }
}

ww_status ww_packer_put(ww_packer *packer, ww_context *context, const ww_piece *pieces,
                        size_t count, const ww_io_options *options) {
    WW_TRACE("warpway pack tensors");
    if (count == 0) {
        return WW_OK;
    }
    bool some_on_gpu = false;
    for (size_t i = 0; i < count; i++) {
        some_on_gpu |= pieces[i].on_gpu;
    }
    ww_status status = WW_OK;
    for (batch *work = packer->batches; work < packer->batches + 2 && status == WW_OK; work++) {
        work->context = context;
        status = take_scratch(work, packer->batch_bytes, some_on_gpu);
    }
    if (status == WW_OK) {
        status = put_batches(packer, (cursor){pieces, pieces + count, 0}, options);
    }
    return_scratch(&packer->batches[0]);
    return_scratch(&packer->batches[1]);
    return status;
}
