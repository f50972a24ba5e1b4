#include "proxy/station.h"

#include <stdlib.h>

struct ww_network {
    unsigned count;
    ww_station *stations[WWI_NETWORK_RINGS];
};

ww_status ww_network_open(ww_network **network, const ww_network_options *options) {
    ww_network *made = *network = calloc(1, sizeof *made);
    ww_status status = made ? WW_OK : ww_fail_memory();
    while (status == WW_OK && made->count < options->threads) {
        status = ww_station_open(&made->stations[made->count], options, made->count);
        made->count += made->stations[made->count] != NULL;
    }
    return status;
}

ww_wire *ww_network_wire(const ww_network *network, unsigned thread) {
    return network->stations[thread]->wire;
}

uint64_t ww_network_secret(const ww_network *network, unsigned thread) {
    return network->stations[thread]->secret;
}

ww_status ww_network_connect(ww_network *network, unsigned thread, int peer,
                             const ww_wire_card *card, const ww_wire_ends *ends, uint64_t secret) {
    ww_station *station = network->stations[thread];
    WW_TRY(station->wire->table->connect(station->wire, peer, card, ends));
    station->contacts[peer] = (ww_contact){.secret = secret, .connected = true};
    return WW_OK;
}

ww_status ww_network_equip(wwi_state *state, ww_network *network, bool rdma) {
    state->network_rings = network->count;
    for (unsigned i = 0; i < network->count; i++) {
        if (i > 0) {
            network->stations[i - 1]->next = network->stations[i];
        }
        WW_TRY(ww_station_equip(state, network->stations[i], rdma));
    }
    return WW_OK;
}

ww_status ww_network_start(ww_network *network) {
    for (unsigned i = 0; i < network->count; i++) {
        WW_TRY(network->stations[i]->running ? WW_OK : ww_station_start(network->stations[i]));
    }
    return WW_OK;
}

void ww_network_pause(ww_network *network, void (*finished)(void *cookie, bool good)) {
    ww_station_pause(network->stations[0], finished);
}

/* The others go on serving until the first has said farewell. */
void ww_network_leave(ww_network *network) {
    for (unsigned i = 0; network && i < network->count; i++) {
        network->stations[i]->leaving = true;
    }
    for (unsigned i = 0; network && i < network->count; i++) {
        ww_station_pause(network->stations[i], NULL);
        ww_delivery_stop(network->stations[i]);
    }
}

void *ww_network_stream(const ww_network *network, unsigned thread) {
    return network && thread < network->count ? network->stations[thread]->delivery.stream : NULL;
}

void ww_network_close(ww_network *network) {
    ww_network_leave(network);
    for (unsigned i = 0; network && i < network->count; i++) {
        ww_station_close(network->stations[i]);
    }
    free(network);
}

/* A failure is published before its words, which then never change. */
const char *ww_network_reason(const ww_network *network) {
    const char *reason = "";
    for (unsigned i = 0; network && i < network->count && !*reason; i++) {
        ww_station *station = network->stations[i];
        pthread_mutex_lock(&station->lock);
        reason = *station->reason ? station->reason : "";
        pthread_mutex_unlock(&station->lock);
    }
    return reason;
}

uint64_t ww_network_progress(const ww_network *network) {
    uint64_t sum = 0;
    for (unsigned i = 0; network && i < network->count; i++) {
        sum += ww_ring_progress(&network->stations[i]->ring);
    }
    return sum;
}

ww_proxy_load ww_network_load(const ww_network *network) {
    ww_station *station = network->stations[0];
    pthread_mutex_lock(&station->lock);
    ww_proxy_load load = station->load;
    pthread_mutex_unlock(&station->lock);
    return load;
}
