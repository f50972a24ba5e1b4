/* The ring's requests, on their way to peers: as RDMA, or as messages that the peer answers. */
#include "proxy/station.h"

#include "base/numbers.h"

#define MOST_FLYING 1024
#define MOST_IN_BATCH 64
#define FAREWELL_DELAY 0.5 /* seconds by which the news of a departure may trail its effect */

static int peer_of(const ww_task *task) {
    return wwi_peer_of(task->request.remote);
}

static bool is_bulk(const wwi_request *request) {
    return request->op == WWI_PUT || request->op == WWI_GET;
}

static bool is_by_rdma(const ww_station *station, const wwi_request *request) {
    return station->rdma && (request->op != WWI_ATOMIC || request->size == 8);
}

static bool needs_loop(const wwi_request *request) {
    return request->op == WWI_ATOMIC && request->atomic != WW_ATOMIC_ADD &&
           request->atomic != WW_ATOMIC_COMPARE_SWAP;
}

/* A peer keeps in memory what it cannot serve yet, so all of them together send it 64 MiB at most.
 */
static uint64_t load_of(const wwi_request *request) {
    return ww_max(request->size, 4096);
}

static uint64_t most_load(const ww_station *station) {
    return ww_min(4 * WW_MIB, 64 * WW_MIB / (uint64_t)station->site.pe->count);
}

static void land(ww_station *station, ww_flight *flight) {
    const wwi_request *request = &flight->task.request;
    if (request->op == WWI_GET && (request->flags & WWI_PROXY_COPIES)) {
        ww_site_copy(&station->site, (void *)request->operand, flight->task.local, request->size);
    }
    if (!is_by_rdma(station, request)) {
        station->contacts[peer_of(&flight->task)].load -= load_of(request);
    } else if (needs_loop(request)) {
        station->swapping = false;
    }
    flight->role = WW_ROLE_NONE;
    station->flying--;
    ww_ring_finish(&station->ring, &flight->task,
                   wwi_fault_status(ww_health_failure(station->site.health)), flight->fetched);
}

/* What is put to a PE that has left is lost on nobody, as on a mapped heap. */
static void give_up(ww_station *station, ww_flight *flight) {
    const wwi_request *request = &flight->task.request;
    if (request->op == WWI_GET || (request->flags & WWI_REPLIED)) {
        ww_station_fail(station, WWI_LEFT, request->op, peer_of(&flight->task), "");
    } else {
        land(station, flight);
    }
}

static uint64_t swapped(const wwi_request *request, uint64_t old) {
    switch (request->atomic) {
    case WW_ATOMIC_AND:
        return old & request->operand;
    case WW_ATOMIC_OR:
        return old | request->operand;
    case WW_ATOMIC_XOR:
        return old ^ request->operand;
    default:
        return request->operand;
    }
}

/* A scalar get lands in its slot's word of these, which follow the staging. */
static uint64_t *landing_of(const ww_station *station, const ww_flight *flight) {
    return (uint64_t *)(station->pages.host + station->pages.size) - WWI_RING_SLOTS +
           wwi_slot_of(flight->task.ticket);
}

static void transfer(ww_station *station, ww_flight *flight) {
    const wwi_request *request = &flight->task.request;
    ww_rdma rdma = {.kind = request->op == WWI_GET ? WW_RDMA_READ : WW_RDMA_WRITE,
                    .peer = peer_of(&flight->task),
                    .offset = request->remote.offset,
                    .size = request->size,
                    .local = is_bulk(request) ? flight->task.local : NULL,
                    .operand = request->operand,
                    .expected = request->expected};
    if (request->op == WWI_GET_VALUE) {
        *landing_of(station, flight) = 0;
        rdma.kind = WW_RDMA_READ;
        rdma.local = (char *)landing_of(station, flight);
    } else if (request->op == WWI_ATOMIC) {
        rdma.kind = request->atomic == WW_ATOMIC_ADD ? WW_RDMA_ADD : WW_RDMA_COMPARE_SWAP;
    }
    if (needs_loop(request)) {
        rdma.expected = flight->fetched;
        rdma.operand = swapped(request, flight->fetched);
    }
    if (station->wire->table->transfer(station->wire, &rdma, flight) != WW_OK) {
        ww_station_fail(station, WWI_NETWORK_ERROR, request->op, rdma.peer, ww_error_message());
    }
}

void ww_requester_transferred(ww_station *station, ww_flight *flight, bool good, uint64_t fetched) {
    const wwi_request *request = &flight->task.request;
    if (!good) {
        if (ww_health_has_left(station->site.health, peer_of(&flight->task))) {
            give_up(station, flight);
        }
        return;
    }
    bool missed = needs_loop(request) && fetched != flight->fetched;
    flight->fetched = request->op == WWI_GET_VALUE ? *landing_of(station, flight) : fetched;
    if (missed) {
        transfer(station, flight);
        return;
    }
    if (needs_loop(request)) {
        station->last_swapped = request->remote;
        station->last_swap = swapped(request, fetched);
    }
    land(station, flight);
}

/* The answer shows that the wire has finished with a put's bytes, so its own word is not needed. */
static void ask(ww_station *station, ww_flight *flight) {
    const wwi_request *request = &flight->task.request;
    int peer = peer_of(&flight->task);
    for (uint32_t part = 0; part < request->size; part += station->most_in_message) {
        ww_message message = {.secret = station->contacts[peer].secret,
                              .number = (uint32_t)flight->task.ticket,
                              .kind = WW_REQUEST,
                              .op = (uint16_t)request->op,
                              .atomic = (uint16_t)request->atomic,
                              .size =
                                  (uint32_t)ww_min(station->most_in_message, request->size - part),
                              .part = part,
                              .offset = request->remote.offset + part,
                              .operand = is_bulk(request) ? 0 : request->operand,
                              .expected = request->expected};
        bool puts = request->op == WWI_PUT;
        flight->answers++;
        ww_station_send(station, peer, message, puts ? flight->task.local + part : NULL,
                        puts ? message.size : 0, puts ? &station->nothing : NULL);
    }
}

static bool has_room(const ww_station *station, const ww_task *task) {
    return station->flying < MOST_FLYING &&
           (is_by_rdma(station, &task->request)
                ? !(station->swapping && needs_loop(&task->request))
                : station->contacts[peer_of(task)].load < most_load(station));
}

static void start(ww_station *station, const ww_task *task) {
    const wwi_request *request = &task->request;
    ww_flight *flight = &station->flights[wwi_slot_of(task->ticket)];
    bool by_rdma = is_by_rdma(station, request);
    *flight = (ww_flight){.role = WW_ROLE_FLIGHT, .task = *task};
    station->flying++;
    station->contacts[peer_of(task)].load += by_rdma ? 0 : load_of(request);
    if (by_rdma && needs_loop(request)) {
        station->swapping = true;
        bool again = station->last_swapped.endpoint == request->remote.endpoint &&
                     station->last_swapped.offset == request->remote.offset;
        flight->fetched = again ? station->last_swap : 0;
    }
    if (request->op == WWI_PUT && (request->flags & WWI_PROXY_COPIES)) {
        ww_site_copy(&station->site, task->local, (void *)request->operand, request->size);
    }
    if (ww_health_failure(station->site.health)) {
        return;
    }
    if (ww_health_has_left(station->site.health, peer_of(task))) {
        give_up(station, flight);
    } else if (by_rdma) {
        transfer(station, flight);
    } else if (station->options.messages) {
        ask(station, flight);
    } else {
        ww_station_fail(station, WWI_NO_PATH, request->op, peer_of(task), "");
    }
}

/* Settles what a peer that has left will never answer. */
static void forget(ww_station *station, int peer) {
    for (uint32_t at = (uint32_t)station->ring.retired; at != (uint32_t)station->ring.next; at++) {
        ww_flight *flight = &station->flights[wwi_slot_of(at)];
        if (flight->role == WW_ROLE_FLIGHT && flight->answers > 0 &&
            peer_of(&flight->task) == peer) {
            flight->answers = 0;
            give_up(station, flight);
        }
    }
}

static void look_after(ww_station *station, int peer, wwi_op op) {
    double broken_at = station->contacts[peer].broken_at;
    if (ww_health_has_left(station->site.health, peer)) {
        forget(station, peer);
    } else if (broken_at > 0 && ww_now() - broken_at > FAREWELL_DELAY) {
        ww_station_fail(station, WWI_DIED, op, peer, "one of the connections to it was lost");
    }
}

unsigned ww_requester_run(ww_station *station) {
    ww_ring *ring = &station->ring;
    unsigned started = 0;
    for (; started < MOST_IN_BATCH; started++) {
        station->holds = station->holds || ww_ring_take(&station->held, ring);
        if (!station->holds || !has_room(station, &station->held)) {
            break;
        }
        station->holds = false;
        start(station, &station->held);
    }
    ww_ring_retire(ring);
    const ww_flight *oldest = &station->flights[wwi_slot_of(ring->retired)];
    uint64_t awaited =
        oldest->role == WW_ROLE_FLIGHT ? (uint64_t)peer_of(&oldest->task) : UINT64_MAX;
    if (awaited != UINT64_MAX) {
        look_after(station, (int)awaited, oldest->task.request.op);
    }
    if (awaited != ring->memory->awaited) {
        __atomic_store_n(&ring->memory->awaited, awaited, __ATOMIC_RELAXED);
    }
    return started;
}

void ww_requester_answered(ww_station *station, ww_flight *flight) {
    bool is_last = flight->answers == 1;
    flight->answers -= flight->answers > 0;
    if (is_last) {
        land(station, flight);
    }
}

char *ww_requester_place(ww_station *station, const ww_message *answer, uint64_t size,
                         void **token) {
    ww_flight *flight = &station->flights[wwi_slot_of(answer->number)];
    const wwi_request *request = &flight->task.request;
    if (flight->role != WW_ROLE_FLIGHT || flight->answers == 0 ||
        (uint32_t)flight->task.ticket != answer->number || peer_of(&flight->task) != answer->from) {
        return NULL;
    }
    bool fits = answer->part < request->size &&
                size == (request->op != WWI_GET
                             ? 0
                             : ww_min(station->most_in_message, request->size - answer->part));
    if (answer->ruling != WW_SERVED || !fits) {
        ww_station_fail(station, WWI_NETWORK_ERROR, request->op, answer->from,
                        answer->ruling == WW_WRONG_SECRET ? "the peer refused the key"
                        : answer->ruling != WW_SERVED ? "the peer refused the address or operation"
                                                      : "the peer's answer has the wrong size");
        return NULL;
    }
    if (request->op == WWI_GET) {
        *token = flight;
        return flight->task.local + answer->part;
    }
    flight->fetched = answer->operand;
    ww_requester_answered(station, flight);
    return NULL;
}
