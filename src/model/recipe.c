/* Turns a recipe into a transform for each tensor. */
#include "base/numbers.h"
#include "core/options.h"
#include "model/model.h"
#include "model/patterns.h"
#include "model/roles.h"
#include "model/sheet.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/recipe.h>

/* A recipe, and which of its patterns decides each of the model's tensors. */
typedef struct choices {
    const ww_model *model;
    ww_recipe recipe;
    size_t *only;
    size_t *skip;
    size_t *slices;
    bool *is_scale;
} choices;

/* The conversion that leaves a float as it is; WW_KEEP_DTYPE for what cannot be converted. */
static ww_conversion own_conversion(const ww_tensor *tensor) {
    switch (tensor->dtype) {
    case WW_DTYPE_F32:
        return WW_TO_F32;
    case WW_DTYPE_F16:
        return WW_TO_F16;
    case WW_DTYPE_BF16:
        return WW_TO_BF16;
    default:
        return WW_KEEP_DTYPE;
    }
}

static bool can_quantize(const ww_tensor *tensor) {
    return own_conversion(tensor) != WW_KEEP_DTYPE && tensor->rank >= 2;
}

static ww_status check_scales_name(const ww_model *model, ww_string name) {
    char *joined = malloc(name.size + sizeof WW_SCALES_SUFFIX);
    if (!joined) {
        return ww_fail_memory();
    }
    memcpy(joined, name.text, name.size);
    memcpy(joined + name.size, WW_SCALES_SUFFIX, sizeof WW_SCALES_SUFFIX);
    const ww_tensor *taken =
        ww_model_tensor_named(model, (ww_string){joined, name.size + strlen(WW_SCALES_SUFFIX)});
    free(joined);
    if (taken) {
        return ww_fail(WW_ERR_INVALID,
                       "the scales of tensor " WW_QUOTED " would be named " WW_QUOTED
                       ", which the model has already; do not quantise that tensor",
                       name.text, taken->name.text);
    }
    return WW_OK;
}

static ww_status choose_conversion(ww_transform *transform, const choices *self, size_t index) {
    const ww_tensor *tensor = &self->model->tensors.items[index];
    if (self->is_scale[index]) {
        return WW_OK;
    }
    if (self->recipe.quantize && !self->skip[index] &&
        (self->recipe.only_count ? self->only[index] != 0
                                 : can_quantize(tensor) && ww_is_linear_weight(tensor))) {
        transform->conversion = WW_TO_FP8_BLOCKS;
        return check_scales_name(self->model, tensor->name);
    }
    ww_conversion own = own_conversion(tensor);
    if (own != WW_KEEP_DTYPE && own != self->recipe.cast) {
        transform->conversion = self->recipe.cast;
    }
    return WW_OK;
}

static const ww_slice_rule *rule_for(const choices *self, const ww_tensor *tensor) {
    size_t number = self->slices[tensor - self->model->tensors.items];
    return number ? &self->recipe.slices[number - 1] : NULL;
}

static ww_status apply_rule(ww_transform *transform, const ww_tensor *tensor,
                            const ww_slice_rule *rule) {
    if (!rule || rule->cut == WW_CUT_NOTHING) {
        return WW_OK;
    }
    int64_t dimension = rule->dimension + (rule->dimension < 0 ? (int64_t)tensor->rank : 0);
    if (dimension < 0 || dimension >= tensor->rank) {
        return ww_fail(WW_ERR_INVALID,
                       "tensor " WW_QUOTED " has %" PRIu32 " dimension%s, so " WW_QUOTED
                       " cannot slice dimension %" PRId32 "; give that tensor a rule of its own",
                       tensor->name.text, tensor->rank, tensor->rank == 1 ? "" : "s", rule->pattern,
                       rule->dimension);
    }
    uint64_t size = tensor->shape[dimension];
    uint64_t start = rule->start;
    uint64_t stop = rule->stop == WW_TO_THE_END ? size : rule->stop;
    if (rule->cut == WW_CUT_SHARD) {
        uint64_t left_over = size % rule->count;
        start = (rule->rank * (size / rule->count)) + ww_min(rule->rank, left_over);
        stop = start + (size / rule->count) + (rule->rank < left_over);
    }
    if (start > size || stop > size) {
        return ww_fail(WW_ERR_INVALID,
                       "dimension %" PRId64 " of tensor " WW_QUOTED " has size %" PRIu64
                       ", but the slice for " WW_QUOTED " reaches %" PRIu64 "; shorten it",
                       dimension, tensor->name.text, size, rule->pattern, ww_max(start, stop));
    }
    if (stop - start < size) {
        *transform =
            (ww_transform){transform->conversion, true, (uint32_t)dimension, start, stop - start};
    }
    return WW_OK;
}

/* Turns the slice of a tensor that is stored quantised into that of its block scales. */
static ww_status follow_owner(ww_transform *transform, const ww_tensor *owner) {
    if (!transform->sliced || transform->dimension + 2 < owner->rank) {
        return WW_OK;
    }
    uint64_t into_block = transform->start % WW_SCALE_BLOCK;
    if (into_block && transform->length > WW_SCALE_BLOCK - into_block) {
        return ww_fail(WW_ERR_INVALID,
                       "the slice of tensor " WW_QUOTED " starts at %" PRIu64
                       ", inside a block, so its stored scales would not fit it; start at a "
                       "multiple of %d",
                       owner->name.text, transform->start, WW_SCALE_BLOCK);
    }
    transform->start /= WW_SCALE_BLOCK;
    transform->length =
        (transform->length / WW_SCALE_BLOCK) + (transform->length % WW_SCALE_BLOCK != 0);
    return WW_OK;
}

static ww_status choose_slice(ww_transform *transform, const choices *self,
                              const ww_tensor *tensor) {
    const ww_slice_rule *rule = rule_for(self, tensor);
    const ww_tensor *owner = ww_owner_of_block_scales(self->model, tensor);
    if (!owner || !rule_for(self, owner) || (rule && ww_string_is(tensor->name, rule->pattern))) {
        return apply_rule(transform, tensor, rule);
    }
    WW_TRY(apply_rule(transform, owner, rule_for(self, owner)));
    return follow_owner(transform, owner);
}

static ww_status choose(ww_transform_target *target, const choices *self) {
    const ww_tensor *tensor = NULL;
    WW_TRY(ww_model_tensor_at(&tensor, self->model, target->tensor));
    target->transform = (ww_transform){0};
    WW_TRY(choose_conversion(&target->transform, self, target->tensor));
    WW_TRY(choose_slice(&target->transform, self, tensor));
    ww_form form;
    bool changes = target->transform.sliced || target->transform.conversion != WW_KEEP_DTYPE;
    return changes ? ww_transform_describe(&form, tensor, &target->transform) : WW_OK;
}

static ww_status check_rule(const ww_slice_rule *rule) {
    WW_REQUIRE(rule->pattern);
    if ((unsigned)rule->cut > WW_CUT_SHARD) {
        return ww_fail(WW_ERR_INVALID, "the rule for " WW_QUOTED " has %d, which is no ww_cut",
                       rule->pattern, (int)rule->cut);
    }
    if (rule->cut == WW_CUT_RANGE && rule->start > rule->stop) {
        return ww_fail(WW_ERR_INVALID,
                       "the slice for " WW_QUOTED " starts at %" PRIu64
                       ", after its stop, %" PRIu64,
                       rule->pattern, rule->start, rule->stop);
    }
    if (rule->cut == WW_CUT_SHARD && rule->rank >= rule->count) {
        return ww_fail(WW_ERR_INVALID,
                       "the shard for " WW_QUOTED " is rank %" PRIu64 " of %" PRIu64
                       "; ranks count from 0",
                       rule->pattern, rule->rank, rule->count);
    }
    return WW_OK;
}

static ww_status check_recipe(const ww_recipe *recipe) {
    if ((unsigned)recipe->cast > WW_TO_BF16) {
        return ww_fail(WW_ERR_INVALID, "a recipe casts to F32, F16 or BF16, not conversion %d",
                       (int)recipe->cast);
    }
    if (!recipe->quantize && (recipe->only_count || recipe->skip_count)) {
        return ww_fail(WW_ERR_INVALID, "the recipe chooses what to quantise; set `quantize` too");
    }
    if ((recipe->only_count && !recipe->only) || (recipe->skip_count && !recipe->skip) ||
        (recipe->slice_count && !recipe->slices)) {
        return ww_fail(WW_ERR_INVALID, "a list in the recipe is NULL, but its count is not 0");
    }
    for (size_t i = 0; i < recipe->slice_count; i++) {
        WW_TRY(check_rule(&recipe->slices[i]));
    }
    return WW_OK;
}

static ww_status match_patterns(const choices *self) {
    const ww_recipe *recipe = &self->recipe;
    ww_matches only = {self->only, self->model, "that can be quantised", can_quantize};
    for (size_t i = 0; i < recipe->only_count; i++) {
        WW_TRY(ww_matches_add(&only, recipe->only[i], i + 1));
    }
    ww_matches skip = {self->skip, self->model, "to leave unquantised", NULL};
    for (size_t i = 0; i < recipe->skip_count; i++) {
        WW_TRY(ww_matches_add(&skip, recipe->skip[i], i + 1));
    }
    ww_matches slices = {self->slices, self->model, "to slice", NULL};
    for (size_t i = 0; i < recipe->slice_count; i++) {
        WW_TRY(ww_matches_add(&slices, recipe->slices[i].pattern, i + 1));
    }
    return WW_OK;
}

ww_status ww_recipe_apply(ww_transform_target *targets, size_t count, const ww_model *model,
                          const ww_recipe *recipe) {
    WW_REQUIRE(model);
    if (count > 0) {
        WW_REQUIRE(targets);
    }
    choices self = {.model = model};
    WW_TRY(ww_options_copy(&self.recipe, sizeof self.recipe, recipe));
    WW_TRY(check_recipe(&self.recipe));
    size_t tensors = model->tensors.count;
    size_t *chosen = calloc(tensors + 1, (3 * sizeof *chosen) + sizeof *self.is_scale);
    if (!chosen) {
        return ww_fail_memory();
    }
    self.only = chosen;
    self.skip = self.only + tensors;
    self.slices = self.skip + tensors;
    self.is_scale = (bool *)(self.slices + tensors);
    ww_status status = match_patterns(&self);
    if (status == WW_OK && (self.recipe.quantize || self.recipe.cast != WW_KEEP_DTYPE)) {
        status = ww_find_stored_scales(self.is_scale, model);
    }
    for (size_t i = 0; status == WW_OK && i < count; i++) {
        status = choose(&targets[i], &self);
    }
    free(chosen);
    return status;
}
