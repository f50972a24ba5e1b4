/* The client's part toward perftest's ib_write_bw. Each step is a swap of equal sizes, the client
 * first: page and cache-line sizes, the MTU, two rounds of one line for each queue pair, and one
 * more line. After the writes come a line, five figures, and a last line. */
#include "write_run.h"

#include <arpa/inet.h>
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LINE_WITH_GID 108
#define LINE_WITHOUT_GID 59
#define MTU_UNIT 128U /* verbs numbers 256 bytes as 1, and 4096 as 5 */

/* The hexadecimal fields of a line, between colons. The GID's bytes follow, if any. */
enum {
    LID,
    READS,
    NUMBER,
    FIRST_PACKET,
    KEY,
    ADDRESS,
    GID,
    FIELDS = GID + 16
};

typedef struct line {
    uint64_t fields[FIELDS];
} line;

/* perftest names GIDs on Ethernet, and on InfiniBand only with -x. */
static bool has_gid(const write_run *run) {
    return run->pairing.nic.ethernet || run->pairing.gid_given;
}

static int digits_of(int field) {
    static const int digits[GID] = {4, 4, 6, 6, 8, 16};
    return field < GID ? digits[field] : 2;
}

static bool swap(write_run *run, void *bytes, size_t size) {
    return write_socket_send(&run->socket, bytes, size) &&
           write_socket_receive(&run->socket, bytes, size);
}

static bool fail_garbled(write_run *run, const char *what) {
    return write_fail(&run->failure, LAYER_CONNECTION,
                      "the server at %s greeted as perftest, but sent %s that cannot be read; "
                      "start a plain ib_write_bw, and give -x to both sides or to neither",
                      run->socket.address, what);
}

static bool swap_lines(line *theirs, write_run *run, uint32_t queue_pair) {
    const ww_write_end *end = ww_write_link_end(run->link);
    /* The server never reaches into this side, so it gets no key or address. */
    line own = {{[LID] = end->port.lid,
                 [READS] = end->access.reads & 0xffff,
                 [NUMBER] = end->access.numbers[queue_pair],
                 [FIRST_PACKET] = end->access.first_packets[queue_pair] & 0xffffff}};
    for (int i = 0; i < 16; i++) {
        own.fields[GID + i] = end->port.gid[i];
    }
    int count = has_gid(run) ? FIELDS : GID;
    char text[2 * LINE_WITH_GID] = {0};
    char *at = text;
    for (int i = 0; i < count; i++) {
        at += sprintf(at, "%0*" PRIx64 ":", digits_of(i), own.fields[i]);
    }
    sprintf(at, "%08x%s", 0, has_gid(run) ? ":" : ""); /* no shared receive queue */
    if (!swap(run, text, has_gid(run) ? LINE_WITH_GID : LINE_WITHOUT_GID)) {
        return false;
    }
    *theirs = (line){0};
    at = text;
    for (int i = 0; i < count; i++) {
        if (strspn(at, "0123456789abcdef") != (size_t)digits_of(i) || at[digits_of(i)] != ':') {
            return fail_garbled(run, "a connection's details");
        }
        theirs->fields[i] = strtoull(at, NULL, 16);
        at += digits_of(i) + 1;
    }
    return has_gid(run) || !strchr(at, ':') || fail_garbled(run, "a connection's details");
}

/* The server gives each queue pair a buffer of at least the larger of the two sides' "pages", so
 * naming this side's capacity makes room whatever its -s is. */
static bool swap_sizes(write_run *run) {
    uint32_t page = htonl((uint32_t)run->own.capacity);
    uint32_t cache_line = htonl(64);
    char mtu[2] = {(char)('0' + __builtin_ctz(run->own.port.mtu / MTU_UNIT))};
    if (!swap(run, &page, sizeof page) || !swap(run, &cache_line, sizeof cache_line) ||
        !swap(run, mtu, sizeof mtu)) {
        return false;
    }
    if (mtu[0] < '1' || mtu[0] > '5') {
        return fail_garbled(run, "an MTU");
    }
    run->other.port.mtu = MTU_UNIT << (mtu[0] - '0');
    return true;
}

static void describe_server(write_run *run, const line *first) {
    write_side *server = &run->other;
    server->rdma = true;
    server->capacity = run->own.capacity;
    server->queue_pairs = run->own.queue_pairs;
    server->port.lid = (uint32_t)first->fields[LID];
    server->port.gid_type = run->own.port.gid_type; /* perftest does not say */
    server->port.global = has_gid(run);             /* perftest then always sends the header */
    /* With no GID, it is in this side's subnet and its LID says where. */
    for (int i = 0; i < 16; i++) {
        server->port.gid[i] = has_gid(run) ? (uint8_t)first->fields[GID + i] : run->own.port.gid[i];
    }
    if (has_gid(run)) {
        inet_ntop(AF_INET6, server->port.gid, server->facts[FACT_GID], WRITE_FACT_SIZE);
    }
    write_side_set(server, FACT_VIA, "verbs");
    write_side_set(server, FACT_MTU, "%" PRIu32, server->port.mtu);
}

/* The server does not say how many queue pairs it has, but its lines repeat with that period. */
static bool swap_round(ww_write_access *access, write_run *run, bool again) {
    for (uint32_t i = 0; i < access->queue_pairs; i++) {
        line theirs;
        if (!swap_lines(&theirs, run, i)) {
            return false;
        }
        uint32_t number = (uint32_t)theirs.fields[NUMBER];
        if (again ? number != access->numbers[i] : i > 0 && number == access->numbers[0]) {
            return write_fail(&run->failure, LAYER_USAGE,
                              "ib_write_bw has %s queue pairs than this side's %" PRIu32
                              "; give both the same -q",
                              again ? "more" : "fewer", access->queue_pairs);
        }
        access->numbers[i] = number;
        access->first_packets[i] = (uint32_t)theirs.fields[FIRST_PACKET];
        if (i == 0 && !again) {
            access->key = (uint32_t)theirs.fields[KEY];
            access->address = theirs.fields[ADDRESS];
            access->reads = (uint32_t)theirs.fields[READS];
            describe_server(run, &theirs);
        }
    }
    return true;
}

static bool connect_to_server(write_run *run) {
    const char *version = run->other.facts[FACT_VERSION];
    if (strtod(version, NULL) < 5.70) {
        return write_fail(&run->failure, LAYER_VERSION,
                          "the server is perftest %s, and its handshake is known from 5.70 on; "
                          "update it",
                          version);
    }
    if (!run->own.rdma) {
        return write_fail(&run->failure, LAYER_USAGE,
                          "the server is perftest's, which takes only RDMA; give --via verbs, or "
                          "start `warpway bench write-bw --via ucx` there");
    }
    if (run->own.port.global && !has_gid(run)) {
        return write_fail(&run->failure, LAYER_USAGE,
                          "this port, or WARPWAY_TRAFFIC_CLASS, needs a global route header, which "
                          "ib_write_bw sends only with a GID; give -x to both sides");
    }
    ww_write_access access = {.queue_pairs = run->own.queue_pairs};
    line ready;
    return swap_sizes(run) && swap_round(&access, run, false) && write_end_judge(run) &&
           swap_round(&access, run, true) && write_end_connect(run, &access) &&
           swap_lines(&ready, run, 0);
}

/* It is silent while the writes go on, so any news is its end. */
static bool keep_going(write_run *run) {
    char byte = 0;
    return !write_socket_has_news(&run->socket, 0) ||
           (write_socket_receive(&run->socket, &byte, 1) && fail_garbled(run, "a message"));
}

static uint64_t bits_of(double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The server prints the last row in its default units, MiB/s and millions of messages a second. As
 * with its own --noPeak, the peak is 0. */
static bool finish(write_run *run) {
    const write_row *last = &run->rows[run->row_count - 1];
    uint64_t figures[] = {last->figure.bytes, last->iterations, bits_of(0),
                          bits_of(last->messages * (double)last->figure.bytes / (1 << 20)),
                          bits_of(last->messages / 1e6)};
    line theirs;
    bool good = swap_lines(&theirs, run, 0);
    for (size_t i = 0; good && i < sizeof figures / sizeof *figures; i++) {
        good = swap(run, &(uint64_t){htobe64(figures[i])}, sizeof(uint64_t));
    }
    return good && swap_lines(&theirs, run, 0);
}

const write_server_kind write_perftest_server = {
    connect_to_server,
    keep_going,
    NULL,
    finish,
    "ib_write_bw neither checks its buffer nor lets it be read; the writes were only acknowledged",
    "; check that the server is ib_write_bw, and that its -x names a GID of this side's type"};
