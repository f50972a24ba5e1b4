/* Operations on one peer: each checks its arguments, takes its route, and notes it. */
#ifndef WARPWAY_DETAIL_ACCESS_H
#define WARPWAY_DETAIL_ACCESS_H

#include <warpway/detail/collective.h>
#include <warpway/detail/note.h>

WWI_FN wwi_facts wwi_facts_of(const ww_pe *pe, wwi_op op, ww_scope scope, const void *local,
                              uint64_t address_bits, ww_tile tile) {
    wwi_facts facts = WWI_ZERO;
    facts.op = op;
    facts.scope = scope;
    facts.flags = pe->flags;
    facts.address_bits = address_bits | (uintptr_t)local | wwi_pitch_bits(tile);
    facts.size = tile.row_size;
    facts.rows = tile.rows;
    wwi_add_machine_facts(&facts, pe, local);
    return facts;
}

WWI_FN uint32_t wwi_endpoint_of(const ww_pe *pe, int peer) {
    return wwi_state_of(pe)->peers[peer].logical_endpoint;
}

WWI_FN wwi_route wwi_route_to(const ww_pe *pe, int peer, wwi_facts facts) {
    const wwi_peer *known = &wwi_state_of(pe)->peers[peer];
    facts.mapped =
        (pe->flags & WWI_ALL_MAPPED) || (facts.op == WWI_ATOMIC ? known->atomics : known->mapped);
    facts.fabric = WWI_HAS_CFT && (pe->flags & WWI_CFT) && peer != pe->number &&
                   wwi_endpoint_of(pe, peer) != WWI_NO_ENDPOINT;
    return wwi_choose(&facts);
}

WWI_FN wwi_route wwi_word_route(const ww_pe *pe, wwi_op op, ww_address address, unsigned size) {
    return wwi_route_to(pe, wwi_peer_of(address),
                        wwi_facts_of(pe, op, WW_THREAD, NULL, address.offset, wwi_row(size)));
}

WWI_FN char *wwi_mapped(const ww_pe *pe, ww_address address) {
    return wwi_base(pe, wwi_peer_of(address)) + address.offset;
}

WWI_FN void *wwi_pointer(const ww_pe *pe, ww_address address) {
    bool good =
        !wwi_check_range(pe, address, 1) &&
        ((pe->flags & WWI_ALL_MAPPED) || wwi_state_of(pe)->peers[wwi_peer_of(address)].mapped);
    return good ? wwi_mapped(pe, address) : NULL;
}

/* A put or get whose arguments are good. The group has yet to converge afterwards. */
WWI_FN ww_status wwi_move(const ww_pe *pe, ww_scope scope, wwi_op op, ww_address remote,
                          char *local, ww_tile tile, bool complete) {
    int peer = wwi_peer_of(remote);
    tile = wwi_joined(tile);
    wwi_route route =
        wwi_route_to(pe, peer, wwi_facts_of(pe, op, scope, local, remote.offset, tile));
    if (!route.found) {
        return wwi_refuse(pe, WWI_NO_PATH, op, peer);
    }
    char *destination = op == WWI_PUT ? wwi_mapped(pe, remote) : local;
    const char *source = op == WWI_PUT ? local : wwi_mapped(pe, remote);
    ww_status status = WW_OK;
    switch (route.path) {
#if WWI_HAS_CFT
    case WW_HEAP_CFT:
        wwi_converge(scope);
        status = op == WWI_PUT ? wwi_cft_put(pe, scope, wwi_endpoint_of(pe, peer), false, peer,
                                             remote.offset, local, tile, complete)
                               : wwi_cft_get(pe, scope, wwi_endpoint_of(pe, peer), peer, local,
                                             remote.offset, tile);
        break;
#endif
#if WWI_SM >= 90
    case WW_HEAP_PEER_TMA:
        wwi_tma_copy(pe, scope, destination, source, tile, complete);
        break;
#endif
    default:
        (void)complete;
        wwi_converge(scope);
        if (destination != source) {
            wwi_copy(scope, destination, source, tile);
        }
    }
    wwi_note(pe, op, scope, route, peer, tile.rows * tile.row_size);
    return status;
}

WWI_FN ww_status wwi_checked_move(const ww_pe *pe, ww_scope scope, wwi_op op, ww_address remote,
                                  char *local, ww_tile tile, bool complete) {
    wwi_fault fault = wwi_check_move(pe, op, remote, local, tile);
    ww_status status = WW_OK;
    if (fault) {
        status = wwi_refuse(pe, fault, op, wwi_peer_of(remote));
    } else if (!wwi_is_empty(tile)) {
        status = wwi_move(pe, scope, op, remote, local, tile, complete);
    }
    wwi_converge(scope);
    return status;
}

WWI_FN ww_status wwi_put(const ww_pe *pe, ww_scope scope, ww_address destination,
                         const void *source, ww_tile tile, bool blocking) {
    return wwi_checked_move(pe, scope, WWI_PUT, destination, (char *)source, tile, blocking);
}

WWI_FN ww_status wwi_get(const ww_pe *pe, ww_scope scope, void *destination, ww_address source,
                         ww_tile tile) {
    return wwi_checked_move(pe, scope, WWI_GET, source, (char *)destination, tile, true);
}

/* One fence serves the group: it covers what the barrier before it has ordered, and the barrier
 * after it holds the others back. */
WWI_FN ww_status wwi_quiet(const ww_pe *pe, ww_scope scope, bool total) {
    ww_status status = wwi_drain(pe, scope);
    wwi_converge(scope);
    if (wwi_rank(scope) == 0) {
        wwi_order(total);
    }
    wwi_converge(scope);
    return status;
}

/* By one thread, on a route that was found. */
WWI_FN ww_status wwi_store_by(const ww_pe *pe, wwi_route route, ww_address address, uint64_t value,
                              unsigned size) {
#if WWI_HAS_CFT
    if (route.path == WW_HEAP_CFT) {
        int peer = wwi_peer_of(address);
        return wwi_cft_store(pe, wwi_endpoint_of(pe, peer), false, peer, address.offset, value,
                             size);
    }
#endif
    (void)route;
    wwi_store(wwi_mapped(pe, address), size, value);
    return WW_OK;
}

WWI_FN ww_status wwi_update_by(uint64_t *old, const ww_pe *pe, wwi_route route, ww_address target,
                               unsigned size, ww_atomic_op op, uint64_t operand, uint64_t expected,
                               bool fetch) {
#if WWI_HAS_CFT
    if (route.path == WW_HEAP_CFT) {
        int peer = wwi_peer_of(target);
        return wwi_cft_atomic(fetch ? old : NULL, pe, wwi_endpoint_of(pe, peer), peer,
                              target.offset, size, op, operand, expected);
    }
#endif
    (void)route;
    *old = wwi_update(wwi_mapped(pe, target), size, op, operand, expected, fetch);
    return WW_OK;
}

/* An operation on one word. `op` picks the route and `label` names it to the user. */
WWI_FN ww_status wwi_word(uint64_t *fetched, const ww_pe *pe, ww_scope scope, wwi_op label,
                          wwi_op op, ww_address address, unsigned size, ww_atomic_op atomic,
                          uint64_t operand, uint64_t expected) {
    wwi_route route = wwi_word_route(pe, op, address, size);
    wwi_converge(scope);
    if (!route.found) {
        return wwi_refuse(pe, WWI_NO_PATH, label, wwi_peer_of(address));
    }
    ww_status status = WW_OK;
    uint64_t old = 0;
    if (wwi_rank(scope) != 0) {
    } else if (op == WWI_GET_VALUE) {
        old = wwi_acquire(wwi_mapped(pe, address), size);
    } else if (op == WWI_ATOMIC) {
        status = wwi_update_by(&old, pe, route, address, size, atomic, operand, expected,
                               fetched != NULL);
    } else {
        status = wwi_store_by(pe, route, address, operand, size);
    }
    wwi_note(pe, label, scope, route, wwi_peer_of(address), size);
    if (fetched) {
        *fetched = wwi_share(scope, old);
    }
    return wwi_verdict(pe, scope, status);
}

WWI_FN ww_status wwi_put_value(const ww_pe *pe, ww_scope scope, ww_address destination,
                               uint64_t value, unsigned size) {
    wwi_fault fault = wwi_check_word(pe, destination, size);
    return fault ? wwi_refuse(pe, fault, WWI_PUT_VALUE, wwi_peer_of(destination))
                 : wwi_word(NULL, pe, scope, WWI_PUT_VALUE, WWI_PUT_VALUE, destination, size,
                            WW_ATOMIC_SET, value, 0);
}

WWI_FN ww_status wwi_get_value(uint64_t *value, const ww_pe *pe, ww_scope scope, ww_address source,
                               unsigned size) {
    wwi_fault fault = wwi_check_word(pe, source, size);
    return fault ? wwi_refuse(pe, fault, WWI_GET_VALUE, wwi_peer_of(source))
                 : wwi_word(value, pe, scope, WWI_GET_VALUE, WWI_GET_VALUE, source, size,
                            WW_ATOMIC_SET, 0, 0);
}

WWI_FN ww_status wwi_atomic(uint64_t *fetched, const ww_pe *pe, ww_scope scope, ww_address target,
                            unsigned size, ww_atomic_op op, uint64_t operand, uint64_t expected) {
    wwi_fault fault = wwi_check_atomic(pe, target, size, op);
    return fault ? wwi_refuse(pe, fault, WWI_ATOMIC, wwi_peer_of(target))
                 : wwi_word(fetched, pe, scope, WWI_ATOMIC, WWI_ATOMIC, target, size, op, operand,
                            expected);
}

WWI_PURE wwi_op wwi_signal_op(ww_signal signal) {
    return signal.op == WW_ATOMIC_SET ? WWI_SIGNAL : WWI_ATOMIC;
}

WWI_FN ww_status wwi_signal(const ww_pe *pe, ww_scope scope, ww_signal signal) {
    wwi_fault fault = wwi_check_signal(pe, signal);
    return fault ? wwi_refuse(pe, fault, WWI_SIGNAL, wwi_peer_of(signal.address))
                 : wwi_word(NULL, pe, scope, WWI_SIGNAL, wwi_signal_op(signal), signal.address, 8,
                            WW_ATOMIC_ADD, signal.value, 0);
}

WWI_FN ww_status wwi_put_signal(const ww_pe *pe, ww_scope scope, ww_address destination,
                                const void *source, uint64_t size, ww_signal signal) {
    wwi_fault fault = wwi_check_signal(pe, signal);
    if (!fault && !wwi_word_route(pe, wwi_signal_op(signal), signal.address, 8).found) {
        fault = WWI_NO_PATH;
    }
    if (fault) {
        return wwi_refuse(pe, fault, WWI_SIGNAL, wwi_peer_of(signal.address));
    }
    WWI_TRY(wwi_put(pe, scope, destination, source, wwi_row(size), false));
    WWI_TRY(wwi_quiet(pe, scope, false));
    return wwi_signal(pe, scope, signal);
}

#endif
