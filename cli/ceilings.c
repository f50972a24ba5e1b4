#include "ceilings.h"

#include "cli.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (UINT64_C(1) << 20)

static char *touched_buffer(uint64_t size) {
    char *buffer = aligned_alloc(2 * MIB, size);
    if (buffer) {
        madvise(buffer, size, MADV_HUGEPAGE);
        memset(buffer, 0x5A, size);
    }
    return buffer;
}

ww_status ceiling_link(double *rate, ww_context *context) {
    const uint64_t size = 256 * MIB;
    *rate = 0;
    char *host = strcmp(ww_context_device(context), "cpu") != 0 ? touched_buffer(size) : NULL;
    if (!host) {
        return WW_OK;
    }
    void *device = NULL;
    ww_status status = ww_buffer_register(context, host, size);
    bool registered = status == WW_OK;
    if (registered) {
        status = ww_memory_alloc(&device, context, size);
    }
    for (int i = 0; i < 16 && status == WW_OK; i++) {
        double start = seconds_now();
        status = ww_memory_copy(context, device, host, size);
        double this_rate = (double)size / (seconds_now() - start);
        *rate = this_rate > *rate ? this_rate : *rate;
    }
    ww_memory_free(context, device);
    if (registered) {
        ww_buffer_unregister(context, host);
    }
    free(host);
    return status;
}

typedef struct sweep {
    const ww_model *model;
    int *descriptors;
    char *buffers;
    uint64_t block;
    atomic_uint next_buffer;
    _Atomic(uint64_t) next_block; /* counted through all the files */
    _Atomic(uint64_t) bytes;
    atomic_bool failed;
} sweep;

static void *read_blocks(void *argument) {
    sweep *self = argument;
    char *buffer = self->buffers + (self->next_buffer++ * self->block);
    uint64_t block = self->next_block++;
    uint64_t first = 0;
    for (size_t shard = 0; shard < ww_model_shard_count(self->model); shard++) {
        uint64_t end = first + (ww_model_shard(self->model, shard)->bytes / self->block) + 1;
        for (; block < end && !self->failed; block = self->next_block++) {
            ssize_t got = pread(self->descriptors[shard], buffer, self->block,
                                (off_t)((block - first) * self->block));
            self->failed |= got < 0;
            self->bytes += (uint64_t)got;
        }
        first = end;
    }
    return NULL;
}

static double time_sweep(sweep *self, unsigned readers) {
    pthread_t threads[128];
    unsigned started = 0;
    double start = seconds_now();
    while (started < readers && pthread_create(&threads[started], NULL, read_blocks, self) == 0) {
        started++;
    }
    while (started > 0) {
        pthread_join(threads[--started], NULL);
    }
    return self->failed ? 0 : (double)self->bytes / (seconds_now() - start);
}

double ceiling_disk(const ww_model *model, unsigned way) {
    static const struct {
        unsigned readers;
        uint64_t block;
    } ways[CEILING_DISK_WAYS] = {{64, 4 * MIB}, {128, MIB}, {16, 8 * MIB}};
    size_t shards = ww_model_shard_count(model);
    sweep self = {.model = model,
                  .descriptors = calloc(shards + 1, sizeof(int)),
                  .buffers = touched_buffer(ways[way].readers * ways[way].block),
                  .block = ways[way].block};
    double rate = 0;
    if (self.descriptors && self.buffers) {
        for (size_t i = 0; i < shards; i++) {
            self.descriptors[i] =
                open(ww_model_shard(model, i)->path, O_RDONLY | O_DIRECT | O_CLOEXEC);
        }
        rate = time_sweep(&self, ways[way].readers);
        for (size_t i = 0; i < shards; i++) {
            close(self.descriptors[i]);
        }
    }
    free(self.buffers);
    free(self.descriptors);
    return rate;
}
