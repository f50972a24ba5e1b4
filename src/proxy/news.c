/* Heartbeats, failures and departures, between PEs that no local socket joins. A heartbeat is also
 * what makes a reliable connection find that its peer is gone. */
#include "proxy/station.h"

static bool is_listening(const ww_station *station, int peer) {
    const ww_contact *contact = &station->contacts[peer];
    return station->options.messages && station->number == 0 && peer != station->site.pe->number &&
           contact->connected && contact->broken_at == 0 &&
           !ww_health_has_left(station->site.health, peer);
}

/* An adapter acknowledges a heartbeat that its process never answers. Should that process then die,
 * only more traffic tells; a write of no bytes takes none of its buffers. */
static void probe(ww_station *station, int peer) {
    const ww_wire_table *table = station->wire->table;
    if (table->transfer) {
        table->transfer(station->wire, &(ww_rdma){.kind = WW_RDMA_WRITE, .peer = peer}, NULL);
    }
}

/* Heartbeats do not pile up for a stopped peer. */
static void tell_all(ww_station *station, bool is_news, bool leaving) {
    ww_message notice = {
        .kind = WW_NOTICE, .operand = ww_health_failure(station->site.health), .expected = leaving};
    for (int peer = 0; peer < station->site.pe->count; peer++) {
        ww_contact *contact = &station->contacts[peer];
        if (is_listening(station, peer) && (is_news || !contact->owes_note)) {
            notice.secret = contact->secret;
            contact->owes_note = true;
            ww_station_send(station, peer, notice, NULL, 0, NULL);
        } else if (is_listening(station, peer)) {
            probe(station, peer);
        }
    }
}

void ww_news_tell(ww_station *station, double now) {
    bool is_news = !station->told_failure && ww_health_failure(station->site.health);
    if (is_news || now >= station->next_beat) {
        station->told_failure |= is_news;
        station->next_beat = now + station->options.heartbeat;
        tell_all(station, is_news, false);
    }
}

void ww_news_hear(ww_station *station, const ww_message *message) {
    int peer = message->from;
    if (message->kind == WW_NOTED) {
        station->contacts[peer].owes_note = false;
        station->contacts[peer].noted_departure |= message->expected != 0;
        return;
    }
    ww_health_fail(station->site.health, message->operand);
    ww_message note = *message;
    note.kind = WW_NOTED;
    ww_role *cookie = message->expected ? &station->contacts[peer].last_note : NULL;
    if (cookie) {
        *cookie = WW_ROLE_LAST_NOTE;
    }
    ww_station_send(station, peer, note, NULL, 0, cookie);
    if (message->expected) {
        __atomic_store_n(&station->site.health->left[peer], 1, __ATOMIC_RELEASE);
    }
}

void ww_news_depart(ww_station *station) {
    tell_all(station, true, true);
}

bool ww_news_have_arrived(const ww_station *station, bool last_notes_too) {
    for (int peer = 0; peer < station->site.pe->count; peer++) {
        const ww_contact *contact = &station->contacts[peer];
        if ((is_listening(station, peer) && !contact->noted_departure) ||
            (last_notes_too && contact->last_note != WW_ROLE_NONE)) {
            return false;
        }
    }
    return true;
}
