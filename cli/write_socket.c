#include "write_socket.h"

#include "cli.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define LINGER_SECONDS 0.25

bool write_resolve(struct addrinfo **list, const char *host, const char *port,
                   write_failure *failure) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(host, port, &hints, list);
    return error == 0 ||
           write_fail(failure, LAYER_CONNECTION,
                      "cannot find the address \"%.200s\": %s; give a host's name or IP address, "
                      "and the port with -p",
                      host, gai_strerror(error));
}

bool write_is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET) {
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == 127;
    }
    struct sockaddr_in6 whole;
    const struct in6_addr *six = &whole.sin6_addr;
    memcpy(&whole, address, sizeof whole);
    return IN6_IS_ADDR_LOOPBACK(six) || (IN6_IS_ADDR_V4MAPPED(six) && six->s6_addr[12] == 127);
}

static void describe(write_socket *self, const struct sockaddr *address, socklen_t size) {
    char host[64] = "";
    char port[8] = "";
    getnameinfo(address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(self->address, sizeof self->address, "%s port %s", host, port);
    self->loopback = write_is_loopback(address);
}

static void describe_own(write_socket *own, int descriptor) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    getsockname(descriptor, (struct sockaddr *)&address, &size);
    describe(own, (struct sockaddr *)&address, size);
}

static void settle(write_socket *self) {
    write_socket own = {0};
    describe_own(&own, self->descriptor);
    self->own_address = strncmp(own.address, self->address, strcspn(own.address, " ") + 1) == 0;
    setsockopt(self->descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static bool await(const write_socket *self, short event, double deadline) {
    struct pollfd watched = {self->descriptor, event, 0};
    for (;;) {
        double left = deadline - seconds_now();
        if (poll(&watched, 1, left > 0 ? (int)(left > 1 ? 1000 : (left * 1000) + 1) : 0) > 0) {
            return true;
        }
        if (left <= 0) {
            return false;
        }
    }
}

/* Returns an errno, or 0. */
static int call(write_socket *self, const struct addrinfo *place, double deadline) {
    self->descriptor = socket(place->ai_family, SOCK_STREAM | FLAGS, 0);
    if (self->descriptor < 0 ||
        (connect(self->descriptor, place->ai_addr, place->ai_addrlen) != 0 &&
         errno != EINPROGRESS)) {
        return errno;
    }
    int error = ETIMEDOUT;
    if (await(self, POLLOUT, deadline)) {
        getsockopt(self->descriptor, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    }
    return error;
}

bool write_socket_connect(write_socket *self, const struct addrinfo *list) {
    double deadline = seconds_now() + self->timeout;
    int error = 0;
    for (const struct addrinfo *place = list; place; place = place->ai_next) {
        describe(self, place->ai_addr, place->ai_addrlen);
        error = call(self, place, deadline);
        if (error == 0) {
            settle(self);
            return true;
        }
        write_socket_close(self);
    }
    return write_fail(self->failure, LAYER_CONNECTION,
                      "cannot reach a server at %s: %s; start it first, and with --bind if it is "
                      "on another machine",
                      self->address, strerror(error));
}

bool write_socket_listen(write_socket *self, const struct addrinfo *list) {
    describe(self, list->ai_addr, list->ai_addrlen);
    self->descriptor = socket(list->ai_family, SOCK_STREAM | FLAGS, 0);
    if (self->descriptor < 0 ||
        setsockopt(self->descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(self->descriptor, list->ai_addr, list->ai_addrlen) != 0 ||
        listen(self->descriptor, 64) != 0) {
        return write_fail(self->failure, LAYER_CONNECTION,
                          "cannot listen on %s: %s; choose another with --bind or -p",
                          self->address, strerror(errno));
    }
    describe_own(self, self->descriptor);
    return true;
}

bool write_socket_accept(write_socket *self, const write_socket *listener) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    *self = *listener;
    self->descriptor = accept4(listener->descriptor, (struct sockaddr *)&address, &size, FLAGS);
    if (self->descriptor < 0) {
        return false;
    }
    describe(self, (struct sockaddr *)&address, size);
    settle(self);
    return true;
}

static bool fail_silent(write_socket *self) {
    return write_fail(self->failure, LAYER_CONNECTION,
                      "the %s at %s did not answer in %g s (WARPWAY_TIMEOUT_MS); is it stopped, or "
                      "another program?",
                      self->role, self->address, self->timeout);
}

static bool fail_closed(write_socket *self) {
    return write_fail(self->failure, LAYER_CONNECTION,
                      "the %s at %s closed the connection; it was killed, or its output says why",
                      self->role, self->address);
}

bool write_socket_send(write_socket *self, const void *bytes, size_t size) {
    double deadline = seconds_now() + self->timeout;
    for (size_t done = 0; done < size;) {
        if (!await(self, POLLOUT, deadline)) {
            return fail_silent(self);
        }
        ssize_t sent =
            send(self->descriptor, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN) {
            return fail_closed(self);
        }
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

bool write_socket_receive(write_socket *self, void *bytes, size_t size) {
    double deadline = seconds_now() + self->timeout;
    for (size_t done = 0; done < size;) {
        if (!await(self, POLLIN, deadline)) {
            return fail_silent(self);
        }
        ssize_t got = recv(self->descriptor, (char *)bytes + done, size - done, 0);
        if (got == 0 || (got < 0 && errno != EAGAIN)) {
            return fail_closed(self);
        }
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

bool write_socket_has_news(const write_socket *self, double seconds) {
    return await(self, POLLIN, seconds_now() + seconds);
}

/* Closing with bytes unread would reset the connection, and could lose what was sent last. */
void write_socket_finish(write_socket *self) {
    double deadline = seconds_now() + LINGER_SECONDS;
    char unread[4096];
    bool open = self->descriptor >= 0 && shutdown(self->descriptor, SHUT_WR) == 0;
    while (open && seconds_now() < deadline && await(self, POLLIN, deadline)) {
        open = recv(self->descriptor, unread, sizeof unread, 0) > 0;
    }
    write_socket_close(self);
}

void write_socket_close(write_socket *self) {
    if (self->descriptor >= 0) {
        close(self->descriptor);
    }
    self->descriptor = -1;
}
