/* Ends of a wire for tests, with handlers that keep the books. One thread may drive several. */
#ifndef TESTS_WIRE_RIG_H
#define TESTS_WIRE_RIG_H

#include "base/numbers.h"
#include "paths/wire.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/queue.h>

#include <cmocka.h>

#define MOST_ENDS 3
#define HEAP_SIZE (2 * WW_MIB)
#define STAGING_SIZE (256 * WW_KIB)
#define GUARD_SIZE (64 * WW_KIB) /* before and after the heap */
#define GUARD_BYTE 0x5a
#define TIMEOUT 12.0

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != WW_OK) {                                                                     \
            fail_msg("%s: %s", #call, ww_error_message());                                         \
        }                                                                                          \
    } while (0)

#define assert_says(text, words)                                                                   \
    do {                                                                                           \
        if (!strstr(text, words)) {                                                                \
            fail_msg("\"%s\" lacks \"%s\"", text, words);                                          \
        }                                                                                          \
    } while (0)

typedef struct ticket {
    int peer;
    unsigned finishes;
    bool good;
    uint64_t fetched;
} ticket;

/* A message's header. Its payload is pattern(seed). */
typedef struct note {
    uint64_t size;
    uint32_t seed;
    uint32_t from;
    uint32_t bounces; /* times that its receivers send it back, without the payload */
    uint32_t unwanted;
    char filler[WW_WIRE_HEADER - 24];
} note;

typedef struct end {
    ww_wire *wire;
    ww_wire_options options;
    char *memory; /* the heap with its guards, then the staging */
    uint64_t memory_size;
    uint64_t issued;
    uint64_t finished;
    uint64_t placed;
    uint64_t landed;  /* whole or not */
    uint64_t arrived; /* whole */
    LIST_HEAD(, parcel) awaited;
    uint64_t dropped;
    uint64_t seed_sum;
    uint64_t breaks;
    bool broken[MOST_ENDS];
    bool lost;
    char reason[WW_REASON_SIZE];
    const char *breach; /* the first of the contract */
} end;

extern const ww_wire_table *tested;

/* That of tests/mlx5, which pins no memory and reaches no other process. */
bool is_on_software_nic(void);

/* Fills the options and the memory, which the test may change before it opens the end. */
void end_plan(end *self, int number, int count, uint64_t heap_size);
ww_status end_open(end *self);
/* Also for an end that was only planned, or not even that. Returns its breach, or NULL. */
const char *end_close(end *self);

/* With itself too. */
ww_status connect_ends(end *one, end *other);
/* Plans, opens and connects each with each. */
ww_status open_ends(end *ends, int count);

ww_status end_send(end *self, int peer, note header, const char *payload, ticket *cookie);
ww_status end_transfer(end *self, ww_rdma rdma, ticket *cookie);

/* Drives the ends until the counter reaches the goal; false after the deadline. It sleeps on what
 * `arm` returns, with no timer, so that a lost wake-up is a failure. */
bool drive(end *ends, int count, const uint64_t *counter, uint64_t goal);
/* Until all that they issued has finished. */
bool settle(end *ends, int count);

void pattern(char *bytes, uint64_t size, uint32_t seed);
bool has_pattern(const char *bytes, uint64_t size, uint32_t seed);
bool is_filled(const char *bytes, uint64_t size, char byte);

/* The state of each test is MOST_ENDS zeroed ends. */
int make_ends(void **state);
int close_ends(void **state);
#define WIRE_TEST(name) cmocka_unit_test_setup_teardown(name, make_ends, close_ends)

/* Each returns its number of failures. */
int test_messages(void);
int test_transfers(void);
int test_failures(void);
int test_partings(void);
int test_verbs(void);

/* The other process of test_failures, forked before any library starts a thread. */
void start_victim(void);

#endif
