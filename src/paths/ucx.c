/* The `ucx` wire: UCP's active messages, over whatever network UCX finds.
 *
 * Over TCP each active message costs a system call at either end, so small messages to one peer
 * travel in bundles. A large one travels alone, from the sender's own memory. Messages are handed
 * to UCX only between its callbacks, never from inside one. */
#include "paths/wire.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "platform/ucx_library.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <isa-l/crc.h>

#define MOST_PAYLOAD WW_MIB
#define MOST_BUNDLED (4 * WW_KIB) /* bytes of payload */
#define BUNDLE_SIZE (32 * WW_KIB)
#define BUNDLE_COOKIES 128
#define CLOSING_SECONDS 0.3 /* for each of the two steps */

enum {
    BUNDLE_ID,
    SINGLE_ID
};

/* In a bundle, each is followed by its payload, with no padding. */
typedef struct entry {
    _Alignas(16) char header[WW_WIRE_HEADER];
    uint64_t size;
} entry;
#define ENTRY_SIZE (WW_WIRE_HEADER + sizeof(uint64_t))

/* A bundle or a single message on its way out, or a rendezvous on its way in. */
typedef struct flight {
    struct flight *next;
    struct flight **link; /* what points here */
    struct ucx_wire *wire;
    struct ucx_peer *peer; /* NULL on the way in */
    const char *payload;   /* NULL for a bundle */
    uint64_t size;
    ucp_mem_h handle;
    unsigned cookie_count;
    void *cookies[BUNDLE_COOKIES]; /* on the way in, the token */
    char bytes[];                  /* the bundle, or the header */
} flight;

typedef struct ucx_peer {
    struct ucx_wire *wire;
    ucp_ep_h endpoint;
    flight *bundle; /* queued, and with room left */
    bool used;
    bool broken;
} ucx_peer;

typedef struct ucx_wire {
    ww_wire base;
    ww_wire_handlers handlers;
    ucp_context_h context;
    ucp_worker_h worker;
    int events;
    flight *queued; /* oldest first */
    flight **queue_end;
    flight *flying;
    unsigned errands; /* flushes and closes that UCX has not finished */
    bool uncached;
    bool newly_broken;
    bool closing; /* so handlers are no longer called */
    int count;
    ucx_peer peers[];
} ucx_wire;

static void break_peer(ucx_peer *peer, ucs_status_t status) {
    ucx_wire *wire = peer->wire;
    if (peer->broken) {
        return;
    }
    peer->broken = true;
    wire->newly_broken = true;
    if (!wire->closing) {
        char reason[WW_REASON_SIZE];
        snprintf(reason, sizeof reason, "UCX has lost the connection (%s)", ww_ucx_explain(status));
        bool lost = status != UCS_ERR_NO_MEMORY && status != UCS_ERR_INVALID_PARAM;
        wire->handlers.broken(wire->handlers.user, (int)(peer - wire->peers), lost, reason);
    }
}

static void on_endpoint_error(void *peer, ucp_ep_h endpoint, ucs_status_t status) {
    (void)endpoint;
    break_peer(peer, status);
}

static flight *new_flight(ucx_wire *wire, ucx_peer *peer, size_t bytes) {
    flight *made = malloc(sizeof *made + bytes);
    if (made) {
        made->next = NULL;
        made->wire = wire;
        made->peer = peer;
        made->payload = NULL;
        made->size = 0;
        made->handle = NULL;
        made->cookie_count = 0;
    }
    return made;
}

static void take_off(flight *leaving) {
    ucx_wire *wire = leaving->wire;
    leaving->next = wire->flying;
    leaving->link = &wire->flying;
    if (wire->flying) {
        wire->flying->link = &leaving->next;
    }
    wire->flying = leaving;
}

static void free_flight(flight *done) {
    if (done->handle) {
        ww_ucx.ucp_mem_unmap(done->wire->context, done->handle);
    }
    free(done);
}

static void land(flight *done, ucs_status_t status) {
    ucx_wire *wire = done->wire;
    *done->link = done->next;
    if (done->next) {
        done->next->link = done->link;
    }
    if (done->peer && status != UCS_OK) {
        break_peer(done->peer, status);
    }
    for (unsigned i = 0; i < done->cookie_count && !wire->closing; i++) {
        if (done->peer) {
            wire->handlers.finished(wire->handlers.user, done->cookies[i], status == UCS_OK, 0);
        } else {
            wire->handlers.arrived(wire->handlers.user, done->cookies[i], status == UCS_OK);
        }
    }
    free_flight(done);
}

static void on_sent(void *request, ucs_status_t status, void *sent) {
    ww_ucx.ucp_request_free(request);
    land(sent, status);
}

static void on_received(void *request, ucs_status_t status, size_t size, void *received) {
    (void)size;
    on_sent(request, status, received);
}

/* Naming the kind of memory spares a look-up that installs hooks. When a rendezvous fails, UCX 1.16
 * and later use the registration cache even if there is none, and crash, unless the memory's handle
 * is the caller's. Over TCP a handle registers nothing. */
static ucs_status_t describe(ucp_request_param_t *request, flight *moving, const char *memory,
                             uint64_t size) {
    request->op_attr_mask |=
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    request->user_data = moving;
    request->memory_type = UCS_MEMORY_TYPE_HOST;
    if (!memory || !size || !moving->wire->uncached) {
        return UCS_OK;
    }
    ucp_mem_map_params_t wanted = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .address = (void *)memory,
                                   .length = size,
                                   .memory_type = UCS_MEMORY_TYPE_HOST};
    ucs_status_t status = ww_ucx.ucp_mem_map(moving->wire->context, &wanted, &request->memh);
    request->op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    moving->handle = status == UCS_OK ? request->memh : NULL;
    return status;
}

static ucs_status_ptr_t post(flight *leaving) {
    ucx_peer *peer = leaving->peer;
    if (peer->broken) {
        return UCS_STATUS_PTR(UCS_ERR_CANCELED);
    }
    peer->used = true;
    ucp_request_param_t request = {.cb.send = on_sent};
    ucs_status_t status = describe(&request, leaving, leaving->payload, leaving->size);
    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }
    if (leaving->payload) {
        return ww_ucx.ucp_am_send_nbx(peer->endpoint, SINGLE_ID, leaving->bytes, WW_WIRE_HEADER,
                                      leaving->payload, leaving->size, &request);
    }
    request.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    request.flags = UCP_AM_SEND_FLAG_EAGER;
    return ww_ucx.ucp_am_send_nbx(peer->endpoint, BUNDLE_ID, NULL, 0, leaving->bytes, leaving->size,
                                  &request);
}

/* What handlers send meanwhile waits for the next call, so that this one ends. */
static bool post_queued(ucx_wire *wire) {
    flight *next = wire->queued;
    bool any = next != NULL;
    wire->queued = NULL;
    wire->queue_end = &wire->queued;
    while (next) {
        flight *leaving = next;
        next = leaving->next;
        if (leaving->peer->bundle == leaving) {
            leaving->peer->bundle = NULL;
        }
        take_off(leaving);
        ucs_status_ptr_t posted = post(leaving);
        if (!UCS_PTR_IS_PTR(posted)) {
            land(leaving, UCS_PTR_STATUS(posted));
        }
    }
    return any;
}

static flight *enqueue(ucx_wire *wire, ucx_peer *peer, size_t bytes) {
    flight *made = new_flight(wire, peer, bytes);
    if (made) {
        *wire->queue_end = made;
        wire->queue_end = &made->next;
    }
    return made;
}

static flight *add_single(ucx_peer *peer, const void *header, const char *payload, uint64_t size) {
    flight *single = enqueue(peer->wire, peer, WW_WIRE_HEADER);
    if (single) {
        memcpy(single->bytes, header, WW_WIRE_HEADER);
        single->payload = payload;
        single->size = size;
    }
    return single;
}

static flight *add_to_bundle(ucx_peer *peer, const void *header, const char *payload,
                             uint64_t size) {
    flight *bundle = peer->bundle;
    if (!bundle || bundle->size + ENTRY_SIZE + size > BUNDLE_SIZE ||
        bundle->cookie_count == BUNDLE_COOKIES) {
        bundle = peer->bundle = enqueue(peer->wire, peer, BUNDLE_SIZE);
    }
    if (bundle) {
        char *end = mempcpy(bundle->bytes + bundle->size, header, WW_WIRE_HEADER);
        end = mempcpy(end, &size, sizeof size);
        if (size) {
            memcpy(end, payload, size);
        }
        bundle->size += ENTRY_SIZE + size;
    }
    return bundle;
}

static ww_status send_message(ww_wire *base, int number, const void *header, const char *payload,
                              uint64_t size, void *cookie) {
    ucx_peer *peer = &((ucx_wire *)base)->peers[number];
    if (!peer->endpoint && !peer->broken) {
        return ww_fail(WW_ERR_INVALID, "ucx: PE %d is not connected", number);
    }
    if (size > MOST_PAYLOAD) {
        return ww_fail(WW_ERR_INVALID, "ucx: a message holds 1 MiB at most");
    }
    flight *carrier = size > MOST_BUNDLED ? add_single(peer, header, payload, size)
                                          : add_to_bundle(peer, header, payload, size);
    if (!carrier) {
        return ww_fail_memory();
    }
    if (cookie) {
        carrier->cookies[carrier->cookie_count++] = cookie;
    }
    return WW_OK;
}

static void deliver(ucx_wire *wire, const entry *message, const char *payload) {
    void *token = NULL;
    char *place = wire->handlers.place(wire->handlers.user, message->header, message->size, &token);
    if (place) {
        if (message->size) {
            memcpy(place, payload, message->size);
        }
        wire->handlers.arrived(wire->handlers.user, token, true);
    }
}

static ucs_status_t on_bundle(void *user, const void *header, size_t header_size, void *data,
                              size_t size, const ucp_am_recv_param_t *about) {
    (void)header, (void)header_size;
    ucx_wire *wire = user;
    if (wire->closing || (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        return UCS_OK;
    }
    for (size_t offset = 0; size - offset >= ENTRY_SIZE;) {
        entry message;
        memcpy(&message, (char *)data + offset, ENTRY_SIZE);
        offset += ENTRY_SIZE;
        if (message.size > size - offset) {
            break;
        }
        deliver(wire, &message, (char *)data + offset);
        offset += message.size;
    }
    return UCS_OK;
}

/* A failure returned from here becomes that of the peer's send. */
static ucs_status_t accept_rendezvous(ucx_wire *wire, const entry *message, void *offer) {
    flight *coming = new_flight(wire, NULL, 0);
    if (!coming) {
        return UCS_ERR_NO_MEMORY;
    }
    coming->cookies[0] = NULL;
    char *place =
        wire->handlers.place(wire->handlers.user, message->header, message->size, coming->cookies);
    if (!place) {
        free(coming);
        return UCS_OK;
    }
    coming->cookie_count = 1;
    take_off(coming);
    ucp_request_param_t request = {.cb.recv_am = on_received};
    ucs_status_t status = describe(&request, coming, place, message->size);
    if (status != UCS_OK) {
        land(coming, status);
        return status;
    }
    ucs_status_ptr_t posted =
        ww_ucx.ucp_am_recv_data_nbx(wire->worker, offer, place, message->size, &request);
    if (!UCS_PTR_IS_PTR(posted)) {
        land(coming, UCS_PTR_STATUS(posted));
    }
    return UCS_OK;
}

static ucs_status_t on_single(void *user, const void *header, size_t header_size, void *data,
                              size_t size, const ucp_am_recv_param_t *about) {
    ucx_wire *wire = user;
    if (wire->closing || header_size != WW_WIRE_HEADER || size > MOST_PAYLOAD) {
        return UCS_OK;
    }
    entry message = {.size = size};
    memcpy(message.header, header, WW_WIRE_HEADER);
    if (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        return accept_rendezvous(wire, &message, data);
    }
    deliver(wire, &message, data);
    return UCS_OK;
}

static void on_errand_done(void *request, ucs_status_t status, void *wire) {
    (void)status;
    ww_ucx.ucp_request_free(request);
    ((ucx_wire *)wire)->errands--;
}

typedef ucs_status_ptr_t errand_fn(ucp_ep_h endpoint, const ucp_request_param_t *request);

static void run_errand(ucx_peer *peer, errand_fn *errand, uint32_t flags) {
    ucp_request_param_t request = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                   UCP_OP_ATTR_FIELD_USER_DATA |
                                                   UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = flags,
                                   .cb.send = on_errand_done,
                                   .user_data = peer->wire};
    ucs_status_ptr_t posted = errand(peer->endpoint, &request);
    peer->wire->errands += UCS_PTR_IS_PTR(posted);
}

/* This cancels whatever is under way with those peers. */
static void hang_up_on_broken(ucx_wire *wire) {
    wire->newly_broken = false;
    for (ucx_peer *peer = wire->peers; peer < wire->peers + wire->count; peer++) {
        if (peer->broken && peer->endpoint) {
            run_errand(peer, ww_ucx.ucp_ep_close_nbx, UCP_EP_CLOSE_FLAG_FORCE);
            peer->endpoint = NULL;
        }
    }
}

static bool progress(ww_wire *base) {
    ucx_wire *wire = (ucx_wire *)base;
    ww_ucx_enter();
    bool happened = post_queued(wire);
    happened |= ww_ucx.ucp_worker_progress(wire->worker) != 0;
    happened |= post_queued(wire);
    if (wire->newly_broken) {
        hang_up_on_broken(wire);
        happened = true;
    }
    ww_ucx_leave();
    return happened;
}

static int arm(ww_wire *base) {
    ucx_wire *wire = (ucx_wire *)base;
    ww_ucx_enter();
    bool idle =
        !wire->queued && !wire->newly_broken && ww_ucx.ucp_worker_arm(wire->worker) == UCS_OK;
    ww_ucx_leave();
    return idle ? wire->events : -1;
}

/* UCX parses an address with no regard to its size, and aborts on a bad one. */
static uint32_t address_checksum(const ww_wire_card *card) {
    return crc32_iscsi((unsigned char *)card->worker, (int)card->worker_size, UINT32_MAX);
}

static ww_status prepare(ww_wire_ends *ends, ww_wire *wire, int peer) {
    (void)wire, (void)peer;
    *ends = (ww_wire_ends){0};
    return WW_OK;
}

static ww_status connect_peer(ww_wire *base, int number, const ww_wire_card *card,
                              const ww_wire_ends *ends) {
    (void)ends;
    ucx_wire *wire = (ucx_wire *)base;
    if (card->worker_size == 0 || card->worker_size > WW_WIRE_WORKER ||
        card->key != address_checksum(card)) {
        return ww_fail(WW_ERR_PEER,
                       "PE %d sent no intact UCX address; every PE must use the same network "
                       "(WARPWAY_NETWORK) and the same version of Warpway",
                       number);
    }
    ucx_peer *peer = &wire->peers[number];
    ucp_ep_params_t wanted = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = (const ucp_address_t *)card->worker,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_endpoint_error, peer}};
    ww_ucx_enter();
    ucs_status_t status = ww_ucx.ucp_ep_create(wire->worker, &wanted, &peer->endpoint);
    ww_ucx_leave();
    if (status != UCS_OK) {
        peer->endpoint = NULL;
        return ww_fail_native(WW_ERR_PEER, status,
                              "UCX cannot reach PE %d (%s); is it running, and do UCX_NET_DEVICES "
                              "and UCX_TLS name a network that both have?",
                              number, ww_ucx_explain(status));
    }
    return WW_OK;
}

static void settle(ucx_wire *wire) {
    double start = ww_now();
    while ((wire->flying || wire->errands) && ww_now() - start < CLOSING_SECONDS) {
        if (!progress(&wire->base)) {
            ww_pause(ww_now() - start);
        }
    }
    ww_ucx_enter();
}

/* The last messages, such as a barrier's, get a moment to reach peers that still answer. */
static void disconnect(ucx_wire *wire) {
    post_queued(wire);
    for (ucx_peer *peer = wire->peers; peer < wire->peers + wire->count; peer++) {
        if (peer->used && !peer->broken) {
            run_errand(peer, ww_ucx.ucp_ep_flush_nbx, 0);
        }
    }
    settle(wire);
    for (int i = 0; i < wire->count; i++) {
        wire->peers[i].broken = true;
    }
    hang_up_on_broken(wire);
    settle(wire);
}

static void close_wire(ww_wire *base) {
    ucx_wire *wire = (ucx_wire *)base;
    wire->closing = true;
    ww_ucx_enter();
    if (wire->worker) {
        disconnect(wire);
        ww_ucx.ucp_worker_destroy(wire->worker);
    }
    for (flight *left = wire->flying, *next; left; left = next) {
        next = left->next;
        free_flight(left);
    }
    if (wire->context) {
        ww_ucx.ucp_cleanup(wire->context);
    }
    ww_ucx_leave();
    free(wire);
}

static ucs_status_t listen_for(ucx_wire *wire, unsigned id, ucp_am_recv_callback_t handler) {
    ucp_am_handler_param_t wanted = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = handler,
        .arg = wire};
    return ww_ucx.ucp_worker_set_am_recv_handler(wire->worker, &wanted);
}

static ww_status check(ucs_status_t status, const char *action) {
    return status == UCS_OK ? WW_OK
                            : ww_fail_native(WW_ERR_UNAVAILABLE, status,
                                             "UCX cannot %s (%s); check the UCX_* variables",
                                             action, ww_ucx_explain(status));
}

static ww_status fill_card(ucx_wire *wire) {
    ucp_worker_attr_t facts = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    WW_TRY(check(ww_ucx.ucp_worker_query(wire->worker, &facts), "give its address"));
    ww_wire_card *card = &wire->base.card;
    card->worker_size = (uint32_t)ww_min(facts.address_length, WW_WIRE_WORKER);
    memcpy(card->worker, facts.address, card->worker_size);
    ww_ucx.ucp_worker_release_address(wire->worker, facts.address);
    card->key = address_checksum(card);
    if (facts.address_length > WW_WIRE_WORKER) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "UCX's address takes %zu bytes, and there is room for %d; name fewer "
                       "devices in UCX_NET_DEVICES",
                       facts.address_length, WW_WIRE_WORKER);
    }
    return WW_OK;
}

static ww_status start(ucx_wire *wire, const ww_wire_options *options) {
    WW_TRY(ww_ucx_start(&wire->context, &wire->worker, options->count, options->one_machine));
    WW_TRY(check(listen_for(wire, BUNDLE_ID, on_bundle), "receive messages"));
    WW_TRY(check(listen_for(wire, SINGLE_ID, on_single), "receive messages"));
    WW_TRY(check(ww_ucx.ucp_worker_get_efd(wire->worker, &wire->events), "wake a thread"));
    ww_ucx_describe(wire->base.description, WW_REASON_SIZE, wire->context);
    return fill_card(wire);
}

static ww_status open_wire(ww_wire **opened, const ww_wire_options *options) {
    WW_TRY(ww_ucx_load());
    ucx_wire *wire = calloc(1, sizeof *wire + ((size_t)options->count * sizeof(ucx_peer)));
    if (!wire) {
        return ww_fail_memory();
    }
    wire->base.table = &ww_wire_ucx;
    wire->base.most_payload = MOST_PAYLOAD;
    snprintf(wire->base.unregistered, WW_REASON_SIZE,
             "ucx carries messages, which the heap's owner serves");
    wire->handlers = options->handlers;
    wire->queue_end = &wire->queued;
    wire->count = options->count;
    wire->uncached = ww_ucx_is_uncached();
    for (int i = 0; i < wire->count; i++) {
        wire->peers[i].wire = wire;
    }
    ww_ucx_enter();
    ww_status status = start(wire, options);
    ww_ucx_leave();
    if (status != WW_OK) {
        close_wire(&wire->base);
        return status;
    }
    *opened = &wire->base;
    return WW_OK;
}

const ww_wire_table ww_wire_ucx = {.open = open_wire,
                                   .prepare = prepare,
                                   .connect = connect_peer,
                                   .send = send_message,
                                   .progress = progress,
                                   .arm = arm,
                                   .close = close_wire};
