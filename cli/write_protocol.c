/* What two Warpway sides say to each other. The client leads, and the server answers in kind:
 * greetings, SIDE, ACCESS, any number of CHECK, and DONE. While it writes, the client sends PULSE.
 * Either may send FAILURE in place of anything. Both run one version, so structs go as they are. */
#include "write_run.h"

#include <string.h>

/* perftest takes the number for its peer's version. It refuses one below 5.70, and from 6.28 on it
 * expects a struct of its own layout. */
#define CLIENT_GREETING "6.06 ww "
#define SERVER_GREETING "warpway "
#define DIGITS "0123456789"

_Static_assert(sizeof CLIENT_GREETING WW_VERSION <= WRITE_GREETING, "the version fits");

typedef enum message_kind {
    SIDE = 1,
    ACCESS,
    CHECK,
    PULSE,
    DONE,
    FAILURE
} message_kind;

typedef struct header {
    uint32_t kind;
    uint32_t size;
} header;

typedef struct shape {
    uint64_t bytes;
    uint64_t count;
} shape;

bool write_greet(write_run *run) {
    char greeting[WRITE_GREETING] = {0};
    snprintf(greeting, sizeof greeting, "%s%s", run->is_client ? CLIENT_GREETING : SERVER_GREETING,
             ww_version());
    return write_socket_send(&run->socket, greeting, sizeof greeting);
}

static bool is_version(const char *text) {
    return strspn(text, DIGITS) > 0 && strchr(text, '.') && !text[strspn(text, DIGITS ".")];
}

write_greeter write_greeting_read(write_run *run, const char greeting[WRITE_GREETING]) {
    const char *lead = run->is_client ? SERVER_GREETING : CLIENT_GREETING;
    bool ours = strncmp(greeting, lead, strlen(lead)) == 0;
    const char *version = ours ? greeting + strlen(lead) : greeting;
    if (!memchr(greeting, '\0', WRITE_GREETING) || !is_version(version)) {
        return GREETER_STRANGER;
    }
    write_side_set(&run->other, FACT_PROGRAM, ours ? "warpway" : "perftest");
    write_side_set(&run->other, FACT_VERSION, "%s", version);
    return ours ? GREETER_WARPWAY : GREETER_PERFTEST;
}

static bool send_message(write_run *run, message_kind kind, const void *body, uint32_t size) {
    return write_socket_send(&run->socket, &(header){kind, size}, sizeof(header)) &&
           write_socket_send(&run->socket, body, size);
}

static bool fail_garbled(write_run *run) {
    return write_fail(&run->failure, LAYER_CONNECTION,
                      "the %s at %s sent something that is not of this protocol; are both sides "
                      "the same build?",
                      run->socket.role, run->socket.address);
}

/* Fails if what comes is the other side's failure. */
static bool hear_header(write_run *run, header *next) {
    if (!write_socket_receive(&run->socket, next, sizeof *next)) {
        return false;
    }
    write_failure theirs;
    if (next->kind != FAILURE) {
        return true;
    }
    if (next->size != sizeof theirs ||
        !write_socket_receive(&run->socket, &theirs, sizeof theirs) || theirs.layer == LAYER_NONE ||
        theirs.layer >= LAYER_COUNT) {
        return fail_garbled(run);
    }
    return write_fail(&run->failure, (write_layer)theirs.layer, "the %s says: %.*s",
                      run->socket.role, (int)sizeof theirs.message, theirs.message);
}

static bool hear_body(write_run *run, header next, message_kind kind, void *body, uint32_t size) {
    return next.kind == kind && next.size == size ? write_socket_receive(&run->socket, body, size)
                                                  : fail_garbled(run);
}

static bool hear(write_run *run, message_kind kind, void *body, uint32_t size) {
    header next;
    return hear_header(run, &next) && hear_body(run, next, kind, body, size);
}

/* Out of its turn, the other side only ever says that it has failed. */
static bool tell(write_run *run, message_kind kind, const void *body, uint32_t size) {
    header next;
    return write_socket_has_news(&run->socket, 0) ? hear_header(run, &next) && fail_garbled(run)
                                                  : send_message(run, kind, body, size);
}

void write_tell_failure(write_run *run) {
    run->socket.timeout = 0;
    send_message(run, FAILURE, &run->failure, sizeof run->failure);
}

static bool check_version(write_run *run) {
    const char *theirs = run->other.facts[FACT_VERSION];
    return strcmp(theirs, ww_version()) == 0 ||
           write_fail(&run->failure, LAYER_VERSION,
                      "the %s runs Warpway %s, and this side %s; install the same on both",
                      run->socket.role, theirs, ww_version());
}

/* `other` takes only a whole message, since a record shows it even after a failure. */
static bool hear_side(write_run *run) {
    write_side theirs;
    if (!hear(run, SIDE, &theirs, sizeof theirs)) {
        return false;
    }
    write_side_clean(&theirs);
    run->other = theirs;
    return true;
}

static bool tell_access(write_run *run) {
    return tell(run, ACCESS, &ww_write_link_end(run->link)->access, sizeof(ww_write_access));
}

static bool hear_access(write_run *run) {
    ww_write_access access;
    return hear(run, ACCESS, &access, sizeof access) && write_end_connect(run, &access);
}

static bool connect_to_server(write_run *run) {
    return check_version(run) && tell(run, SIDE, &run->own, sizeof run->own) && hear_side(run) &&
           write_end_judge(run) && tell_access(run) && hear_access(run);
}

static bool keep_going(write_run *run) {
    return tell(run, PULSE, NULL, 0);
}

static bool check(write_run *run, uint64_t bytes, uint64_t count) {
    return tell(run, CHECK, &(shape){bytes, count}, sizeof(shape)) && hear(run, CHECK, NULL, 0);
}

static bool finish(write_run *run) {
    return tell(run, DONE, NULL, 0) && hear(run, DONE, NULL, 0);
}

const write_server_kind write_warpway_server = {
    connect_to_server, keep_going, check, finish, NULL, ""};

static bool serve_check(write_run *run, header next) {
    shape written;
    if (!hear_body(run, next, CHECK, &written, sizeof written)) {
        return false;
    }
    if (ww_write_link_verify(run->link, written.bytes, written.count) != WW_OK) {
        return write_fail(&run->failure, LAYER_MEASUREMENT, "%s", ww_error_message());
    }
    run->checks++;
    return tell(run, CHECK, NULL, 0);
}

/* The client learns how to reach the buffer only once this side has agreed. */
bool write_serve(write_run *run) {
    bool good = write_greet(run) && check_version(run) && hear_side(run) &&
                tell(run, SIDE, &run->own, sizeof run->own) && write_end_judge(run) &&
                hear_access(run) && tell_access(run);
    for (header next; good && hear_header(run, &next);) {
        if (next.kind == DONE) {
            return hear_body(run, next, DONE, NULL, 0) && tell(run, DONE, NULL, 0);
        }
        good = next.kind == PULSE ? hear_body(run, next, PULSE, NULL, 0) : serve_check(run, next);
    }
    return false;
}
