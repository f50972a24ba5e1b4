/* Ends that go or stall while the largest messages are half sent. Only a wire that delivers a
 * message in steps can be caught so. */
#include "rig.h"

#include "base/clock.h"

#include <pthread.h>

#define UNDER_WAY 32 /* more than the sockets hold */

typedef struct exchange {
    char *payload;
    ticket tickets[2][UNDER_WAY];
} exchange;

/* Returns when each end has begun to receive all that the other sends. */
static exchange *start_exchange(end *ends) {
    assert_ok(open_ends(ends, 2));
    note header = {.size = ends->wire->most_payload};
    exchange *both = test_calloc(1, sizeof *both);
    both->payload = test_malloc(header.size);
    pattern(both->payload, header.size, header.seed);
    for (int i = 0; i < 2; i++) {
        for (int j = 0; j < UNDER_WAY; j++) {
            assert_ok(end_send(&ends[i], 1 - i, header, both->payload, &both->tickets[i][j]));
        }
    }
    for (int i = 0; i < 2; i++) {
        assert_true(drive(ends, 2, &ends[i].placed, UNDER_WAY));
        assert_true(ends[i].arrived < UNDER_WAY);
    }
    return both;
}

static void *hang_up(void *argument) {
    end *self = argument;
    tested->close(self->wire);
    self->wire = NULL;
    return NULL;
}

static void end_exchange(exchange *both) {
    test_free(both->payload);
    test_free(both);
}

static void a_peer_that_goes_settles_every_message(void **state) {
    end *ends = *state;
    exchange *both = start_exchange(ends);
    hang_up(&ends[1]);
    assert_true(drive(ends, 1, &ends->breaks, 1) && settle(ends, 1));
    assert_true(drive(ends, 1, &ends->landed, UNDER_WAY));
    assert_true(ends->lost && ends->arrived < UNDER_WAY);
    assert_false(both->tickets[0][UNDER_WAY - 1].good);
    hang_up(ends);
    end_exchange(both);
}

static void closing_does_not_wait_for_a_stalled_peer(void **state) {
    end *ends = *state;
    exchange *both = start_exchange(ends);
    uint64_t handled = ends->finished + ends->landed;
    double start = ww_now();
    hang_up(ends);
    assert_true(ww_now() - start < TIMEOUT / 4);
    assert_int_equal(ends->finished + ends->landed + ends->breaks, handled);
    hang_up(&ends[1]);
    end_exchange(both);
}

static void both_ends_may_close_at_once(void **state) {
    end *ends = *state;
    exchange *both = start_exchange(ends);
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, hang_up, &ends[1]), 0);
    hang_up(ends);
    pthread_join(other, NULL);
    assert_int_equal(ends[0].breaks + ends[1].breaks, 0);
    end_exchange(both);
}

int test_partings(void) {
    const struct CMUnitTest partings[] = {WIRE_TEST(a_peer_that_goes_settles_every_message),
                                          WIRE_TEST(closing_does_not_wait_for_a_stalled_peer),
                                          WIRE_TEST(both_ends_may_close_at_once)};
    return cmocka_run_group_tests(partings, NULL, NULL);
}
