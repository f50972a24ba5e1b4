/* Loads from threads of the host, on a host heap. */
#include "issuers.h"

#include <pthread.h>
#include <stdlib.h>

#define MANY 32

typedef ww_heap *issuer;

static ww_status get_value(uint64_t *value, issuer heap, const void *word, int peer,
                           unsigned size) {
    return ww_heap_get_value(value, heap, ww_heap_at(heap, word, peer), size, WW_BLOCKING);
}

static ww_status put_value(issuer heap, const uint32_t *word, int peer, uint32_t value) {
    return ww_heap_put_value(heap, ww_heap_at(heap, word, peer), value, 4, WW_NONBLOCKING);
}

static ww_status update(uint64_t *old, issuer heap, const uint64_t *word, int peer, ww_atomic_op op,
                        uint64_t operand, uint64_t expected) {
    return ww_heap_atomic(old, heap, ww_heap_at(heap, word, peer), 8, op, operand, expected,
                          old ? WW_BLOCKING : WW_NONBLOCKING);
}

static ww_status start_put(issuer heap, const void *to, int peer, const void *from) {
    return ww_heap_put(heap, ww_heap_at(heap, to, peer), from, PIECE, WW_NONBLOCKING);
}

static ww_status start_get(issuer heap, void *to, const void *from, int peer) {
    return ww_heap_get(heap, to, ww_heap_at(heap, from, peer), PIECE, WW_NONBLOCKING);
}

static ww_status quiet(issuer heap) {
    return ww_heap_quiet(heap, WW_BLOCKING);
}

#include "load.h"

typedef struct share {
    pthread_t thread;
    ww_heap *heap;
    load work;
    unsigned number;
    ww_status status;
} share;

static void *run_thread(void *argument) {
    share *self = argument;
    self->status = run_share(self->heap, self->work, self->number);
    return NULL;
}

static ww_status run(ww_heap *heap, load work) {
    share shares[MANY];
    for (unsigned i = 0; i < work.threads; i++) {
        shares[i] = (share){.heap = heap, .work = work, .number = i};
        if (pthread_create(&shares[i].thread, NULL, run_thread, &shares[i]) != 0) {
            abort();
        }
    }
    ww_status status = WW_OK;
    for (unsigned i = 0; i < work.threads; i++) {
        pthread_join(shares[i].thread, NULL);
        status = status == WW_OK ? shares[i].status : status;
    }
    return status;
}

static void encode(encoding *encodings, unsigned count) {
    for (encoding *each = encodings; each < encodings + count; each++) {
        each->entry = wwi_mlx5_encode(each->queue_pair, each->index, each->request);
    }
}

static const char *prepare(void) {
    return NULL;
}

const issuers host_issuers = {"cpu", MANY, prepare, run, encode};
