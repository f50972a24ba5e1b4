#include "proxy/station.h"

#include "base/numbers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#define STAGING_SIZE (8 * WW_MIB)
#define LINGER_SECONDS 200e-6
#define FAREWELL_SECONDS 2.0
#define LAST_NOTE_SECONDS 0.05 /* short, since a peer that has heard of both departures is gone */

/* A PE that is leaving has no more use for its peers, and must not fail those that stay. */
void ww_station_fail(ww_station *station, wwi_fault fault, wwi_op op, int peer,
                     const char *reason) {
    pthread_mutex_lock(&station->lock);
    if (!station->leaving &&
        ww_health_fail(station->site.health,
                       wwi_fault_word(fault, op, station->site.pe->number, peer))) {
        snprintf(station->reason, sizeof station->reason, "%s", reason);
    }
    pthread_mutex_unlock(&station->lock);
}

void ww_station_send(ww_station *station, int peer, ww_message message, const char *payload,
                     uint32_t size, void *cookie) {
    message.from = (uint16_t)station->site.pe->number;
    if (station->wire->table->send(station->wire, peer, &message, payload, size, cookie) != WW_OK) {
        ww_station_fail(station, WWI_NETWORK_ERROR, (wwi_op)message.op, peer, ww_error_message());
    }
}

/* Only a request with the wrong secret is refused aloud, and only its true sender will believe it.
 */
static char *place(void *user, const void *header, uint64_t size, void **token) {
    ww_station *station = user;
    const ww_message *message = header;
    if (message->from >= station->site.pe->count || !station->contacts[message->from].connected) {
        return NULL;
    }
    bool is_reply = message->kind == WW_ANSWER || message->kind == WW_NOTED;
    bool is_trusted =
        message->secret == (is_reply ? station->contacts[message->from].secret : station->secret);
    station->traffic += message->kind == WW_REQUEST || message->kind == WW_ANSWER;
    if (message->kind == WW_REQUEST) {
        return ww_responder_place(station, message, size, token);
    }
    if (is_trusted && message->kind == WW_ANSWER) {
        return ww_requester_place(station, message, size, token);
    }
    if (is_trusted && (message->kind == WW_NOTICE || message->kind == WW_NOTED)) {
        station->options.heard[message->from] = ww_now();
        ww_news_hear(station, message);
    }
    return NULL;
}

static void arrived(void *user, void *token, bool whole) {
    if (*(ww_role *)token == WW_ROLE_FAVOR) {
        whole ? ww_responder_arrived(user, token) : ww_responder_discard(user, token);
    } else if (whole && *(ww_role *)token == WW_ROLE_FLIGHT) {
        ww_requester_answered(user, token);
    }
}

static void finished(void *user, void *cookie, bool good, uint64_t fetched) {
    ww_station *station = user;
    station->traffic++;
    if (station->borrower) {
        station->borrower(cookie, good);
    } else if (*(ww_role *)cookie == WW_ROLE_FAVOR) {
        ww_responder_discard(station, cookie);
    } else if (*(ww_role *)cookie == WW_ROLE_FLIGHT) {
        ww_requester_transferred(station, cookie, good, fetched);
    } else {
        *(ww_role *)cookie = WW_ROLE_NONE;
    }
}

static void broken(void *user, int peer, bool lost, const char *reason) {
    ww_station *station = user;
    station->contacts[peer].broken_at = ww_now();
    /* The first station may have the peer's farewell still to read. If not, it has lost it too, or
     * the next request finds out. */
    if (!ww_health_has_left(station->site.health, peer) && (station->number == 0 || !lost)) {
        ww_station_fail(station, lost ? WWI_DIED : WWI_NETWORK_ERROR, WWI_PUT, peer, reason);
    }
}

static void account(ww_station *station, unsigned started, bool worked, double seconds) {
    pthread_mutex_lock(&station->lock);
    station->load.requests += started;
    *(worked           ? &station->load.working
      : station->holds ? &station->load.blocked
                       : &station->load.starved) += seconds;
    pthread_mutex_unlock(&station->lock);
}

/* Whatever a kernel or an issuer must do next wakes nobody. */
static void rest(ww_station *station, double idle, bool delivers) {
    int descriptor = idle < LINGER_SECONDS ? -1 : station->wire->table->arm(station->wire);
    if (descriptor < 0) {
        sched_yield();
        return;
    }
    const ww_context *context = station->site.context;
    bool failed = ww_health_failure(station->site.health);
    bool polls = delivers || (!failed && ((context->gpu && station->number == 0) ||
                                          !ww_ring_is_empty(&station->ring) ||
                                          context->settings.network == WW_NETWORK_MLX5));
    ww_ring_sleep(&station->ring, !failed && !station->holds, descriptor,
                  polls                  ? ww_site_nap(idle)
                  : station->number == 0 ? WW_NAP_SECONDS / 2
                                         : WW_FOREVER);
}

/* Returns whether any had work. */
static bool wake_others(const ww_station *station) {
    bool woke = false;
    for (const ww_station *other = station->next; other && station->number == 0;
         other = other->next) {
        if (ww_ring_oversleeps(&other->ring)) {
            ww_ring_wake(&other->ring);
            woke = true;
        }
    }
    return woke;
}

static void say_farewell(ww_station *station) {
    ww_news_depart(station);
    double limit = ww_settings_timeout(&station->site.context->settings);
    for (ww_wait wait = {0}; ww_waited(&wait) < limit && wait.seconds < FAREWELL_SECONDS;) {
        bool stirred = station->wire->table->progress(station->wire);
        ww_delivery_run(station);
        if (!stirred && ww_news_have_arrived(station, wait.seconds < LAST_NOTE_SECONDS)) {
            return;
        }
        ww_pause(stirred ? 0 : wait.seconds);
    }
}

static void *run(void *argument) {
    ww_station *station = argument;
    for (double now = ww_now(), busy = now; !station->stopping;) {
        uint64_t before = station->traffic + station->delivery.answered;
        unsigned started = ww_health_failure(station->site.health) ? 0 : ww_requester_run(station);
        ww_news_tell(station, now);
        bool delivers = ww_delivery_run(station);
        bool stirred = station->wire->table->progress(station->wire);
        /* A heartbeat stirs the wire too, but is no reason to stay awake. */
        bool worked = wake_others(station) || started > 0 ||
                      before != station->traffic + station->delivery.answered ||
                      (stirred && now - busy < LINGER_SECONDS);
        if (!worked && !stirred) {
            rest(station, now - busy, delivers);
        }
        double began = now;
        now = ww_now();
        busy = worked ? now : busy;
        account(station, started, worked, now - began);
    }
    if (station->leaving && station->number == 0) {
        say_farewell(station);
    }
    return NULL;
}

ww_status ww_station_open(ww_station **station, const ww_network_options *options,
                          unsigned number) {
    ww_station *made = *station = calloc(1, sizeof *made);
    if (!made) {
        return ww_fail_memory();
    }
    made->options = *options;
    made->site = options->site;
    made->number = number;
    pthread_mutex_init(&made->lock, NULL);
    if (getrandom(&made->secret, sizeof made->secret, 0) != sizeof made->secret) {
        return ww_fail_system(errno, "the job", "draw a secret");
    }
    uint64_t size = ww_ring_size(STAGING_SIZE, WW_SLAB_SIZE) + (WWI_RING_SLOTS * sizeof(uint64_t));
    WW_TRY(ww_site_pin(&made->pages, &made->site, ww_round_up(size, WW_HUGE_PAGE)));
    WW_TRY(ww_ring_open(&made->ring, &made->pages, 0, STAGING_SIZE, WW_SLAB_SIZE));
    const ww_pe *pe = made->site.pe;
    const ww_settings *settings = &made->site.context->settings;
    ww_wire_options wire = {
        .self = pe->number,
        .count = pe->count,
        .timeout = ww_settings_timeout(settings),
        .handlers = {made, place, arrived, finished, broken},
        .one_machine = options->one_machine,
        .messages = options->messages,
        .source_only = options->source_only,
        .nic = settings->nic,
        .gid_index = settings->gid_index,
        .traffic_class = (uint8_t)settings->traffic_class,
        .service_level = (uint8_t)settings->service_level,
        .pkey_index = (uint16_t)settings->pkey_index,
        .turn = options->turn,
        .queue_pairs = (unsigned)settings->queue_pairs,
        .cpu_doorbell = settings->cpu_doorbell,
        .gpu = made->site.context->gpu,
        .heap = pe->base,
        .heap_size = options->exposed,
        .staging = made->ring.staging,
        .staging_size = (uint64_t)(made->pages.host + made->pages.size - made->ring.staging)};
    const ww_wire_table *table = settings->network == WW_NETWORK_MLX5    ? &ww_wire_mlx5
                                 : settings->network == WW_NETWORK_VERBS ? &ww_wire_verbs
                                                                         : &ww_wire_ucx;
    ww_wire *opened = NULL;
    WW_TRY(table->open(&opened, &wire));
    made->wire = opened;
    made->most_in_message = (uint32_t)ww_min(opened->most_payload, WW_SLAB_SIZE);
    return WW_OK;
}

ww_status ww_station_equip(wwi_state *state, ww_station *station, bool rdma) {
    station->rdma = rdma;
    state->network[station->number] = station->ring.issuer;
    if (station->site.context->gpu && station->options.messages) {
        WW_TRY(ww_delivery_open(station));
        state->deliveries[station->number] = (wwi_delivery){
            .errands = (wwi_errands *)station->delivery.pages.view, .base = station->site.pe->base};
    }
    const ww_wire_table *table = station->wire->table;
    return table->attach ? table->attach((void **)&state->mlx5, station->wire) : WW_OK;
}

ww_status ww_station_start(ww_station *station) {
    station->stopping = false;
    station->borrower = NULL;
    WW_TRY(ww_site_start_thread(&station->thread, &station->site, "warpway-network", run, station));
    station->running = true;
    return WW_OK;
}

void ww_station_pause(ww_station *station, void (*borrower)(void *cookie, bool good)) {
    if (station->running) {
        station->running = false;
        station->stopping = true;
        ww_ring_wake(&station->ring);
        pthread_join(station->thread, NULL);
    }
    station->borrower = borrower;
}

void ww_station_close(ww_station *station) {
    if (station->wire) {
        station->wire->table->close(station->wire);
    }
    for (ww_favor *favor = LIST_FIRST(&station->favors), *next = NULL; favor; favor = next) {
        next = LIST_NEXT(favor, among_all);
        ww_responder_discard(station, favor);
    }
    ww_delivery_close(station);
    ww_ring_close(&station->ring);
    ww_site_unpin(&station->pages, &station->site);
    pthread_mutex_destroy(&station->lock);
    free(station);
}
