#include "proxy/station.h"

#include "base/numbers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#define STAGING_SIZE (8 * WW_MIB)
#define LINGER_SECONDS 200e-6
#define FAREWELL_SECONDS 2.0

/* A PE that is leaving has no more use for its peers, and must not fail those that stay. */
void ww_network_fail(ww_network *network, wwi_fault fault, wwi_op op, int peer,
                     const char *reason) {
    pthread_mutex_lock(&network->lock);
    if (!network->leaving &&
        ww_health_fail(network->site.health,
                       wwi_fault_word(fault, op, network->site.pe->number, peer))) {
        snprintf(network->reason, sizeof network->reason, "%s", reason);
    }
    pthread_mutex_unlock(&network->lock);
}

const char *ww_network_reason(const ww_network *network) {
    if (!network) {
        return "";
    }
    /* The failure is published before its words, which then never change. */
    pthread_mutex_lock((pthread_mutex_t *)&network->lock);
    pthread_mutex_unlock((pthread_mutex_t *)&network->lock);
    return network->reason;
}

void ww_network_send(ww_network *network, int peer, ww_message message, const char *payload,
                     uint32_t size, void *cookie) {
    message.from = (uint16_t)network->site.pe->number;
    if (network->wire->table->send(network->wire, peer, &message, payload, size, cookie) != WW_OK) {
        ww_network_fail(network, WWI_NETWORK_ERROR, (wwi_op)message.op, peer, ww_error_message());
    }
}

/* Only a request with the wrong secret is refused aloud, and only its true sender will believe it.
 */
static char *place(void *user, const void *header, uint64_t size, void **token) {
    ww_network *network = user;
    const ww_message *message = header;
    if (message->from >= network->site.pe->count || !network->contacts[message->from].connected) {
        return NULL;
    }
    bool is_reply = message->kind == WW_ANSWER || message->kind == WW_NOTED;
    bool is_trusted =
        message->secret == (is_reply ? network->contacts[message->from].secret : network->secret);
    network->traffic += message->kind == WW_REQUEST || message->kind == WW_ANSWER;
    if (message->kind == WW_REQUEST) {
        return ww_responder_place(network, message, size, token);
    }
    if (is_trusted && message->kind == WW_ANSWER) {
        return ww_requester_place(network, message, size, token);
    }
    if (is_trusted && (message->kind == WW_NOTICE || message->kind == WW_NOTED)) {
        network->options.heard[message->from] = ww_now();
        ww_news_hear(network, message);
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
    ww_network *network = user;
    network->traffic++;
    if (network->borrower) {
        network->borrower(cookie, good);
    } else if (*(ww_role *)cookie == WW_ROLE_FAVOR) {
        ww_responder_discard(network, cookie);
    } else if (*(ww_role *)cookie == WW_ROLE_FLIGHT) {
        ww_requester_transferred(network, cookie, good, fetched);
    }
}

static void broken(void *user, int peer, bool lost, const char *reason) {
    ww_network *network = user;
    network->contacts[peer].broken = true;
    if (ww_health_has_left(network->site.health, peer)) {
        ww_requester_forget(network, peer);
    } else {
        ww_network_fail(network, lost ? WWI_DIED : WWI_NETWORK_ERROR, WWI_PUT, peer, reason);
    }
}

static void account(ww_network *network, unsigned started, bool worked, double seconds) {
    pthread_mutex_lock(&network->lock);
    network->load.requests += started;
    *(worked           ? &network->load.working
      : network->holds ? &network->load.blocked
                       : &network->load.starved) += seconds;
    pthread_mutex_unlock(&network->lock);
}

/* Whatever a kernel or an issuer must do next wakes nobody. */
static void rest(ww_network *network, double idle, bool delivers) {
    int descriptor = idle < LINGER_SECONDS ? -1 : network->wire->table->arm(network->wire);
    if (descriptor < 0) {
        sched_yield();
        return;
    }
    const ww_context *context = network->site.context;
    bool failed = ww_health_failure(network->site.health);
    bool polls = delivers || (!failed && (context->gpu || !ww_ring_is_empty(&network->ring) ||
                                          context->settings.network == WW_NETWORK_MLX5));
    ww_ring_sleep(&network->ring, !failed && !network->holds, descriptor,
                  polls ? ww_site_nap(idle) : WW_NAP_SECONDS / 2);
}

static void say_farewell(ww_network *network) {
    ww_news_depart(network);
    double limit = ww_settings_timeout(&network->site.context->settings);
    for (ww_wait wait = {0}; ww_waited(&wait) < limit && wait.seconds < FAREWELL_SECONDS;) {
        bool stirred = network->wire->table->progress(network->wire);
        ww_delivery_run(network);
        if (!stirred && ww_news_have_arrived(network)) {
            return;
        }
        ww_pause(stirred ? 0 : wait.seconds);
    }
}

static void *run(void *argument) {
    ww_network *network = argument;
    for (double now = ww_now(), busy = now; !network->stopping;) {
        unsigned started = ww_health_failure(network->site.health) ? 0 : ww_requester_run(network);
        ww_news_tell(network, now);
        uint32_t delivered = network->delivery.answered;
        bool delivers = ww_delivery_run(network);
        uint64_t traffic = network->traffic;
        bool stirred = network->wire->table->progress(network->wire);
        bool worked = started > 0 || stirred || delivered != network->delivery.answered;
        if (!worked) {
            rest(network, now - busy, delivers);
        }
        double before = now;
        now = ww_now();
        /* A heartbeat is no reason to stay awake. */
        busy = started > 0 || traffic != network->traffic ||
                       delivered != network->delivery.answered ||
                       (stirred && now - busy < LINGER_SECONDS)
                   ? now
                   : busy;
        account(network, started, worked, now - before);
    }
    if (network->leaving) {
        say_farewell(network);
    }
    return NULL;
}

ww_status ww_network_open(ww_network **network, uint64_t *secret,
                          const ww_network_options *options) {
    ww_network *made = *network = calloc(1, sizeof *made);
    if (!made) {
        return ww_fail_memory();
    }
    made->options = *options;
    made->site = options->site;
    pthread_mutex_init(&made->lock, NULL);
    if (getrandom(&made->secret, sizeof made->secret, 0) != sizeof made->secret) {
        return ww_fail_system(errno, "the job", "draw a secret");
    }
    *secret = made->secret;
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
        .nic = settings->nic,
        .gid_index = settings->gid_index,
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

ww_wire *ww_network_wire(const ww_network *network) {
    return network->wire;
}

ww_status ww_network_connect(ww_network *network, int peer, const ww_wire_card *card,
                             const ww_wire_ends *ends, uint64_t secret) {
    WW_TRY(network->wire->table->connect(network->wire, peer, card, ends));
    network->contacts[peer] = (ww_contact){.secret = secret, .connected = true};
    return WW_OK;
}

ww_status ww_network_equip(wwi_state *state, ww_network *network, bool rdma) {
    network->rdma = rdma;
    state->network = network->ring.issuer;
    if (network->site.context->gpu && network->options.messages) {
        WW_TRY(ww_delivery_open(network));
        state->delivery = (wwi_delivery){.errands = (wwi_errands *)network->delivery.pages.view,
                                         .base = network->site.pe->base};
    }
    const ww_wire_table *table = network->wire->table;
    return table->attach ? table->attach((void **)&state->mlx5, network->wire) : WW_OK;
}

ww_status ww_network_start(ww_network *network) {
    network->stopping = false;
    network->borrower = NULL;
    WW_TRY(ww_site_start_thread(&network->thread, &network->site, "warpway-network", run, network));
    network->running = true;
    return WW_OK;
}

void ww_network_pause(ww_network *network, void (*borrower)(void *cookie, bool good)) {
    if (network->running) {
        network->running = false;
        network->stopping = true;
        ww_ring_wake(&network->ring);
        pthread_join(network->thread, NULL);
    }
    network->borrower = borrower;
}

void ww_network_leave(ww_network *network) {
    if (network) {
        network->leaving = true;
        ww_network_pause(network, NULL);
        ww_delivery_stop(network);
    }
}

void *ww_network_stream(const ww_network *network) {
    return network ? network->delivery.stream : NULL;
}

void ww_network_close(ww_network *network) {
    if (!network) {
        return;
    }
    ww_network_leave(network);
    if (network->wire) {
        network->wire->table->close(network->wire);
    }
    for (ww_favor *favor = LIST_FIRST(&network->favors), *next = NULL; favor; favor = next) {
        next = LIST_NEXT(favor, among_all);
        ww_responder_discard(network, favor);
    }
    ww_delivery_close(network);
    ww_ring_close(&network->ring);
    ww_site_unpin(&network->pages, &network->site);
    pthread_mutex_destroy(&network->lock);
    free(network);
}

ww_proxy_load ww_network_load(const ww_network *network) {
    pthread_mutex_lock((pthread_mutex_t *)&network->lock);
    ww_proxy_load load = network->load;
    pthread_mutex_unlock((pthread_mutex_t *)&network->lock);
    return load;
}
