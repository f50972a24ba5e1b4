/* Peers' requests on this PE's heap. Each is checked, and then done at once in a host heap, and by
 * delivery.c on a GPU. */
#include "heap/machine.h"

#include "proxy/station.h"

#include <stdlib.h>
#include <warpway/detail/delivery.h>

/* The state between the user's heap and the teams holds pointers, and is nobody else's business. */
static bool is_open(const ww_pe *pe, uint64_t offset, uint64_t size) {
    uint64_t end = offset < pe->size ? pe->size : pe->stride;
    return (offset < pe->size || offset - pe->size >= WWI_STATE_ROOM) && offset < end &&
           size <= end - offset;
}

static bool is_allowed(const ww_network *network, const ww_message *request, uint64_t payload) {
    uint32_t size = request->size;
    if (size == 0 || !is_open(network->site.pe, request->offset, size) ||
        payload != (request->op == WWI_PUT ? size : 0)) {
        return false;
    }
    bool is_word = size <= 8 && (size & (size - 1)) == 0 && request->offset % size == 0;
    switch (request->op) {
    case WWI_PUT:
    case WWI_GET:
        return size <= network->most_in_message;
    case WWI_PUT_VALUE:
    case WWI_GET_VALUE:
        return is_word;
    case WWI_ATOMIC:
        return is_word && size >= 4 && request->atomic <= WW_ATOMIC_COMPARE_SWAP;
    default:
        return false;
    }
}

static void answer(ww_network *network, ww_message message, ww_ruling ruling, uint64_t fetched,
                   const char *bytes, void *cookie) {
    message.kind = WW_ANSWER;
    message.ruling = (uint8_t)ruling;
    message.operand = fetched;
    ww_network_send(network, message.from, message, bytes, bytes ? message.size : 0, cookie);
}

static void serve_on_host(ww_network *network, const ww_message *request) {
    char *base = network->site.pe->base;
    if (request->op == WWI_GET) {
        answer(network, *request, WW_SERVED, 0, base + request->offset, &network->nothing);
        return;
    }
    wwi_errand errand = {request->offset, request->operand, request->expected,
                         request->size,   request->op,      request->atomic};
    answer(network, *request, WW_SERVED, wwi_run_word_errand(base, &errand), NULL, NULL);
}

static char *fail_memory(ww_network *network, const ww_message *request) {
    ww_network_fail(network, WWI_NETWORK_ERROR, (wwi_op)request->op, request->from,
                    "out of host memory");
    return NULL;
}

char *ww_responder_place(ww_network *network, const ww_message *request, uint64_t size,
                         void **token) {
    bool knows_secret = request->secret == network->secret;
    if (!knows_secret || !is_allowed(network, request, size)) {
        answer(network, *request, knows_secret ? WW_NOT_ALLOWED : WW_WRONG_SECRET, 0, NULL, NULL);
        return NULL;
    }
    bool on_host = !network->delivery.list;
    if (on_host && request->op != WWI_PUT) {
        serve_on_host(network, request);
        return NULL;
    }
    ww_favor *favor = malloc(sizeof *favor);
    if (!favor) {
        return fail_memory(network, request);
    }
    *favor = (ww_favor){.role = WW_ROLE_FAVOR, .message = *request};
    LIST_INSERT_HEAD(&network->favors, favor, among_all);
    *token = favor;
    if (request->op != WWI_PUT) {
        ww_responder_arrived(network, favor);
        return NULL;
    }
    if (on_host) {
        return network->site.pe->base + request->offset;
    }
    /* Slabs go first to those that wait for one. */
    if (STAILQ_EMPTY(&network->delivery.line) &&
        (favor->slab = ww_delivery_take_slab(&network->delivery))) {
        return favor->slab + (request->offset % 16);
    }
    favor->spill = malloc(size);
    return favor->spill ? favor->spill : fail_memory(network, request);
}

void ww_responder_arrived(ww_network *network, ww_favor *favor) {
    if (!network->delivery.list) {
        ww_responder_answer(network, favor, 0);
    } else if (favor->slab) {
        /* Behind one that waits for a slab, it would keep its own for ever. */
        STAILQ_INSERT_HEAD(&network->delivery.line, favor, in_line);
    } else {
        STAILQ_INSERT_TAIL(&network->delivery.line, favor, in_line);
    }
}

void ww_responder_answer(ww_network *network, ww_favor *favor, uint64_t fetched) {
    if (favor->message.op == WWI_GET) {
        answer(network, favor->message, WW_SERVED, 0, favor->slab + (favor->message.offset % 16),
               favor);
        return;
    }
    answer(network, favor->message, WW_SERVED, fetched, NULL, NULL);
    ww_responder_discard(network, favor);
}

void ww_responder_discard(ww_network *network, ww_favor *favor) {
    if (favor->slab) {
        network->delivery.slabs[network->delivery.free_slabs++] = favor->slab;
    }
    LIST_REMOVE(favor, among_all);
    free(favor->spill);
    free(favor);
}
