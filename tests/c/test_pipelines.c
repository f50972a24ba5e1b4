/* The conformance suite for pipelines. */
#include "conformance.h"

#include <stdlib.h>
#include <unistd.h>

#define CHUNK (MIB + 3)
#define SIZE ((10 * CHUNK) + 77)
#define BUFFERS 3

typedef struct fixture {
    ww_pipeline *pipeline;
    buffer memory;
    ww_endpoint file;
} fixture;

/* Over the file from byte 5 on, of which `size` bytes are asked for. */
static fixture start(rig *self, uint64_t size) {
    fixture made = {.memory = destination(self, BUFFERS * CHUNK),
                    .file = open_ready(self, "data", 5 + SIZE)};
    void *buffers[BUFFERS];
    for (size_t i = 0; i < BUFFERS; i++) {
        buffers[i] = made.memory.start + (i * CHUNK);
    }
    inject((fault_plan){0});
    ww_pipeline_options options = {sizeof options, CHUNK, BUFFERS, buffers, &self->options};
    assert_ok(ww_pipeline_create(&made.pipeline, self->context, (ww_address){made.file, 5}, size,
                                 &options));
    return made;
}

static void end(fixture *made) {
    ww_pipeline_destroy(made->pipeline);
    buffer_free(&made->memory);
}

static void chunks_come_in_order_and_are_written_back(void **state) {
    rig *self = *state;
    ww_endpoint copy = open_ready(self, "copy", 0);
    fixture made = start(self, SIZE);
    unsigned char *seen = malloc(CHUNK);
    ww_pipeline_chunk chunk;
    for (uint64_t offset = 0; offset < SIZE; offset += CHUNK) {
        assert_ok(ww_pipeline_next(&chunk, made.pipeline));
        assert_true(chunk.offset == offset && chunk.size == (SIZE - offset < CHUNK ? 77 : CHUNK));
        assert_ptr_equal(chunk.data, made.memory.start + (chunk.buffer * CHUNK));
        assert_ok(ww_memory_copy(self->context, seen, chunk.data, chunk.size));
        assert_true(is_pattern(seen, 5 + offset, chunk.size));
        assert_ok(ww_pipeline_write(made.pipeline, (ww_address){copy, offset}, chunk.size));
    }
    for (int again = 0; again < 2; again++) {
        assert_ok(ww_pipeline_next(&chunk, made.pipeline));
        assert_int_equal(chunk.size, 0);
    }
    unsigned char *bytes = read_whole("copy", SIZE);
    assert_true(is_pattern(bytes, 5, SIZE));
    assert_true(carried(self) >= SIZE);
    free(bytes);
    free(seen);
    end(&made);
}

static void the_next_chunks_are_read_while_one_is_held(void **state) {
    rig *self = *state;
    fixture made = start(self, SIZE);
    ww_pipeline_chunk chunk;
    assert_ok(ww_pipeline_next(&chunk, made.pipeline));
    bool prefetched = false;
    for (int tries = 0; tries < 3000 && !prefetched; tries++) {
        usleep(10000);
        prefetched = is_pattern(buffer_read(&made.memory), 5, BUFFERS * CHUNK);
    }
    assert_true(prefetched);
    end(&made);
}

static void a_buffer_waits_for_the_kernels_that_use_it(void **state) {
    rig *self = *state;
    if (!variant_of(self)->on_device) {
        skip();
    }
    assert_ok(ww_cuda_stream_create(&self->options.stream, self->context));
    void *stream = self->options.stream;
    buffer results = source(self, GIB, SIZE);
    buffer seen = destination(self, SIZE);
    fixture made = start(self, SIZE);
    ww_pipeline_chunk chunk;
    while (ww_pipeline_next(&chunk, made.pipeline) == WW_OK && chunk.size > 0) {
        queue_copy(self, stream, seen.start + chunk.offset, chunk.data, chunk.size);
        queue_copy(self, stream, chunk.data, results.start + chunk.offset, chunk.size);
        assert_ok(ww_pipeline_write(made.pipeline, (ww_address){made.file, 5 + chunk.offset},
                                    chunk.size));
    }
    assert_ok(ww_pipeline_finish(made.pipeline));
    assert_true(is_pattern(buffer_read(&seen), 5, SIZE));
    unsigned char *bytes = read_whole("data", 5 + SIZE);
    assert_true(is_pattern(bytes, 0, 5) && is_pattern(bytes + 5, GIB, SIZE));
    free(bytes);
    end(&made);
    ww_cuda_stream_destroy(self->context, stream);
    buffer_free(&seen);
    buffer_free(&results);
}

static void failures_are_final(void **state) {
    rig *self = *state;
    fixture made = start(self, SIZE + 1);
    ww_pipeline_chunk chunk;
    ww_status status = WW_OK;
    while ((status = ww_pipeline_next(&chunk, made.pipeline)) == WW_OK) {
        assert_int_equal(chunk.size, CHUNK);
    }
    assert_status(status, WW_ERR_TRUNCATED, "ends 1 B before");
    assert_status(ww_pipeline_finish(made.pipeline), WW_ERR_TRUNCATED, "ends 1 B before");
    end(&made);

    made = start(self, CHUNK);
    assert_status(ww_pipeline_write(made.pipeline, (ww_address){made.file, 5}, 1), WW_ERR_INVALID,
                  "no current chunk");
    assert_ok(ww_pipeline_next(&chunk, made.pipeline));
    assert_ok(ww_pipeline_write(made.pipeline, (ww_address){made.file, 5}, CHUNK));
    inject((fault_plan){.kind = FAULT_FULL});
    assert_status(ww_pipeline_finish(made.pipeline), WW_ERR_IO, "No space left");
    end(&made);
}

static void writes_to_one_place_land_in_order(void **state) {
    rig *self = *state;
    ww_endpoint total = open_ready(self, "total", 0);
    fixture made = start(self, 3 * CHUNK);
    ww_pipeline_chunk chunk;
    for (uint64_t size = CHUNK; ww_pipeline_next(&chunk, made.pipeline) == WW_OK && chunk.size > 0;
         size = 100) {
        assert_ok(ww_pipeline_write(made.pipeline, (ww_address){total, CHUNK - size}, size));
    }
    unsigned char *bytes = read_whole("total", CHUNK);
    assert_true(is_pattern(bytes + CHUNK - 100, 5 + (2 * CHUNK), 100));
    free(bytes);
    end(&made);
}

/* Each chunk takes longer than the timeout, but no single read does. */
static void waiting_behind_earlier_chunks_is_no_timeout(void **state) {
    rig *self = *state;
    if (variant_of(self)->path != WW_PATH_STAGED || variant_of(self)->on_device) {
        skip();
    }
    rig_reopen(self, (ww_context_options){.threads = 1, .chunk_size = 64 * KIB, .timeout_ms = 500});
    ww_endpoint file = open_ready(self, "data", 6 * MIB);
    inject((fault_plan){.kind = FAULT_SLOW});
    ww_pipeline_options options = {
        .size = sizeof options, .chunk_size = 2 * MIB, .io = &self->options};
    ww_pipeline *pipeline = NULL;
    ww_pipeline_chunk chunk;
    assert_ok(
        ww_pipeline_create(&pipeline, self->context, (ww_address){file, 0}, 6 * MIB, &options));
    for (int i = 0; i < 4; i++) {
        assert_ok(ww_pipeline_next(&chunk, pipeline));
    }
    ww_pipeline_destroy(pipeline);
}

static void bad_writes_are_refused(void **state) {
    fixture made = start(*state, SIZE);
    ww_pipeline_chunk chunk;
    assert_ok(ww_pipeline_next(&chunk, made.pipeline));
    assert_status(ww_pipeline_write(made.pipeline, (ww_address){made.file, 6}, CHUNK),
                  WW_ERR_INVALID, "yet to hand out");
    assert_status(ww_pipeline_write(made.pipeline, (ww_address){made.file, 0}, CHUNK + 1),
                  WW_ERR_INVALID, "of a buffer");
    /* The current chunk is not written when the pipeline is dropped. */
    assert_ok(ww_pipeline_write(made.pipeline, (ww_address){made.file, 0}, CHUNK));
    end(&made);
    unsigned char *bytes = read_whole("data", 5 + SIZE);
    assert_true(is_pattern(bytes, 0, 5 + SIZE));
    free(bytes);
}

static void a_pipeline_has_its_own_buffers_by_default(void **state) {
    rig *self = *state;
    ww_endpoint file = open_ready(self, "data", KIB);
    ww_pipeline_options options = {.size = sizeof options, .io = &self->options};
    for (uint64_t size = 0; size <= KIB; size += KIB) {
        ww_pipeline *pipeline = NULL;
        ww_pipeline_chunk chunk;
        unsigned char seen[KIB];
        assert_ok(
            ww_pipeline_create(&pipeline, self->context, (ww_address){file, 0}, size, &options));
        assert_ok(ww_pipeline_next(&chunk, pipeline));
        assert_ok(ww_memory_copy(self->context, seen, chunk.data, chunk.size));
        assert_true(chunk.size == size && is_pattern(seen, 0, size));
        ww_pipeline_destroy(pipeline);
    }
}

int main(int argc, char **argv) {
    support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        CONFORMANCE_TEST(chunks_come_in_order_and_are_written_back),
        CONFORMANCE_TEST(the_next_chunks_are_read_while_one_is_held),
        CONFORMANCE_TEST(a_buffer_waits_for_the_kernels_that_use_it),
        CONFORMANCE_TEST(failures_are_final),
        CONFORMANCE_TEST(writes_to_one_place_land_in_order),
        CONFORMANCE_TEST(waiting_behind_earlier_chunks_is_no_timeout),
        CONFORMANCE_TEST(bad_writes_are_refused),
        CONFORMANCE_TEST(a_pipeline_has_its_own_buffers_by_default),
    };
    return conformance_run(tests, COUNT(tests), BLOCKING) != 0;
}
