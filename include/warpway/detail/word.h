/* Operations on one word of a peer: scalars, signals and atomics. */
#ifndef WARPWAY_DETAIL_WORD_H
#define WARPWAY_DETAIL_WORD_H

#include <warpway/detail/access.h>

typedef struct wwi_access {
    wwi_op op;
    ww_address address;
    unsigned size;
    ww_atomic_op atomic;
    uint64_t operand;
    uint64_t expected;
} wwi_access;

/* To a route, a signal that adds is an atomic. */
WWI_PURE wwi_op wwi_form_of(const wwi_access *access) {
    return access->op == WWI_SIGNAL && access->atomic == WW_ATOMIC_ADD ? WWI_ATOMIC : access->op;
}

WWI_PURE wwi_access wwi_signal_access(ww_signal signal) {
    wwi_access access = {WWI_SIGNAL, signal.address, 8, signal.op, signal.value, 0};
    return access;
}

WWI_FN wwi_route wwi_word_route(const ww_pe *pe, const wwi_access *access) {
    return wwi_route_to(pe, wwi_peer_of(access->address),
                        wwi_facts_of(pe, wwi_form_of(access), WW_THREAD, NULL,
                                     access->address.offset, wwi_row(access->size)));
}

WWI_FN uint64_t wwi_touch_mapped(const ww_pe *pe, const wwi_access *access, bool fetch) {
    char *word = wwi_mapped(pe, access->address);
    if (access->op == WWI_GET_VALUE) {
        return wwi_acquire(word, access->size);
    }
    if (wwi_form_of(access) == WWI_ATOMIC) {
        return wwi_update(word, access->size, access->atomic, access->operand, access->expected,
                          fetch);
    }
    wwi_store(word, access->size, access->operand);
    return 0;
}

/* By one thread, on a route that was found. */
WWI_FN ww_status wwi_touch(uint64_t *old, const ww_pe *pe, wwi_route route,
                           const wwi_access *access, bool fetch) {
#if WWI_HAS_CFT
    if (route.path == WW_HEAP_CFT) {
        int peer = wwi_peer_of(access->address);
        uint32_t endpoint = wwi_endpoint_of(pe, peer);
        uint64_t offset = access->address.offset;
        return wwi_form_of(access) == WWI_ATOMIC
                   ? wwi_cft_atomic(fetch ? old : NULL, pe, endpoint, peer, offset, access->size,
                                    access->atomic, access->operand, access->expected)
                   : wwi_cft_store(pe, endpoint, false, peer, offset, access->operand,
                                   access->size);
    }
#endif
    (void)route;
    *old = wwi_touch_mapped(pe, access, fetch);
    return WW_OK;
}

/* A branch costs a lone thread a twentieth of a signal's round trip, so the usual case has one
 * before its access, and all else follows. */
WWI_FN ww_status wwi_word(uint64_t *fetched, const ww_pe *pe, ww_scope scope, wwi_access access,
                          wwi_fault fault) {
    uint32_t deciding = WWI_ALL_MAPPED | (WWI_HAS_CFT ? WWI_PREFER_HANDLES : 0);
    bool usual = !fault && (pe->flags & deciding) == WWI_ALL_MAPPED;
    bool leads = wwi_rank(scope) == 0;
    int peer = wwi_peer_of(access.address);
    uint64_t old = 0;
    wwi_converge(scope);
    if (WWI_LIKELY(usual && leads)) {
        old = wwi_touch_mapped(pe, &access, fetched != NULL);
    }
    if (!WWI_LIKELY(!fault)) {
        return wwi_refuse(pe, fault, access.op, peer);
    }
    wwi_route route = wwi_word_route(pe, &access);
    ww_status status = WW_OK;
    if (!WWI_LIKELY(usual)) {
        if (!route.found) {
            return wwi_refuse(pe, WWI_NO_PATH, access.op, peer);
        }
        status = leads ? wwi_touch(&old, pe, route, &access, fetched != NULL) : WW_OK;
    }
    wwi_note(pe, access.op, scope, route, peer, access.size);
    if (fetched) {
        wwi_cft_acquire(pe);
        *fetched = wwi_share(scope, old);
    }
    return wwi_verdict(pe, scope, status);
}

WWI_FN ww_status wwi_put_value(const ww_pe *pe, ww_scope scope, ww_address destination,
                               uint64_t value, unsigned size) {
    wwi_access access = {WWI_PUT_VALUE, destination, size, WW_ATOMIC_SET, value, 0};
    return wwi_word(NULL, pe, scope, access, wwi_check_word(pe, destination, size));
}

WWI_FN ww_status wwi_get_value(uint64_t *value, const ww_pe *pe, ww_scope scope, ww_address source,
                               unsigned size) {
    wwi_access access = {WWI_GET_VALUE, source, size, WW_ATOMIC_SET, 0, 0};
    return wwi_word(value, pe, scope, access, wwi_check_word(pe, source, size));
}

WWI_FN ww_status wwi_atomic(uint64_t *fetched, const ww_pe *pe, ww_scope scope, ww_address target,
                            unsigned size, ww_atomic_op op, uint64_t operand, uint64_t expected) {
    wwi_access access = {WWI_ATOMIC, target, size, op, operand, expected};
    return wwi_word(fetched, pe, scope, access, wwi_check_atomic(pe, target, size, op));
}

WWI_FN ww_status wwi_signal(const ww_pe *pe, ww_scope scope, ww_signal signal) {
    return wwi_word(NULL, pe, scope, wwi_signal_access(signal), wwi_check_signal(pe, signal));
}

WWI_FN ww_status wwi_put_signal(const ww_pe *pe, ww_scope scope, ww_address destination,
                                const void *source, uint64_t size, ww_signal signal) {
    wwi_access access = wwi_signal_access(signal);
    wwi_fault fault = wwi_check_signal(pe, signal);
    if (fault || !wwi_word_route(pe, &access).found) {
        return wwi_refuse(pe, fault ? fault : WWI_NO_PATH, WWI_SIGNAL, wwi_peer_of(signal.address));
    }
    WWI_TRY(wwi_put(pe, scope, destination, source, wwi_row(size), false));
    WWI_TRY(wwi_quiet(pe, scope, false));
    return wwi_word(NULL, pe, scope, access, WWI_FINE);
}

#endif
