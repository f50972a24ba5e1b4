#include "rig.h"

#include "base/clock.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEADLINE 60.0

typedef struct parcel {
    LIST_ENTRY(parcel) among_awaited;
    note header;
    char payload[];
} parcel;

const ww_wire_table *tested;

bool is_on_software_nic(void) {
    return tested->transfer && getenv("SYSFS_PATH");
}

static uint64_t word_at(uint64_t offset, uint32_t seed) {
    return (offset + ((uint64_t)seed << 32) + seed + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

void pattern(char *bytes, uint64_t size, uint32_t seed) {
    for (uint64_t offset = 0; offset < size; offset += 8) {
        uint64_t word = word_at(offset, seed);
        if (size - offset >= 8) {
            memcpy(bytes + offset, &word, 8);
        } else {
            memcpy(bytes + offset, &word, size - offset);
        }
    }
}

bool has_pattern(const char *bytes, uint64_t size, uint32_t seed) {
    for (uint64_t offset = 0; offset < size; offset += 8) {
        uint64_t word = word_at(offset, seed);
        if (size - offset >= 8 ? memcmp(bytes + offset, &word, 8) != 0
                               : memcmp(bytes + offset, &word, size - offset) != 0) {
            return false;
        }
    }
    return true;
}

bool is_filled(const char *bytes, uint64_t size, char byte) {
    return bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void require(end *self, bool kept, const char *breach) {
    if (!kept && !self->breach) {
        self->breach = breach;
    }
}

static char *place(void *user, const void *header, uint64_t size, void **token) {
    end *self = user;
    const note *head = header;
    require(self, (uintptr_t)header % 8 == 0, "a header is not aligned");
    require(self, head->size == size, "a message changed its size");
    require(self, has_pattern(head->filler, sizeof head->filler, head->seed), "a header is wrong");
    if (head->unwanted) {
        self->dropped++;
        return NULL;
    }
    parcel *arrival = malloc(sizeof *arrival + size);
    if (!arrival) {
        abort();
    }
    arrival->header = *head;
    LIST_INSERT_HEAD(&self->awaited, arrival, among_awaited);
    self->placed++;
    *token = arrival;
    return arrival->payload;
}

static void arrived(void *user, void *token, bool whole) {
    end *self = user;
    parcel *arrival = token;
    note head = arrival->header;
    require(self, !whole || has_pattern(arrival->payload, head.size, head.seed),
            "a payload is wrong");
    LIST_REMOVE(arrival, among_awaited);
    free(arrival);
    self->landed++;
    if (!whole) {
        return;
    }
    self->arrived++;
    self->seed_sum += head.seed;
    if (head.bounces) {
        note reply = {.seed = head.seed, .bounces = head.bounces - 1};
        require(self, end_send(self, (int)head.from, reply, NULL, NULL) == WW_OK,
                "a handler could not send");
    }
}

static void finished(void *user, void *cookie, bool good, uint64_t fetched) {
    end *self = user;
    ticket *done = cookie;
    require(self, ++done->finishes == 1, "a cookie finished twice");
    require(self, good || self->broken[done->peer], "a failure came before `broken`");
    done->good = good;
    done->fetched = fetched;
    self->finished++;
}

static void broken(void *user, int peer, bool lost, const char *reason) {
    end *self = user;
    require(self, !self->broken[peer], "a peer broke twice");
    self->broken[peer] = true;
    self->breaks++;
    self->lost = lost;
    snprintf(self->reason, sizeof self->reason, "%s", reason);
}

void end_plan(end *self, int number, int count, uint64_t heap_size) {
    uint64_t size = heap_size + (2 * GUARD_SIZE) + STAGING_SIZE;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        abort();
    }
    *self = (end){.memory = memory,
                  .memory_size = size,
                  .options = {.self = number,
                              .count = count,
                              .timeout = TIMEOUT,
                              .handlers = {self, place, arrived, finished, broken},
                              .one_machine = true,
                              .messages = true,
                              .nic = getenv("WARPWAY_NIC"),
                              .gid_index = -1,
                              .queue_pairs = 2,
                              .heap = memory + GUARD_SIZE,
                              .heap_size = heap_size,
                              .staging = memory + size - STAGING_SIZE,
                              .staging_size = STAGING_SIZE}};
    memset(memory, GUARD_BYTE, GUARD_SIZE);
    memset(self->options.staging - GUARD_SIZE, GUARD_BYTE, GUARD_SIZE);
}

ww_status end_open(end *self) {
    return tested->open(&self->wire, &self->options);
}

const char *end_close(end *self) {
    if (self->wire) {
        tested->close(self->wire);
    }
    for (parcel *left = LIST_FIRST(&self->awaited), *next; left; left = next) {
        next = LIST_NEXT(left, among_awaited);
        free(left);
    }
    if (self->memory) {
        const char *after = self->memory + self->memory_size - STAGING_SIZE - GUARD_SIZE;
        require(self,
                is_filled(self->memory, GUARD_SIZE, GUARD_BYTE) &&
                    is_filled(after, GUARD_SIZE, GUARD_BYTE),
                "bytes outside the heap were written");
        munmap(self->memory, self->memory_size);
    }
    const char *breach = self->breach;
    *self = (end){0};
    return breach;
}

ww_status connect_ends(end *one, end *other) {
    ww_wire_ends ones = {0};
    ww_wire_ends others = {0};
    WW_TRY(tested->prepare(&ones, one->wire, other->options.self));
    if (one != other) {
        WW_TRY(tested->prepare(&others, other->wire, one->options.self));
        WW_TRY(tested->connect(one->wire, other->options.self, &other->wire->card, &others));
    }
    return tested->connect(other->wire, one->options.self, &one->wire->card, &ones);
}

ww_status open_ends(end *ends, int count) {
    for (int i = 0; i < count; i++) {
        end_plan(&ends[i], i, count, HEAP_SIZE);
        WW_TRY(end_open(&ends[i]));
        for (int j = 0; j <= i; j++) {
            WW_TRY(connect_ends(&ends[i], &ends[j]));
        }
    }
    return WW_OK;
}

static ww_status count_issue(end *self, int peer, ticket *cookie, ww_status status) {
    if (cookie && status == WW_OK) {
        cookie->peer = peer;
        self->issued++;
    }
    return status;
}

ww_status end_send(end *self, int peer, note header, const char *payload, ticket *cookie) {
    header.from = (uint32_t)self->options.self;
    pattern(header.filler, sizeof header.filler, header.seed);
    return count_issue(self, peer, cookie,
                       tested->send(self->wire, peer, &header, payload, header.size, cookie));
}

ww_status end_transfer(end *self, ww_rdma rdma, ticket *cookie) {
    return count_issue(self, rdma.peer, cookie, tested->transfer(self->wire, &rdma, cookie));
}

static bool sleep_until_due(end *ends, int count, double deadline) {
    struct pollfd wakeups[MOST_ENDS];
    for (int i = 0; i < count; i++) {
        wakeups[i] = (struct pollfd){.fd = tested->arm(ends[i].wire), .events = POLLIN};
        if (wakeups[i].fd < 0) {
            return true;
        }
    }
    return poll(wakeups, (nfds_t)count, 1 + (int)((deadline - ww_now()) * 1e3)) != 0;
}

bool drive(end *ends, int count, const uint64_t *counter, uint64_t goal) {
    double deadline = ww_deadline(DEADLINE);
    while (*counter < goal) {
        bool happened = false;
        for (int i = 0; i < count; i++) {
            happened |= tested->progress(ends[i].wire);
        }
        if (ww_now() > deadline - 1 ||
            (!happened && *counter < goal && !sleep_until_due(ends, count, deadline))) {
            return false;
        }
    }
    return true;
}

bool settle(end *ends, int count) {
    for (int i = 0; i < count; i++) {
        if (!drive(ends, count, &ends[i].finished, ends[i].issued)) {
            return false;
        }
    }
    return true;
}

int make_ends(void **state) {
    *state = calloc(MOST_ENDS, sizeof(end));
    return !*state;
}

int close_ends(void **state) {
    end *ends = *state;
    int breaches = 0;
    for (int i = 0; i < MOST_ENDS; i++) {
        const char *breach = end_close(&ends[i]);
        if (breach) {
            print_error("end %d: %s\n", i, breach);
            breaches++;
        }
    }
    free(ends);
    return breaches;
}
