/* Loads a model's tensors, as one transfer over all of its shards. */
#include "model/model.h"

#include "base/trace.h"
#include "core/checksum.h"
#include "core/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <warpway/memory.h>
#include <warpway/text.h>

#define TENSOR_ALIGNMENT 256

struct ww_weights {
    ww_context *context;
    char *memory;
    size_t count;
    char *data[]; /* for each of the model's tensors */
};

static ww_status to_segment(ww_segment *segment, const ww_model *model, const ww_target *target) {
    const ww_tensor *tensor = ww_model_tensor(model, target->tensor);
    if (!tensor) {
        return ww_fail(WW_ERR_INVALID, "there is no tensor %zu; the model has %zu", target->tensor,
                       model->tensors.count);
    }
    if (target->offset > tensor->bytes || target->size > tensor->bytes - target->offset) {
        return ww_fail(WW_ERR_INVALID,
                       "tensor " WW_QUOTED " has %" PRIu64 " bytes, but %" PRIu64
                       " were asked for at offset %" PRIu64,
                       tensor->name.text, tensor->bytes, target->size, target->offset);
    }
    *segment = (ww_segment){model->files.items[tensor->shard].file,
                            tensor->offset + target->offset,
                            target->size,
                            target->destination,
                            tensor->name.text,
                            NULL};
    return WW_OK;
}

static ww_status check_files(const ww_model *model, const bool *used) {
    for (size_t shard = 0; shard < model->files.count; shard++) {
        if (used[shard]) {
            WW_TRY(ww_model_file_check(&model->files.items[shard]));
        }
    }
    return WW_OK;
}

/* The better message for a file that has shrunk names a tensor that it has lost. */
static ww_status explain_change(ww_status status, const ww_segment *segments, size_t count) {
    struct stat now = {0};
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || segments[i].file != segments[i - 1].file) {
            WW_TRY(ww_file_stat(&now, segments[i].file));
        }
        WW_TRY(ww_segments_check_size(&segments[i], 1, (uint64_t)now.st_size));
    }
    return status;
}

static ww_status load_through(ww_segment *segments, bool *used, ww_context *context,
                              const ww_model *model, const ww_target *targets, size_t count,
                              const ww_io_options *options) {
    for (size_t i = 0; i < count; i++) {
        WW_TRY(to_segment(&segments[i], model, &targets[i]));
        used[model->tensors.items[targets[i].tensor].shard] = true;
    }
    ww_status status = check_files(model, used);
    if (status != WW_OK) {
        return explain_change(status, segments, count);
    }
    WW_TRY(ww_transfer_run(context, segments, count, options));
    return check_files(model, used);
}

static ww_status read_targets(ww_context *context, const ww_model *model, const ww_target *targets,
                              size_t count, const ww_io_options *options) {
    ww_segment *segments = calloc(ww_max(count, 1), sizeof *segments);
    bool *used = calloc(model->files.count, sizeof *used);
    ww_status status = segments && used
                           ? load_through(segments, used, context, model, targets, count, options)
                           : ww_fail_memory();
    free(used);
    free(segments);
    return status;
}

/* The targets that are whole tensors with checksums. */
typedef struct checks {
    size_t count;
    size_t *tensors;
    ww_span *spans;
    uint32_t *crcs;
} checks;

static ww_status plan_checks(checks *plan, const ww_model *model, const ww_target *targets,
                             size_t count) {
    size_t usable = SIZE_MAX; /* the latest shard whose manifest has passed */
    for (const ww_target *target = targets; target < targets + count; target++) {
        const ww_tensor *tensor =
            target->tensor < model->tensors.count ? &model->tensors.items[target->tensor] : NULL;
        if (!tensor || !model->files.items[tensor->shard].about.has_checksums ||
            target->size != tensor->bytes) {
            continue;
        }
        if (tensor->shard != usable) {
            WW_TRY(ww_model_check_manifest(model, target->tensor));
            usable = tensor->shard;
        }
        plan->tensors[plan->count] = target->tensor;
        plan->spans[plan->count++] = (ww_span){target->destination, target->size};
    }
    return WW_OK;
}

static ww_status run_checks(const checks *plan, ww_context *context, const ww_model *model,
                            const ww_io_options *options) {
    ww_io_options io;
    WW_TRY(ww_options_copy(&io, sizeof io, options));
    WW_TRY(ww_checksum_spans(plan->crcs, context, plan->spans, plan->count, io.stream));
    for (size_t i = 0; i < plan->count; i++) {
        WW_TRY(ww_model_check_tensor(model, plan->tensors[i], plan->crcs[i]));
    }
    return WW_OK;
}

ww_status ww_model_load_into(ww_context *context, const ww_model *model, const ww_target *targets,
                             size_t count, const ww_load_options *options) {
    WW_TRACE("warpway load");
    WW_REQUIRE(model);
    if (count > 0) {
        WW_REQUIRE(targets);
    }
    ww_load_options given;
    WW_TRY(ww_options_copy(&given, sizeof given, options));
    checks plan = {0};
    ww_status status = WW_OK;
    if (count > 0 && given.verify != WW_SWITCH_OFF) {
        plan.tensors = reallocarray(NULL, count, sizeof *plan.tensors);
        plan.spans = reallocarray(NULL, count, sizeof *plan.spans);
        plan.crcs = reallocarray(NULL, count, sizeof *plan.crcs);
        status = plan.tensors && plan.spans && plan.crcs ? plan_checks(&plan, model, targets, count)
                                                         : ww_fail_memory();
    }
    if (status == WW_OK) {
        status = read_targets(context, model, targets, count, given.io);
    }
    if (status == WW_OK && plan.count > 0) {
        status = run_checks(&plan, context, model, given.io);
    }
    if (given.checked) {
        *given.checked = status == WW_OK ? plan.count : 0;
    }
    free(plan.crcs);
    free(plan.spans);
    free(plan.tensors);
    return status;
}

static ww_status select_tensors(bool *selected, const ww_model *model, const char *const *names,
                                size_t count) {
    for (size_t i = 0; i < (names ? count : model->tensors.count); i++) {
        size_t index = i;
        if (names) {
            WW_TRY(ww_model_find(&index, model, names[i]));
        }
        selected[index] = true;
    }
    return WW_OK;
}

static ww_status allocate(ww_weights *weights, uint64_t size) {
    ww_context *context = weights->context;
    uint64_t available = 0;
    WW_TRY(ww_memory_available(&available, context));
    ww_status status = size > available ? WW_ERR_NO_MEMORY
                                        : ww_memory_alloc((void **)&weights->memory, context, size);
    if (status == WW_ERR_NO_MEMORY) {
        return ww_fail(status, "the tensors need %s, but %s has %s %s; load fewer of them",
                       ww_size_format(size).text, context->device, ww_size_format(available).text,
                       context->gpu ? "free" : "in all and cannot spare that");
    }
    return status;
}

static uint64_t footprint(const ww_tensor *tensor) {
    return ww_round_up(tensor->bytes, TENSOR_ALIGNMENT);
}

static ww_status load_selected(ww_weights *weights, ww_target *targets, const ww_model *model,
                               const bool *selected, const ww_load_options *options) {
    uint64_t size = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        size += selected[i] ? footprint(&model->tensors.items[i]) : 0;
    }
    WW_TRY(allocate(weights, size));
    char *next = weights->memory;
    size_t count = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        if (selected[i]) {
            weights->data[i] = next;
            targets[count++] = (ww_target){i, next, 0, model->tensors.items[i].bytes};
            next += footprint(&model->tensors.items[i]);
        }
    }
    return ww_model_load_into(weights->context, model, targets, count, options);
}

ww_status ww_model_load(ww_weights **weights, ww_context *context, const ww_model *model,
                        const char *const *names, size_t count, const ww_load_options *options) {
    WW_REQUIRE(weights);
    *weights = NULL;
    WW_REQUIRE(model);
    WW_TRY(ww_context_check(context));
    size_t tensors = model->tensors.count;
    ww_weights *loaded = calloc(1, sizeof *loaded + (tensors * sizeof(char *)));
    ww_target *targets = calloc(tensors + 1, sizeof *targets);
    bool *selected = calloc(tensors + 1, sizeof *selected);
    ww_status status = loaded && targets && selected ? select_tensors(selected, model, names, count)
                                                     : ww_fail_memory();
    if (status == WW_OK) {
        loaded->context = context;
        loaded->count = tensors;
        status = load_selected(loaded, targets, model, selected, options);
    }
    free(selected);
    free(targets);
    if (status != WW_OK) {
        ww_error failure = *ww_error_last();
        ww_weights_free(loaded);
        *ww_error_last() = failure;
        return status;
    }
    *weights = loaded;
    return WW_OK;
}

void *ww_weights_data(const ww_weights *weights, size_t index) {
    return index < weights->count ? weights->data[index] : NULL;
}

void ww_weights_free(ww_weights *weights) {
    if (weights) {
        ww_memory_free(weights->context, weights->memory);
        free(weights);
    }
}
