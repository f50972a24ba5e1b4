/* A server's wait for its client. Callers wait side by side until they have greeted, so that a
 * silent one keeps nobody out. */
#include "write_run.h"

#include <errno.h>
#include <poll.h>

#define SEATS 16

typedef struct caller {
    write_socket socket;
    double since;
    char greeting[WRITE_GREETING];
    size_t heard;
} caller;

typedef struct lobby {
    write_run *run;
    write_socket listener;
    caller callers[SEATS];
} lobby;

static void drop(lobby *self, caller *one, write_layer layer, const char *why) {
    fprintf(stderr, "warpway: %s: dropped the caller at %s, which %s; still listening\n",
            write_layer_names[layer], one->socket.address, why);
    write_socket_close(&one->socket);
    self->run->dropped++;
}

/* Returns whether it is a Warpway client. */
static bool hear(lobby *self, caller *one) {
    ssize_t got =
        recv(one->socket.descriptor, one->greeting + one->heard, WRITE_GREETING - one->heard, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        drop(self, one, LAYER_CONNECTION, "hung up without a greeting");
        return false;
    }
    one->heard += got > 0 ? (size_t)got : 0;
    if (one->heard < WRITE_GREETING) {
        if (seconds_now() - one->since > self->listener.timeout) {
            drop(self, one, LAYER_CONNECTION, "did not greet within WARPWAY_TIMEOUT_MS");
        }
        return false;
    }
    write_greeter greeter = write_greeting_read(self->run, one->greeting);
    if (greeter == GREETER_PERFTEST) {
        drop(self, one, LAYER_VERSION, "is a perftest client, and needs perftest's server");
    } else if (greeter == GREETER_STRANGER) {
        drop(self, one, LAYER_CONNECTION, "is not a client of bench write-bw");
    }
    return greeter == GREETER_WARPWAY;
}

static void admit(lobby *self) {
    caller fresh = {.since = seconds_now()};
    if (!write_socket_accept(&fresh.socket, &self->listener)) {
        return;
    }
    caller *seat = self->callers;
    for (caller *one = seat; one < self->callers + SEATS && seat->socket.descriptor >= 0; one++) {
        seat = one->socket.descriptor < 0 || one->since < seat->since ? one : seat;
    }
    if (seat->socket.descriptor >= 0) {
        drop(self, seat, LAYER_CONNECTION, "had not greeted when too many others called");
    }
    *seat = fresh;
}

static caller *await_greeting(lobby *self) {
    for (;;) {
        struct pollfd watched[SEATS + 1] = {[SEATS] = {self->listener.descriptor, POLLIN, 0}};
        for (size_t i = 0; i < SEATS; i++) {
            watched[i] = (struct pollfd){self->callers[i].socket.descriptor, POLLIN, 0};
        }
        poll(watched, SEATS + 1, 100);
        for (caller *one = self->callers; one < self->callers + SEATS; one++) {
            if (one->socket.descriptor >= 0 && hear(self, one)) {
                return one;
            }
        }
        admit(self);
    }
}

bool write_await_client(write_run *run, const struct addrinfo *place) {
    lobby self = {.run = run, .listener = run->socket};
    if (!write_socket_listen(&self.listener, place)) {
        write_socket_close(&self.listener);
        return false;
    }
    for (size_t i = 0; i < SEATS; i++) {
        self.callers[i].socket.descriptor = -1;
    }
    fprintf(stderr, "warpway: listening on %s\n", self.listener.address);
    caller *client = await_greeting(&self);
    run->socket = client->socket;
    client->socket.descriptor = -1;
    for (size_t i = 0; i < SEATS; i++) {
        write_socket_close(&self.callers[i].socket);
    }
    write_socket_close(&self.listener);
    return true;
}
