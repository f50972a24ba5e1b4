/* A transfer is one call's worth of gets. Its segments are what the caller asked for; the plan cuts
 * them into chunks, each one read of one file, and queues every chunk on a path. */
#ifndef WW_CORE_TRANSFER_H
#define WW_CORE_TRANSFER_H

#include "base/numbers.h"
#include "core/context.h"

typedef struct ww_segment {
    ww_file *file;
    uint64_t offset;
    uint64_t size;
    char *destination;
    const char *tensor; /* for messages; may be NULL */
} ww_segment;

typedef struct ww_chunk {
    const ww_segment *segments; /* ascending and apart; the outer two may reach past the chunk */
    uint64_t offset;
    uint32_t size;
    uint32_t count;
    bool pinned; /* the file's pin may serve it */
    bool done;
} ww_chunk;

typedef struct ww_transfer ww_transfer;

typedef struct ww_queue {
    ww_job job;
    ww_transfer *transfer;
    ww_path path;
    WW_ARRAY(ww_chunk) chunks;
    atomic_size_t next;
    atomic_bool refused;
} ww_queue;

struct ww_transfer {
    ww_context *context;
    ww_gpu *gpu; /* NULL if the destinations are in host memory */
    ww_io_options options;
    int via;
    uint64_t total;
    unsigned refused; /* a bit for each path that gave up partway */
    ww_queue queues[WW_PATH_COUNT];
    _Atomic(uint64_t) bytes[WW_PATH_COUNT];
    atomic_bool stopped;
    double last_progress_call;

    pthread_mutex_t lock; /* for the two below */
    ww_error error;
    ww_report report;
};

/* One thread's turn at a queue. */
typedef struct ww_turn {
    ww_transfer *transfer;
    ww_queue *queue;
    ww_chunk *current; /* to which a refusal refers */
    double started;
    bool may_give_way;
    bool gave_way;
} ww_turn;

/* Runs the segments, which it may reorder, and returns when none is being written any more. */
ww_status ww_transfer_run(ww_context *context, ww_segment *segments, size_t count,
                          const ww_io_options *options);

/* Queues the bytes that sorted segments hold from `begin` to `end` of their file or files. */
ww_status ww_plan(ww_transfer *transfer, const ww_segment *segments, size_t count, uint64_t begin,
                  uint64_t end);

/* NULL when the queue is empty, the transfer has stopped, or the turn is over. */
ww_chunk *ww_turn_next(ww_turn *turn);

void ww_transfer_note(ww_transfer *transfer, ww_path path, bool used, const char *reason);

/* Counts the chunk's bytes as having arrived over `path`. */
void ww_chunk_finish(ww_transfer *transfer, ww_chunk *chunk, ww_path path);

/* The part of a chunk's segment that lies inside the chunk. */
static inline ww_segment ww_chunk_piece(const ww_chunk *chunk, uint32_t index) {
    ww_segment piece = chunk->segments[index];
    uint64_t begin = ww_max(piece.offset, chunk->offset);
    piece.size = ww_min(piece.offset + piece.size, chunk->offset + chunk->size) - begin;
    piece.destination += begin - piece.offset;
    piece.offset = begin;
    return piece;
}

static inline ww_file *ww_chunk_file(const ww_chunk *chunk) {
    return chunk->segments->file;
}

/* WW_ERR_TRUNCATED, naming the first segment that is cut, unless the file holds them all. */
ww_status ww_segments_check_size(const ww_segment *segments, size_t count, uint64_t file_size);
ww_status ww_chunk_check_size(const ww_chunk *chunk);

/* For a read that went wrong at `offset` in the file: says that the file has shrunk if it has, and
 * otherwise gives `cause`. A `native` code of 0 stands for an early end of file. */
ww_status ww_chunk_fail(const ww_chunk *chunk, uint64_t offset, int native, const char *cause);

#endif
