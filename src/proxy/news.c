/* Heartbeats, failures and departures, between PEs that no local socket joins. A heartbeat is also
 * what makes a reliable connection find that its peer is gone. */
#include "proxy/station.h"

static bool is_listening(const ww_network *network, int peer) {
    const ww_contact *contact = &network->contacts[peer];
    return network->options.messages && peer != network->site.pe->number && contact->connected &&
           !contact->broken && !ww_health_has_left(network->site.health, peer);
}

/* Heartbeats do not pile up for a stopped peer. */
static void tell_all(ww_network *network, bool is_news, bool leaving) {
    ww_message notice = {
        .kind = WW_NOTICE, .operand = ww_health_failure(network->site.health), .expected = leaving};
    for (int peer = 0; peer < network->site.pe->count; peer++) {
        ww_contact *contact = &network->contacts[peer];
        if (is_listening(network, peer) && (is_news || !contact->owes_note)) {
            notice.secret = contact->secret;
            contact->owes_note = true;
            ww_network_send(network, peer, notice, NULL, 0, NULL);
        }
    }
}

void ww_news_tell(ww_network *network, double now) {
    bool is_news = !network->told_failure && ww_health_failure(network->site.health);
    if (is_news || now >= network->next_beat) {
        network->told_failure |= is_news;
        network->next_beat = now + network->options.heartbeat;
        tell_all(network, is_news, false);
    }
}

void ww_news_hear(ww_network *network, const ww_message *message) {
    int peer = message->from;
    if (message->kind == WW_NOTED) {
        network->contacts[peer].owes_note = false;
        network->contacts[peer].noted_departure |= message->expected != 0;
        return;
    }
    ww_health_fail(network->site.health, message->operand);
    ww_message note = *message;
    note.kind = WW_NOTED;
    ww_network_send(network, peer, note, NULL, 0, NULL);
    if (message->expected) {
        __atomic_store_n(&network->site.health->left[peer], 1, __ATOMIC_RELEASE);
        ww_requester_forget(network, peer);
    }
}

void ww_news_depart(ww_network *network) {
    tell_all(network, true, true);
}

bool ww_news_have_arrived(const ww_network *network) {
    for (int peer = 0; peer < network->site.pe->count; peer++) {
        if (is_listening(network, peer) && !network->contacts[peer].noted_departure) {
            return false;
        }
    }
    return true;
}
