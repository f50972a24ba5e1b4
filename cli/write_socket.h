/* The TCP connection beside the writes. Every call but write_socket_accept has a deadline. */
#ifndef WARPWAY_CLI_WRITE_SOCKET_H
#define WARPWAY_CLI_WRITE_SOCKET_H

#include "write_failure.h"

#include <netdb.h>

/* What each side sends first, as perftest does. */
#define WRITE_GREETING 16

typedef struct write_socket {
    int descriptor; /* -1 while closed */
    double timeout;
    const char *role; /* of the other side */
    char address[80]; /* the other side's; a listener's own */
    bool loopback;
    bool own_address; /* both ends have the same one */
    write_failure *failure;
} write_socket;

/* The caller frees the list with freeaddrinfo. */
bool write_resolve(struct addrinfo **list, const char *host, const char *port,
                   write_failure *failure);
bool write_is_loopback(const struct sockaddr *address);

/* These start from a socket whose `timeout`, `role` and `failure` are set. */
bool write_socket_connect(write_socket *self, const struct addrinfo *list);
bool write_socket_listen(write_socket *self, const struct addrinfo *list);
/* False if no caller is there. */
bool write_socket_accept(write_socket *self, const write_socket *listener);

bool write_socket_send(write_socket *self, const void *bytes, size_t size);
bool write_socket_receive(write_socket *self, void *bytes, size_t size);
/* Whether bytes or a hang-up come within that time. */
bool write_socket_has_news(const write_socket *self, double seconds);

/* Gives the other side a moment to read what was sent. */
void write_socket_finish(write_socket *self);
void write_socket_close(write_socket *self);

#endif
