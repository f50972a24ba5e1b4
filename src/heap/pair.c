#include "heap/pair.h"

#include "heap/nodes.h"

#include <stdio.h>
#include <unistd.h>

static ww_status open_end(ww_pair_end *mine, ww_heap *heap, bool one_machine, bool source_only) {
    WW_TRY(ww_heap_prepare(heap));
    heap->pe.stride = ww_heap_stride(heap, false);
    snprintf(heap->cards[1 - heap->pe.number].host_name, sizeof heap->cards->host_name,
             "the other end");
    int memory = -1;
    ww_status status = ww_heap_memory_create(&memory, heap);
    ww_descriptor_close(&memory);
    WW_TRY(status);
    WW_TRY(ww_heap_network_open(heap, one_machine, source_only ? WW_FOR_SOURCE : WW_FOR_PAIR));
    mine->secret = ww_network_secret(heap->network, 0);
    ww_wire *wire = ww_network_wire(heap->network, 0);
    if (wire->table->transfer && !wire->card.registered && !heap->gpu) {
        return ww_fail(WW_ERR_NO_MEMORY, "memory registration failed: %s", wire->unregistered);
    }
    mine->card = wire->card;
    ww_heap_network_describe(heap, wire->card.registered ? NULL : wire->unregistered);
    return wire->table->prepare(&mine->ends, wire, 1 - heap->pe.number);
}

ww_status ww_pair_create(ww_heap **heap, ww_pair_end *mine, ww_context *context, int number,
                         bool one_machine, bool source_only) {
    *mine = (ww_pair_end){0};
    WW_TRY(ww_context_enter(context));
    ww_status status = ww_heap_new(heap, context, number, 2);
    status = status == WW_OK ? open_end(mine, *heap, one_machine, source_only) : status;
    ww_context_leave(context);
    if (status != WW_OK) {
        ww_heap_destroy(*heap);
        *heap = NULL;
    }
    return status;
}

static ww_status join(ww_heap *heap, const ww_pair_end *theirs) {
    int peer = 1 - heap->pe.number;
    WW_TRY(
        ww_network_connect(heap->network, 0, peer, &theirs->card, &theirs->ends, theirs->secret));
    heap->peers[heap->pe.number] = (wwi_peer){true, true, WWI_NO_ENDPOINT};
    heap->peers[peer] = (wwi_peer){false, false, WWI_NO_ENDPOINT};
    WW_TRY(ww_heap_publish_state(heap, heap->pe.flags & WWI_VERBS));
    return ww_network_start(heap->network);
}

ww_status ww_pair_connect(ww_heap *heap, const ww_pair_end *theirs) {
    WW_TRY(ww_context_enter(heap->context));
    ww_status status = join(heap, theirs);
    heap->has_started = status == WW_OK;
    ww_context_leave(heap->context);
    return status;
}

ww_wire *ww_pair_borrow_wire(ww_heap *heap, void (*finished)(void *cookie, bool good)) {
    ww_network_pause(heap->network, finished);
    return ww_network_wire(heap->network, 0);
}

void ww_pair_return_wire(ww_heap *heap) {
    if (ww_network_start(heap->network) != WW_OK) {
        ww_health_fail(&heap->pinned->health,
                       wwi_fault_word(WWI_PROXY_STALLED, WWI_PUT, heap->pe.number, WW_ANY_PE));
    }
}

ww_proxy_load ww_pair_load(ww_heap *heap) {
    return ww_network_load(heap->network);
}
