#include "rig.h"

#include "base/clock.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define BACKLOG 700 /* more than the queue pairs hold */

typedef struct introduction {
    ww_wire_card card;
    ww_wire_ends ends;
} introduction;

static pid_t victim;
static int line; /* between the two processes */

static bool meet(end *self, int peer) {
    introduction own = {.card = self->wire->card};
    introduction other;
    char ready = 1;
    return tested->prepare(&own.ends, self->wire, peer) == WW_OK &&
           send(line, &own, sizeof own, MSG_NOSIGNAL) == sizeof own &&
           recv(line, &other, sizeof other, MSG_WAITALL) == sizeof other &&
           tested->connect(self->wire, peer, &other.card, &other.ends) == WW_OK &&
           send(line, &ready, 1, MSG_NOSIGNAL) == 1 && recv(line, &ready, 1, 0) == 1;
}

void start_victim(void) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0 || (victim = fork()) < 0) {
        abort();
    }
    line = pair[victim == 0];
    close(pair[victim != 0]);
    if (victim == 0) {
        end self;
        char first = 0;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        end_plan(&self, 2, 3, HEAP_SIZE);
        if (recv(line, &first, 1, MSG_PEEK) == 1 && end_open(&self) == WW_OK && meet(&self, 0)) {
            drive(&self, 1, &self.arrived, UINT64_MAX);
        }
        _exit(1);
    }
    setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 60},
               sizeof(struct timeval));
}

/* Messages, and where there is RDMA two writes for each. */
static void pile_up(end *self, int peer, ticket *tickets) {
    char *payload = self->options.staging;
    pattern(payload, 512, 0);
    for (int i = 0; i < BACKLOG; i++) {
        ww_rdma write = {WW_RDMA_WRITE, peer, 0, 512, payload, 0, 0};
        assert_ok(tested->transfer && i % 3
                      ? end_transfer(self, write, &tickets[i])
                      : end_send(self, peer, (note){.size = 512}, payload, &tickets[i]));
    }
}

static void assert_only_this_peer_is_cut_off(end *ends, int broken_peer, int other) {
    ticket refused = {0};
    ticket served = {0};
    uint64_t arrivals = ends[other].arrived;
    assert_ok(end_send(ends, broken_peer, (note){0}, NULL, &refused));
    assert_ok(end_send(ends, other, (note){0}, NULL, &served));
    assert_true(settle(ends, 2) && drive(ends, 2, &ends[other].arrived, arrivals + 1));
    assert_true(!refused.good && served.good);
    assert_true(ends->broken[broken_peer]);
    assert_int_equal(ends->breaks, 1);
}

static void a_killed_peer_is_lost_within_the_timeout(void **state) {
    end *ends = *state;
    static ticket tickets[BACKLOG];
    if (is_on_software_nic()) {
        skip();
    }
    for (int i = 0; i < 2; i++) {
        end_plan(&ends[i], i, 3, HEAP_SIZE);
        assert_ok(end_open(&ends[i]));
    }
    assert_ok(connect_ends(&ends[0], &ends[1]));
    assert_true(meet(ends, 2));
    assert_ok(end_send(ends, 2, (note){.bounces = 1}, NULL, NULL));
    assert_true(drive(ends, 2, &ends->arrived, 1));

    assert_int_equal(kill(victim, SIGKILL), 0);
    assert_int_equal(waitpid(victim, NULL, 0), victim);
    double killed = ww_now();
    pile_up(ends, 2, tickets);
    assert_true(drive(ends, 2, &ends->breaks, 1) && settle(ends, 2));
    assert_true(ww_now() - killed < TIMEOUT);
    assert_true(ends->lost && ends->reason[0]);
    assert_only_this_peer_is_cut_off(ends, 2, 1);
}

/* From end 0 to end 1, with a backlog of the same behind it. */
static void assert_refused(end *ends, ww_rdma rdma, uint32_t key_change, bool aims_at_staging) {
    static ticket backlog[BACKLOG];
    ticket bad = {0};
    memset(backlog, 0, sizeof backlog);
    for (int i = 0; i < 2; i++) {
        end_plan(&ends[i], i, 2, HEAP_SIZE);
        assert_ok(end_open(&ends[i]));
    }
    ends[1].wire->card.key ^= key_change;
    assert_ok(connect_ends(&ends[0], &ends[1]));
    assert_ok(connect_ends(&ends[0], &ends[0]));
    rdma.offset += aims_at_staging ? (uint64_t)(ends[1].options.staging - ends[1].options.heap) : 0;
    rdma.local = ends[0].options.heap;
    memset(rdma.local, 'w', 8192);
    assert_ok(end_transfer(ends, rdma, &bad));
    for (int i = 0; i < BACKLOG; i++) {
        assert_ok(end_transfer(ends, rdma, &backlog[i]));
    }
    assert_true(settle(ends, 2));
    assert_false(bad.good || ends->lost);
    for (int i = 0; i < BACKLOG; i++) {
        assert_false(backlog[i].good);
    }
    assert_says(ends->reason, "a wrong key, or a range outside");
    assert_true(is_filled(ends[1].options.heap, HEAP_SIZE - 4096, 0));
    assert_true(is_filled(ends[1].options.staging, STAGING_SIZE, 0));
    assert_true(is_filled(rdma.local, 8192, 'w'));
    assert_only_this_peer_is_cut_off(ends, 1, 0);
    for (int i = 0; i < 2; i++) {
        const char *breach = end_close(&ends[i]);
        assert_string_equal(breach ? breach : "", "");
    }
}

static void a_wrong_key_is_refused(void **state) {
    assert_refused(*state, (ww_rdma){.kind = WW_RDMA_WRITE, .peer = 1, .size = 64}, 1, false);
    assert_refused(*state, (ww_rdma){.kind = WW_RDMA_ADD, .peer = 1, .size = 8, .operand = 1}, 1,
                   false);
}

static void a_range_outside_the_heap_is_refused(void **state) {
    ww_rdma rdma = {.kind = WW_RDMA_WRITE, .peer = 1, .offset = HEAP_SIZE - 4096, .size = 8192};
    assert_refused(*state, rdma, 0, false);
    rdma.offset = -UINT64_C(8192);
    assert_refused(*state, rdma, 0, false);
    assert_refused(*state, (ww_rdma){.kind = WW_RDMA_READ, .peer = 1, .size = 64}, 0, true);
}

static void closing_with_work_under_way_calls_no_handler(void **state) {
    end *ends = *state;
    static ticket tickets[BACKLOG];
    assert_ok(open_ends(ends, 2));
    pile_up(ends, 1, tickets);
    tested->progress(ends->wire);
    uint64_t finished = ends->finished;
    tested->close(ends->wire);
    ends->wire = NULL;
    assert_int_equal(ends->finished, finished);
    assert_int_equal(ends->breaks, 0);
}

int test_failures(void) {
    const struct CMUnitTest failures[] = {WIRE_TEST(a_killed_peer_is_lost_within_the_timeout),
                                          WIRE_TEST(closing_with_work_under_way_calls_no_handler)};
    const struct CMUnitTest refusals[] = {WIRE_TEST(a_wrong_key_is_refused),
                                          WIRE_TEST(a_range_outside_the_heap_is_refused)};
    int failed = cmocka_run_group_tests(failures, NULL, NULL);
    return failed + (tested->transfer ? cmocka_run_group_tests(refusals, NULL, NULL) : 0);
}
