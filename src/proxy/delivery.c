/* The host's side of warpway/detail/delivery.h. A launch can block behind another thread's CUDA
 * call, so a thread of its own makes it, and waiting kernels are told when it is overdue. */
#include "proxy/station.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

#define OVERDUE_SECONDS 2e-3
#define SLAB_STRIDE ((uint64_t)WW_SLAB_SIZE + 4096)

static void *launch(void *argument) {
    ww_station *station = argument;
    ww_delivery *delivery = &station->delivery;
    ww_gpu *gpu = station->site.context->gpu;
    for (uint32_t made = 0; sem_wait(&delivery->launch) != 0 || made != delivery->launches;) {
        if (made == delivery->launches) {
            continue;
        }
        ww_heap_job job = {.pe = *station->site.pe, .delivery = {station->number, ++made}};
        ww_status status = ww_gpu_enter(gpu);
        if (status == WW_OK) {
            status = ww_gpu_heap_launch(station->options.driver, WW_HEAP_DELIVER, delivery->stream,
                                        1, &job);
            ww_gpu_leave(gpu);
        }
        if (status != WW_OK) {
            ww_station_fail(station, WWI_NETWORK_ERROR, WWI_PUT, station->site.pe->number,
                            ww_error_message());
        }
    }
    return NULL;
}

ww_status ww_delivery_open(ww_station *station) {
    ww_delivery *delivery = &station->delivery;
    uint64_t list_size = ww_round_up(sizeof *delivery->list, 4096);
    STAILQ_INIT(&delivery->line);
    WW_TRY(ww_site_pin(&delivery->pages, &station->site,
                       ww_round_up(list_size + (WW_SLABS * SLAB_STRIDE), WW_HUGE_PAGE)));
    delivery->list = (wwi_errands *)delivery->pages.host;
    for (; delivery->free_slabs < WW_SLABS; delivery->free_slabs++) {
        delivery->slabs[delivery->free_slabs] =
            delivery->pages.host + list_size + (delivery->free_slabs * SLAB_STRIDE);
    }
    WW_TRY(ww_gpu_stream_create_urgent(&delivery->stream));
    sem_init(&delivery->launch, 0, 0);
    WW_TRY(ww_site_start_thread(&delivery->launcher, &station->site, "warpway-launch", launch,
                                station));
    delivery->has_launcher = true;
    return WW_OK;
}

char *ww_delivery_take_slab(ww_delivery *delivery) {
    return delivery->free_slabs > 0 ? delivery->slabs[--delivery->free_slabs] : NULL;
}

static bool list_errand(ww_delivery *delivery, ww_favor *favor) {
    const ww_message *request = &favor->message;
    uint32_t place = delivery->list->posted;
    bool is_bulk = request->op == WWI_PUT || request->op == WWI_GET;
    if (place - delivery->answered == WWI_ERRANDS ||
        (is_bulk && !favor->slab && !(favor->slab = ww_delivery_take_slab(delivery)))) {
        return false;
    }
    wwi_errand errand = {request->offset, request->operand, request->expected,
                         request->size,   request->op,      request->atomic};
    if (is_bulk) {
        char *bytes = favor->slab + (request->offset % 16);
        errand.operand = (uintptr_t)delivery->pages.view + (uint64_t)(bytes - delivery->pages.host);
        if (favor->spill) {
            memcpy(bytes, favor->spill, request->size);
        }
    }
    delivery->list->errands[place % WWI_ERRANDS] = errand;
    delivery->listed[place % WWI_ERRANDS] = favor;
    __atomic_store_n(&delivery->list->posted, place + 1, __ATOMIC_RELEASE);
    return true;
}

bool ww_delivery_run(ww_station *station) {
    ww_delivery *delivery = &station->delivery;
    wwi_errands *list = delivery->list;
    if (!list) {
        return false;
    }
    for (uint32_t done = __atomic_load_n(&list->done, __ATOMIC_ACQUIRE);
         delivery->answered != done;) {
        uint32_t place = delivery->answered++ % WWI_ERRANDS;
        ww_responder_answer(station, delivery->listed[place], list->results[place]);
    }
    while (!STAILQ_EMPTY(&delivery->line) && list_errand(delivery, STAILQ_FIRST(&delivery->line))) {
        STAILQ_REMOVE_HEAD(&delivery->line, in_line);
    }
    bool has_work = delivery->answered != list->posted;
    if (has_work && __atomic_load_n(&list->ended, __ATOMIC_ACQUIRE) == delivery->launches) {
        delivery->launches++;
        delivery->launched_at = ww_now();
        sem_post(&delivery->launch);
    }
    bool overdue = has_work &&
                   __atomic_load_n(&list->started, __ATOMIC_RELAXED) != delivery->launches &&
                   ww_now() - delivery->launched_at > OVERDUE_SECONDS;
    if (overdue != list->overdue) {
        __atomic_store_n(&list->overdue, overdue, __ATOMIC_RELAXED);
    }
    return has_work;
}

/* A post with no launch to make ends the thread. */
void ww_delivery_stop(ww_station *station) {
    if (station->delivery.has_launcher) {
        station->delivery.has_launcher = false;
        sem_post(&station->delivery.launch);
        pthread_join(station->delivery.launcher, NULL);
    }
}

void ww_delivery_close(ww_station *station) {
    ww_delivery_stop(station);
    if (station->delivery.stream) {
        ww_gpu_stream_destroy(station->delivery.stream);
    }
    ww_site_unpin(&station->delivery.pages, &station->site);
}
