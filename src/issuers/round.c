#include "issuers/round.h"

#include <stdlib.h>
#include <string.h>

typedef struct round {
    ww_context *context;
    ww_order order;
    ww_segment_list segments;
} round;

static ww_status check_canceled(void *argument) {
    return *((round *)argument)->order.canceled ? ww_fail(WW_ERR_CANCELED, "canceled") : WW_OK;
}

static ww_status wait_for_stream(round *self, ww_gpu_event *mark) {
    WW_TRY(ww_context_enter(self->context));
    ww_status status = ww_gpu_mark_wait(self->context->gpu, mark, check_canceled, self);
    ww_context_leave(self->context);
    return status;
}

static ww_status run_together(round *self, ww_item *const *items, size_t count) {
    WW_TRY(check_canceled(self));
    self->segments.count = 0;
    for (size_t i = 0; i < count; i++) {
        const ww_request *request = &items[i]->request;
        size_t first = self->segments.count;
        WW_TRY(ww_store_split(&self->segments, items[i]->store,
                              (ww_range){request->memory, request->address, request->size},
                              request->operation == WW_PUT));
        for (size_t j = first; j < self->segments.count; j++) {
            self->segments.items[j].moved = &items[i]->moved;
        }
    }
    self->order.segments = self->segments.items;
    self->order.count = self->segments.count;
    return ww_order_run(self->context, &self->order);
}

/* Completes the items that have all their bytes, and moves the others to the front. */
static size_t keep_unfinished(ww_item **items, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        ww_item *item = items[i];
        if (item->moved == item->request.size) {
            item->status = WW_OK;
        } else {
            item->moved = 0;
            items[i] = items[kept];
            items[kept++] = item;
        }
    }
    return kept;
}

static void fail_all(ww_item *const *items, size_t count, ww_status status) {
    for (size_t i = 0; i < count; i++) {
        items[i]->status = status;
        items[i]->native = ww_error_native();
        items[i]->message = status == WW_ERR_CANCELED ? NULL : strdup(ww_error_message());
    }
}

/* A transfer stops at its first failure. Halving what it left undone finds the requests at fault,
 * and costs the others little. */
// NOLINTNEXTLINE(misc-no-recursion)
static void settle(round *self, ww_item **items, size_t count) {
    ww_status status = count > 0 ? run_together(self, items, count) : WW_OK;
    size_t left = keep_unfinished(items, count);
    bool befalls_all =
        status == WW_ERR_CANCELED || status == WW_ERR_TIMEOUT || status == WW_ERR_GPU;
    if (left > 0 && (count == 1 || befalls_all)) {
        fail_all(items, left, status);
    } else if (left > 0) {
        settle(self, items, left / 2);
        settle(self, items + (left / 2), left - (left / 2));
    }
}

void ww_round_run(ww_context *context, ww_item **items, size_t count, const ww_io_options *options,
                  const atomic_bool *canceled) {
    round self = {.context = context,
                  .order = {.operation = items[0]->request.operation,
                            .options = options,
                            .admitted = true,
                            .on_gpu = items[0]->on_gpu,
                            .batched = true,
                            .canceled = canceled}};
    ww_status status =
        self.order.on_gpu ? wait_for_stream(&self, items[0]->submission->mark) : WW_OK;
    if (status == WW_OK) {
        settle(&self, items, count);
    } else {
        fail_all(items, count, status);
    }
    free(self.segments.items);
}
