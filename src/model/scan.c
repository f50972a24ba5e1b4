#include "model/scan.h"

#include "base/numbers.h"
#include "base/trace.h"
#include "core/checksum.h"
#include "model/model.h"
#include "model/progress.h"

#include <stdlib.h>
#include <warpway/memory.h>

#define WINDOW_BYTES (64 * WW_MIB)
#define WINDOW_PIECES 16384

typedef struct scan {
    ww_context *context;
    const ww_model *model;
    ww_scan_hooks hooks;
    bool verify;
    ww_io_options io;
    ww_progress progress;
    char *window;

    size_t tensor; /* where the next window starts */
    uint64_t offset;
    uint32_t crc; /* of what has been read of that tensor */
    size_t good;
    ww_error first_damage;

    ww_target targets[WINDOW_PIECES];
    ww_source sources[WINDOW_PIECES];
    ww_span spans[WINDOW_PIECES];
    uint32_t crcs[WINDOW_PIECES];
} scan;

static bool is_checked(const scan *self, size_t tensor) {
    size_t shard = self->model->tensors.items[tensor].shard;
    return self->verify && self->model->files.items[shard].about.has_checksums;
}

static bool is_read(const scan *self, size_t tensor) {
    return self->hooks.visit || is_checked(self, tensor);
}

static size_t plan_window(uint64_t *bytes, scan *self) {
    size_t count = 0;
    *bytes = 0;
    while (self->tensor < self->model->tensors.count && count < WINDOW_PIECES &&
           *bytes < WINDOW_BYTES) {
        size_t tensor = self->tensor;
        uint64_t left = self->model->tensors.items[tensor].bytes - self->offset;
        uint64_t size = left;
        if (is_read(self, tensor)) {
            size = ww_min(left, WINDOW_BYTES - *bytes);
            char *place = self->window + *bytes;
            self->targets[count] = (ww_target){tensor, place, self->offset, size};
            self->sources[count] = (ww_source){tensor, place, size};
            self->spans[count++] = (ww_span){place, is_checked(self, tensor) ? size : 0};
            *bytes += size;
        }
        self->tensor += size == left;
        self->offset = size == left ? 0 : self->offset + size;
    }
    return count;
}

static ww_status check_piece(scan *self, const ww_target *piece, uint32_t crc) {
    self->crc = piece->offset > 0 ? ww_checksum_join(self->crc, crc, piece->size) : crc;
    if (piece->offset + piece->size < self->model->tensors.items[piece->tensor].bytes) {
        return WW_OK;
    }
    ww_status status = ww_model_check_manifest(self->model, piece->tensor);
    if (status == WW_OK) {
        status = ww_model_check_tensor(self->model, piece->tensor, self->crc);
    }
    self->good += status == WW_OK;
    if (status != WW_ERR_CHECKSUM || !self->hooks.on_damage) {
        return status;
    }
    ww_error damage = *ww_error_last();
    if (self->first_damage.status == WW_OK) {
        self->first_damage = damage;
    }
    self->hooks.on_damage(self->hooks.user, piece->tensor, damage.message);
    return WW_OK;
}

static ww_status scan_window(scan *self) {
    uint64_t bytes = 0;
    size_t count = plan_window(&bytes, self);
    ww_load_options load = {.size = sizeof load, .verify = WW_SWITCH_OFF, .io = &self->io};
    self->progress.idle = false;
    WW_TRY(ww_model_load_into(self->context, self->model, self->targets, count, &load));
    self->progress.before += bytes;
    self->progress.idle = true;
    WW_TRY(ww_checksum_spans(self->crcs, self->context, self->spans, count, self->io.stream));
    for (size_t i = 0; i < count; i++) {
        if (is_checked(self, self->targets[i].tensor)) {
            WW_TRY(check_piece(self, &self->targets[i], self->crcs[i]));
        }
    }
    return self->hooks.visit ? self->hooks.visit(self->hooks.user, self->sources, count, &self->io)
                             : WW_OK;
}

static ww_status scan_all(scan *self, const ww_io_options *options) {
    WW_TRY(ww_options_copy(&self->io, sizeof self->io, options));
    ww_progress_attach(&self->progress, &self->io);
    const ww_model *model = self->model;
    for (size_t i = 0; i < model->tensors.count; i++) {
        self->progress.total += is_read(self, i) ? model->tensors.items[i].bytes : 0;
    }
    WW_TRY(ww_memory_alloc((void **)&self->window, self->context,
                           ww_min(self->progress.total, WINDOW_BYTES)));
    while (self->tensor < model->tensors.count) {
        WW_TRY(scan_window(self));
    }
    if (self->first_damage.status != WW_OK) {
        *ww_error_last() = self->first_damage;
    }
    return self->first_damage.status;
}

ww_status ww_model_scan(ww_context *context, const ww_model *model, ww_scan_hooks hooks,
                        const ww_load_options *options) {
    ww_load_options given;
    WW_TRY(ww_options_copy(&given, sizeof given, options));
    scan *self = calloc(1, sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->context = context;
    self->model = model;
    self->hooks = hooks;
    self->verify = given.verify != WW_SWITCH_OFF;
    ww_status status = scan_all(self, given.io);
    if (given.checked) {
        *given.checked = self->good;
    }
    ww_error failure = *ww_error_last();
    ww_memory_free(context, self->window);
    *ww_error_last() = failure;
    free(self);
    return status;
}

ww_status ww_model_verify(ww_context *context, const ww_model *model, ww_damage_fn on_damage,
                          void *user, const ww_load_options *options) {
    WW_TRACE("warpway verify");
    WW_REQUIRE(model);
    WW_TRY(ww_model_scan(context, model, (ww_scan_hooks){NULL, on_damage, user}, options));
    ww_load_options given;
    WW_TRY(ww_options_copy(&given, sizeof given, options));
    return ww_model_check_metadata(model, &given);
}
