/* The conformance suite runs each test on every path, by every issuer, with host and GPU memory. */
#ifndef WW_TESTS_CONFORMANCE_H
#define WW_TESTS_CONFORMANCE_H

#include "support.h"

typedef enum issuer {
    BLOCKING = 1,
    BATCH = 2,
    STREAM = 4,
    EVERY_ISSUER = 7
} issuer;

typedef struct variant {
    const char *via;
    ww_path path;
    bool on_device;
    issuer issuer;
} variant;

static inline const variant *variant_of(const rig *self) {
    return self->variant;
}

int conformance_set_up(void **state);
#define CONFORMANCE_TEST(test)                                                                     \
    cmocka_unit_test_setup_teardown(test, conformance_set_up, rig_tear_down)

/* Returns how many failed. A path that this machine lacks is skipped, with its reason. */
int conformance_run(const struct CMUnitTest *tests, size_t count, issuer issuers);

/* Runs the ranges by the variant's issuer and waits. It returns the first failure. */
ww_status move_ranges(rig *self, ww_operation operation, const ww_range *ranges, size_t count);
ww_status get(rig *self, void *to, ww_endpoint file, uint64_t offset, uint64_t size);
ww_status put(rig *self, void *from, ww_endpoint file, uint64_t offset, uint64_t size);

/* Memory of the variant's kind: guard bytes, or the pattern of a file from `offset` on. */
buffer destination(const rig *self, uint64_t size);
buffer source(const rig *self, uint64_t offset, uint64_t size);

/* Bytes that the variant's path has carried. */
uint64_t carried(const rig *self);

/* cuFile runs what is queued on a stream by itself, out of reach of most injected faults. */
bool is_cufile_stream(const rig *self);

/* A file of the pattern, with the path set up, so that faults strike the test and not a probe. */
ww_endpoint open_ready(rig *self, const char *path, uint64_t size);

/* Plain reads, for checking. The caller frees the bytes. */
unsigned char *read_whole(const char *path, uint64_t expected_size);

/* Stand-ins for a caller's kernels, in a GPU context. Work after the gate waits until it opens. */
void gate_close(const rig *self, void *stream);
void gate_open(void);
void queue_copy(const rig *self, void *stream, void *to, const void *from, uint64_t size);
void await_stream(const rig *self, void *stream);

#endif
