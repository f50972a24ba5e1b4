#include "io_crew.h"

#include "cli.h"
#include "parallel.h"

#include <stdlib.h>

typedef struct member {
    ww_io_options options;
    ww_batch *batch;
    ww_request *submissions;
    ww_completion *completions;
    ww_stream *stream;
    outcome result;
} member;

struct crew {
    ww_context *context;
    ww_endpoint endpoint;
    workload work;
    request_list requests;
    member members[];
};

bool outcome_note(outcome *self, ww_status status, const char *message) {
    if (self->status == WW_OK && status != WW_OK) {
        self->status = status;
        snprintf(self->message, sizeof self->message, "%s", message ? message : ww_error_message());
    }
    return self->status == WW_OK;
}

static ww_request request_at(const crew *self, size_t index) {
    return (ww_request){self->work.operation,
                        self->requests.memory + (index * self->work.block),
                        {self->endpoint, self->requests.offsets[index]},
                        self->work.block,
                        index};
}

static void issue_blocking(const crew *self, member *own, size_t next, size_t end) {
    for (double start = seconds_now(); next < end && own->result.status == WW_OK; next++) {
        ww_request one = request_at(self, next);
        ww_status status =
            one.operation == WW_GET
                ? ww_get(self->context, one.memory, one.address, one.size, &own->options)
                : ww_put(self->context, one.address, one.memory, one.size, &own->options);
        outcome_note(&own->result, status, NULL);
        double now = seconds_now();
        self->requests.latencies[next] = now - start;
        start = now;
    }
}

/* Tops the batch up whenever half of it has completed. */
static void issue_batches(const crew *self, member *own, size_t next, size_t end) {
    size_t depth = self->work.depth;
    double *latencies = self->requests.latencies;
    for (size_t flying = 0; (next < end || flying > 0) && own->result.status == WW_OK;) {
        size_t count = 0;
        for (double now = seconds_now(); flying < depth && next < end; flying++, next++) {
            own->submissions[count++] = request_at(self, next);
            latencies[next] = -now;
        }
        ww_status status = count ? ww_batch_submit(own->batch, own->submissions, count) : WW_OK;
        if (status == WW_OK) {
            status = ww_batch_wait(own->completions, &count, own->batch, (flying + 1) / 2, depth,
                                   WW_FOREVER);
        }
        if (!outcome_note(&own->result, status, NULL)) {
            return;
        }
        double now = seconds_now();
        for (const ww_completion *done = own->completions; done < own->completions + count;
             done++) {
            outcome_note(&own->result, done->status, done->message);
            latencies[done->tag] += now;
        }
        flying -= count;
    }
}

/* A stream says only when all that is queued has ended. */
static void issue_on_stream(const crew *self, member *own, size_t next, size_t end) {
    while (next < end && own->result.status == WW_OK) {
        size_t first = next;
        for (; next < end && next - first < self->work.depth; next++) {
            ww_request one = request_at(self, next);
            self->requests.latencies[next] = -seconds_now();
            ww_status status = one.operation == WW_GET
                                   ? ww_stream_get(own->stream, one.memory, one.address, one.size)
                                   : ww_stream_put(own->stream, one.address, one.memory, one.size);
            outcome_note(&own->result, status, NULL);
        }
        outcome_note(&own->result, ww_stream_wait(own->stream, WW_FOREVER), NULL);
        for (double now = seconds_now(); first < next; first++) {
            self->requests.latencies[first] += now;
        }
    }
}

static void issue(void *shared, unsigned index) {
    static void (*const ways[])(const crew *, member *, size_t,
                                size_t) = {issue_blocking, issue_batches, issue_on_stream};
    crew *self = shared;
    size_t count = self->requests.count;
    ways[self->work.issuer](self, &self->members[index], count * index / self->work.threads,
                            count * (index + 1) / self->work.threads);
}

static bool equip(outcome *result, const crew *self, member *own) {
    own->options = (ww_io_options)WW_OPTIONS(ww_io_options);
    own->options.via = self->work.via;
    ww_status status = ww_report_create(&own->options.report);
    if (status == WW_OK && self->work.issuer == ISSUER_BATCH) {
        own->submissions = calloc(self->work.depth, sizeof *own->submissions);
        own->completions = calloc(self->work.depth, sizeof *own->completions);
        if (!own->submissions || !own->completions) {
            return outcome_note(result, WW_ERR_NO_MEMORY, "out of memory");
        }
        status = ww_batch_create(&own->batch, self->context, &own->options);
    } else if (status == WW_OK && self->work.issuer == ISSUER_STREAM) {
        status = ww_cuda_stream_create(&own->options.stream, self->context);
        if (status == WW_OK) {
            status = ww_stream_create(&own->stream, self->context, &own->options);
        }
    }
    return outcome_note(result, status, NULL);
}

crew *crew_create(outcome *result, ww_context *context, ww_endpoint endpoint, workload work) {
    crew *self = calloc(1, sizeof *self + (work.threads * sizeof(member)));
    if (!self) {
        outcome_note(result, WW_ERR_NO_MEMORY, "out of memory");
        return NULL;
    }
    *self = (crew){.context = context, .endpoint = endpoint, .work = work};
    for (unsigned i = 0; i < work.threads; i++) {
        if (!equip(result, self, &self->members[i])) {
            crew_destroy(self);
            return NULL;
        }
    }
    return self;
}

bool crew_run(outcome *result, crew *self, request_list requests) {
    self->requests = requests;
    if (!parallel_run(self->work.threads, issue, self)) {
        outcome_note(result, WW_ERR_NO_MEMORY, "cannot start so many threads");
    }
    for (unsigned i = 0; i < self->work.threads; i++) {
        outcome_note(result, self->members[i].result.status, self->members[i].result.message);
    }
    return result->status == WW_OK;
}

uint64_t crew_bytes(const crew *self, ww_path path) {
    uint64_t bytes = 0;
    for (unsigned i = 0; i < self->work.threads; i++) {
        bytes += ww_report_bytes(self->members[i].options.report, path);
    }
    return bytes;
}

void crew_destroy(crew *self) {
    for (unsigned i = 0; self && i < self->work.threads; i++) {
        member *own = &self->members[i];
        ww_batch_destroy(own->batch);
        ww_stream_destroy(own->stream);
        if (own->options.stream) {
            ww_cuda_stream_destroy(self->context, own->options.stream);
        }
        ww_report_destroy(own->options.report);
        free(own->submissions);
        free(own->completions);
    }
    free(self);
}
