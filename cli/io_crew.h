/* Threads that issue gets or puts, each with its own batch or stream. */
#ifndef WARPWAY_CLI_IO_CREW_H
#define WARPWAY_CLI_IO_CREW_H

#include <warpway/warpway.h>

typedef enum issuer {
    ISSUER_BLOCKING,
    ISSUER_BATCH,
    ISSUER_STREAM
} issuer;

typedef struct workload {
    const char *via;
    ww_operation operation;
    issuer issuer;
    unsigned threads;
    uint64_t block;
    uint64_t depth; /* the most that one thread has in flight */
} workload;

/* The library's message belongs to a thread and does not last; this does. */
typedef struct outcome {
    ww_status status;
    char message[1024];
} outcome;

/* Keeps the first failure, with the library's message if `message` is NULL. Returns whether
 * there has been none. */
bool outcome_note(outcome *self, ww_status status, const char *message);

/* Request i moves a block between `memory + i * block` and `offsets[i]`. */
typedef struct request_list {
    char *memory;
    uint64_t *offsets;
    double *latencies; /* receives each one's seconds */
    size_t count;
} request_list;

typedef struct crew crew;

/* Returns NULL on failure. */
crew *crew_create(outcome *result, ww_context *context, ww_endpoint endpoint, workload work);

/* Gives each thread an equal run of the requests, and waits for them all. */
bool crew_run(outcome *result, crew *self, request_list requests);

/* What `path` has carried since the crew was created. */
uint64_t crew_bytes(const crew *self, ww_path path);

void crew_destroy(crew *self);

#endif
