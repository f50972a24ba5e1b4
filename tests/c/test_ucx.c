/* What is particular to the ucx wire: how UCX behaves in the process, its card and its TCP port.
 * Each wire here is connected to itself, over loopback. */
#include "support.h"

#include "base/clock.h"
#include "paths/wire.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define ROOM (8 * MIB)

/* A message's header is the offset of its payload, both in `sent` and in `received`. */
typedef struct loop {
    ww_wire *wire;
    unsigned char *sent;
    unsigned char *received;
    unsigned arrivals;
    unsigned finishes;
    unsigned mishaps;
} loop;

static char *place(void *user, const void *header, uint64_t size, void **token) {
    (void)size, (void)token;
    return (char *)((loop *)user)->received + *(const uint64_t *)header;
}

static void arrived(void *user, void *token, bool whole) {
    (void)token;
    ((loop *)user)->arrivals += whole;
}

static void finished(void *user, void *cookie, bool good, uint64_t fetched) {
    (void)cookie, (void)fetched;
    ((loop *)user)->finishes += good;
}

static void broken(void *user, int peer, bool lost, const char *reason) {
    (void)peer, (void)lost, (void)reason;
    ((loop *)user)->mishaps++;
}

static ww_status open_wire(loop *self) {
    ww_wire_options options = {.count = 1,
                               .timeout = 10,
                               .handlers = {self, place, arrived, finished, broken},
                               .one_machine = true,
                               .messages = true};
    return ww_wire_ucx.open(&self->wire, &options);
}

static ww_status connect_with(const loop *self, const ww_wire_card *card) {
    return ww_wire_ucx.connect(self->wire, 0, card, &(ww_wire_ends){0});
}

static ww_status start(loop *self) {
    WW_TRY(open_wire(self));
    return connect_with(self, &self->wire->card);
}

/* Sends `count` messages before the first `progress`, of sizes from `size` up in steps. */
static bool carries(loop *self, unsigned count, uint64_t size, uint64_t step) {
    self->sent = malloc(ROOM);
    self->received = calloc(ROOM, 1);
    self->arrivals = self->finishes = 0;
    uint64_t header[WW_WIRE_HEADER / 8] = {0};
    bool good = true;
    for (unsigned i = 0; good && i < count; i++, header[0] += size, size += step) {
        unsigned char *payload = self->sent + header[0];
        make_pattern(payload, header[0], size);
        good = ww_wire_ucx.send(self->wire, 0, header, (char *)payload, size, self) == WW_OK;
    }
    double deadline = ww_deadline(10);
    while (good && (self->arrivals < count || self->finishes < count)) {
        int events = ww_wire_ucx.progress(self->wire) ? -1 : ww_wire_ucx.arm(self->wire);
        good = ww_now() < deadline && !self->mishaps &&
               (events < 0 || poll(&(struct pollfd){events, POLLIN, 0}, 1, 5000) == 1);
    }
    good = good && is_pattern(self->received, 0, header[0]) && self->received[header[0]] == 0;
    free(self->sent);
    free(self->received);
    return good && self->arrivals == count && self->finishes == count;
}

typedef struct habits {
    void *handlers[NSIG];
    void *signal_stack;
    char unmapping_code[16];
} habits;

static void note_habits(habits *noted) {
    memset(noted, 0, sizeof *noted);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        noted->handlers[number] = (void *)action.sa_handler;
    }
    stack_t stack;
    sigaltstack(NULL, &stack);
    noted->signal_stack = stack.ss_flags & SS_DISABLE ? NULL : stack.ss_sp;
    void *libc = dlopen("libc.so.6", RTLD_LAZY);
    memcpy(noted->unmapping_code, dlsym(libc, "munmap"), sizeof noted->unmapping_code);
}

/* This comes first, since UCX is loaded once. */
static void ucx_leaves_signals_and_munmap_alone(void **state) {
    (void)state;
    habits before, after;
    note_habits(&before);
    assert_null(dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD));
    /* A libucm that was linked with -z now loads only with libucs, and always patches. */
    bool may_patch = !dlopen("libucm.so.0", RTLD_LAZY);
    loop self = {0};
    assert_ok(start(&self));
    assert_true(carries(&self, 2, MIB, 0));
    note_habits(&after);
    ww_wire_ucx.close(self.wire);
    assert_memory_equal(&before, &after,
                        may_patch ? offsetof(habits, unmapping_code) : sizeof before);
}

static void what_ucx_would_print_goes_into_the_error(void **state) {
    (void)state;
    int capture = memfd_create("output", 0);
    int kept[] = {dup(STDOUT_FILENO), dup(STDERR_FILENO)};
    if (capture < 0 || kept[0] < 0 || kept[1] < 0) {
        abort();
    }
    fflush(NULL);
    dup2(capture, STDOUT_FILENO);
    dup2(capture, STDERR_FILENO);
    setenv("UCX_NET_DEVICES", "no-such-device", 1);
    setenv("UCX_TLS", "tcp", 1);
    ww_status status = open_wire(&(loop){0});
    unsetenv("UCX_NET_DEVICES");
    unsetenv("UCX_TLS");
    fflush(NULL);
    for (int i = 0; i < 2; i++) {
        dup2(kept[i], STDOUT_FILENO + i);
        close(kept[i]);
    }
    assert_status(status, WW_ERR_UNAVAILABLE, "no usable transports/devices");
    assert_int_equal(lseek(capture, 0, SEEK_END), 0);
    close(capture);
}

static void a_damaged_card_never_reaches_ucx(void **state) {
    (void)state;
    loop self = {0};
    assert_ok(open_wire(&self));
    const ww_wire_card *real = &self.wire->card;
    uint32_t sizes[] = {0, real->worker_size - 1, WW_WIRE_WORKER + 1, UINT32_MAX};
    for (size_t i = 0; i <= COUNT(sizes); i++) {
        ww_wire_card card = *real;
        if (i < COUNT(sizes)) {
            card.worker_size = sizes[i];
        } else {
            card.worker[0] ^= 0x0F;
        }
        assert_status(connect_with(&self, &card), WW_ERR_PEER, "PE 0 sent no intact UCX address");
    }
    assert_ok(connect_with(&self, real));
    assert_true(carries(&self, 1, 100, 0));
    ww_wire_ucx.close(self.wire);
}

static void bundles_fill_and_give_way_to_single_messages(void **state) {
    (void)state;
    loop self = {0};
    assert_ok(start(&self));
    assert_true(carries(&self, 1000, 0, 0));
    assert_true(carries(&self, 1000, 0, 1));
    assert_true(carries(&self, 200, (4 * KIB) - 100, 1));
    assert_true(carries(&self, 12, 255 * KIB, 700));
    ww_wire_ucx.close(self.wire);
}

/* Among this process's own descriptors, but for local sockets, of which CUDA has one. */
static struct sockaddr_in the_only_listener(void) {
    struct sockaddr_in found = {0};
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        int listens = 0;
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        int family = AF_UNIX;
        getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
        if (listens && family != AF_UNIX) {
            assert_int_equal(found.sin_port, 0);
            getsockname(descriptor, (struct sockaddr *)&found, &(socklen_t){sizeof found});
        }
    }
    assert_int_equal(found.sin_family, AF_INET);
    assert_int_equal(ntohl(found.sin_addr.s_addr), INADDR_LOOPBACK);
    return found;
}

static int call(struct sockaddr_in address, size_t garbage_size) {
    unsigned char garbage[4096];
    make_pattern(garbage, 0, sizeof garbage);
    int caller = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(caller >= 0 && connect(caller, (struct sockaddr *)&address, sizeof address) == 0 &&
                send(caller, garbage, garbage_size, MSG_NOSIGNAL) == (ssize_t)garbage_size);
    return caller;
}

static void garbage_and_silence_on_the_port_disturb_nothing(void **state) {
    (void)state;
    loop self = {0};
    assert_ok(open_wire(&self));
    struct sockaddr_in address = the_only_listener();
    close(call(address, 0));
    int silent = call(address, 0);
    int halting = call(address, 3);
    struct pollfd noisy = {call(address, 4096), POLLRDHUP, 0};
    assert_ok(connect_with(&self, &self.wire->card));
    assert_true(carries(&self, 3, 0, MIB / 2));
    for (double deadline = ww_deadline(5); !poll(&noisy, 1, 1) && ww_now() < deadline;) {
        ww_wire_ucx.progress(self.wire);
    }
    assert_true(noisy.revents & POLLRDHUP);
    assert_true(carries(&self, 3, 0, MIB / 2));
    ww_wire_ucx.close(self.wire);
    close(silent);
    close(halting);
    close(noisy.fd);
}

int main(int argc, char **argv) {
    unsetenv("UCX_NET_DEVICES");
    unsetenv("UCX_TLS");
    support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ucx_leaves_signals_and_munmap_alone),
        cmocka_unit_test(what_ucx_would_print_goes_into_the_error),
        cmocka_unit_test(a_damaged_card_never_reaches_ucx),
        cmocka_unit_test(bundles_fill_and_give_way_to_single_messages),
        cmocka_unit_test(garbage_and_silence_on_the_port_disturb_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
