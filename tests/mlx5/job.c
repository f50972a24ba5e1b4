#include "job.h"

#include "heap/pair.h"

#include <stdio.h>
#include <string.h>
#include <warpway/warpway.h>

player players[2];

static ww_context *context;
static ww_meeting *meeting;

ww_context_options usual_options(void) {
    ww_context_options options = WW_OPTIONS(ww_context_options);
    options.device = chosen->device;
    options.network = "mlx5";
    options.node_size = 1;
    options.queue_pairs = 1;
    options.heap_size = 16 << 20;
    options.heap_teams = 2;
    options.timeout_ms = 20000;
    return options;
}

static void *join(void *argument) {
    player *self = argument;
    ww_heap_options options = WW_OPTIONS(ww_heap_options);
    options.pe = self->pe;
    options.meeting = meeting;
    self->status = ww_heap_create(&self->heap, context, &options);
    if (self->status == WW_OK) {
        self->status = ww_heap_alloc((void **)&self->memory, self->heap, sizeof(arena), 8);
    }
    snprintf(self->message, sizeof self->message, "%s", ww_error_message());
    return NULL;
}

static void fill(const player *self) {
    static uint8_t bytes[sizeof self->memory->own];
    for (unsigned i = 0; i < sizeof bytes; i++) {
        bytes[i] = own_byte(self->pe, i);
    }
    assert_int_equal(ww_heap_put(self->heap, ww_heap_at(self->heap, self->memory->own, self->pe),
                                 bytes, sizeof bytes, WW_BLOCKING),
                     WW_OK);
}

ww_status try_job(ww_context_options options) {
    if (ww_context_create(&context, &options) != WW_OK || ww_meeting_create(&meeting, 2) != WW_OK) {
        fail_msg("%s", ww_error_message());
    }
    for (int pe = 0; pe < 2; pe++) {
        players[pe] = (player){.pe = pe};
        assert_int_equal(pthread_create(&players[pe].thread, NULL, join, &players[pe]), 0);
    }
    for (int pe = 0; pe < 2; pe++) {
        pthread_join(players[pe].thread, NULL);
    }
    assert_int_equal(players[0].status, players[1].status);
    for (int pe = 0; pe < 2 && players[pe].status == WW_OK; pe++) {
        fill(&players[pe]);
    }
    return players[0].status;
}

void start_job(ww_context_options options) {
    if (try_job(options) != WW_OK) {
        fail_msg("%s", players[0].message);
    }
    soft_nic_reset();
}

void start_pair(ww_context_options options) {
    static ww_pair_end ends[2];
    ww_status status = ww_context_create(&context, &options);
    for (int pe = 0; pe < 2 && status == WW_OK; pe++) {
        players[pe] = (player){.pe = pe};
        status = ww_pair_create(&players[pe].heap, &ends[pe], context, pe, true, false);
    }
    for (int pe = 0; pe < 2 && status == WW_OK; pe++) {
        status = ww_pair_connect(players[pe].heap, &ends[1 - pe]);
        players[pe].memory = (arena *)ww_heap_pe(players[pe].heap).base;
    }
    if (status != WW_OK) {
        fail_msg("%s", ww_error_message());
    }
}

int end_job(void **unused) {
    (void)unused;
    soft_nic_reset();
    for (int pe = 0; pe < 2; pe++) {
        ww_heap_destroy(players[pe].heap);
        players[pe].heap = NULL;
    }
    ww_meeting_destroy(meeting);
    ww_context_destroy(context);
    meeting = NULL;
    context = NULL;
    return soft_nic_count().objects != 0;
}

static void *run(void *argument) {
    player *self = argument;
    self->status = chosen->run(self->heap, self->work);
    return NULL;
}

void start_load(int pe, load work) {
    player *self = &players[pe];
    self->work = work;
    self->work.peer = 1 - pe;
    self->work.memory = self->memory;
    assert_int_equal(pthread_create(&self->thread, NULL, run, self), 0);
}

ww_status finish_load(int pe) {
    player *self = &players[pe];
    pthread_join(self->thread, NULL);
    bool failed = ww_heap_check(self->heap) != WW_OK;
    snprintf(self->message, sizeof self->message, "%s", failed ? ww_error_message() : "");
    return self->status;
}

ww_status run_load(int pe, load work) {
    start_load(pe, work);
    return finish_load(pe);
}

const arena *arena_of(int pe) {
    static arena copy;
    ww_heap *heap = players[pe].heap;
    if (ww_heap_get(heap, &copy, ww_heap_at(heap, players[pe].memory, pe), sizeof copy,
                    WW_BLOCKING) != WW_OK) {
        fail_msg("%s", ww_error_message());
    }
    return &copy;
}
