#include "rig.h"

#include <pthread.h>
#include <stdlib.h>

#define FLOOD 1200 /* from each sender: more than any queue or pool holds */
#define THREADS 3

static void every_size_arrives_whole(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 2));
    uint64_t most = ends[0].wire->most_payload;
    const uint64_t sizes[] = {0, 1, 7, 63, 64, 65, 1000, 4031, 4032, 4033, 8192, most - 1, most};
    char *payload = test_malloc(most);
    for (uint32_t i = 0; i < WW_COUNT(sizes); i++) {
        pattern(payload, sizes[i], i);
        for (int peer = 0; peer < 2; peer++) {
            ticket sent = {0};
            assert_ok(end_send(ends, peer, (note){.size = sizes[i], .seed = i}, payload, &sent));
            assert_true(drive(ends, 2, &ends[peer].arrived, i + 1) && settle(ends, 2));
            assert_true(sent.good);
        }
    }
    test_free(payload);
}

static void an_unwanted_message_is_dropped(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 2));
    uint64_t most = ends[0].wire->most_payload;
    char *payload = test_calloc(most, 1);
    ticket sent[2] = {0};
    assert_ok(end_send(ends, 1, (note){.size = most, .unwanted = 1}, payload, &sent[0]));
    assert_ok(end_send(ends, 1, (note){.size = 8, .unwanted = 1}, payload, &sent[1]));
    assert_ok(end_send(ends, 1, (note){.seed = 5}, NULL, NULL));
    assert_true(drive(ends, 2, &ends[1].dropped, 2) && drive(ends, 2, &ends[1].arrived, 1));
    assert_true(settle(ends, 2));
    assert_int_equal(ends[1].seed_sum, 5);
    assert_int_equal(ends[0].breaks + ends[1].breaks, 0);
    test_free(payload);
}

static void handlers_may_send(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 2));
    assert_ok(end_send(ends, 1, (note){.bounces = 99}, NULL, NULL));
    assert_true(drive(ends, 2, &ends[0].arrived, 50));
    assert_int_equal(ends[1].arrived, 50);
}

/* The receiver starts late, so the senders find it without buffers. */
static void a_flood_from_two_senders_loses_nothing(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 3));
    static const uint64_t sizes[] = {0, 40, 300, 5000};
    ticket *sent = test_calloc(2 * (size_t)FLOOD, sizeof *sent);
    char *payloads = test_malloc(2 * (size_t)FLOOD * 5000);
    for (uint32_t i = 0; i < 2 * FLOOD; i++) {
        note header = {.size = sizes[i / 2 % WW_COUNT(sizes)], .seed = i};
        char *payload = payloads + ((size_t)i * 5000);
        pattern(payload, header.size, i);
        assert_ok(end_send(&ends[i % 2], 2, header, payload, &sent[i]));
    }
    for (int i = 0; i < 2000; i++) {
        tested->progress(ends[i % 2].wire);
    }
    assert_true(drive(ends, 3, &ends[2].arrived, 2 * (uint64_t)FLOOD) && settle(ends, 3));
    assert_int_equal(ends[2].seed_sum, FLOOD * ((2 * FLOOD) - 1));
    for (uint32_t i = 0; i < 2 * FLOOD; i++) {
        assert_true(sent[i].good);
    }
    test_free(payloads);
    test_free(sent);
}

static void *talk_to_itself(void *argument) {
    end *self = argument;
    if (open_ends(self, 1) == WW_OK &&
        end_send(self, 0, (note){.bounces = 39}, NULL, NULL) == WW_OK) {
        drive(self, 1, &self->arrived, 40);
    }
    return NULL;
}

static void each_thread_may_have_a_wire(void **state) {
    end *ends = *state;
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, talk_to_itself, &ends[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(ends[i].arrived, 40);
    }
}

int test_messages(void) {
    const struct CMUnitTest messages[] = {
        WIRE_TEST(every_size_arrives_whole), WIRE_TEST(an_unwanted_message_is_dropped),
        WIRE_TEST(handlers_may_send), WIRE_TEST(a_flood_from_two_senders_loses_nothing),
        WIRE_TEST(each_thread_may_have_a_wire)};
    return cmocka_run_group_tests(messages, NULL, NULL);
}
