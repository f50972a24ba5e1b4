#include "model/roles.h"

#include "base/numbers.h"
#include "model/model.h"

#include <stdlib.h>
#include <string.h>
#include <warpway/recipe.h>

/* A name, cut at its last dot. */
typedef struct dotted {
    ww_string layer;
    ww_string last;
} dotted;

static dotted split(ww_string name) {
    const char *dot = memrchr(name.text, '.', name.size);
    size_t size = dot ? (size_t)(dot - name.text) : 0;
    return (dotted){{name.text, size}, dot ? (ww_string){dot + 1, name.size - size - 1} : name};
}

static bool holds(ww_string text, const char *word) {
    return memmem(text.text, text.size, word, strlen(word)) != NULL;
}

bool ww_is_linear_weight(const ww_tensor *tensor) {
    static const char *const anywhere[] = {"embed",  "embd",    "norm",     "conv",
                                           "router", "lm_head", "gate_inp", "compressor"};
    static const char *const layers[] = {"wte",
                                         "wpe",
                                         "shared",
                                         "relative_attention_bias",
                                         "head",
                                         "output",
                                         "score",
                                         "classifier",
                                         "decoder",
                                         "proj_out",
                                         "output_projection",
                                         "gate",
                                         "wg",
                                         "shared_expert_gate",
                                         "weights_proj"};
    dotted name = split(tensor->name);
    ww_string layer = split(name.layer).last;
    /* Experts that are stored as one stack have names such as experts.down_proj. */
    bool stacked = tensor->rank == 3 && holds(layer, "experts") && !holds(name.last, "bias");
    if (tensor->rank < 2 || tensor->rank > 3 || !(stacked || ww_string_is(name.last, "weight"))) {
        return false;
    }
    for (size_t i = 0; i < WW_COUNT(anywhere); i++) {
        if (holds(tensor->name, anywhere[i])) {
            return false;
        }
    }
    for (size_t i = 0; i < WW_COUNT(layers); i++) {
        if (ww_string_is(layer, layers[i])) {
            return false;
        }
    }
    return true;
}

static bool is_quantized(const ww_tensor *tensor) {
    return tensor && tensor->dtype != WW_DTYPE_BOOL && ww_dtype_bits(tensor->dtype) <= 8;
}

static int by_text(const void *a, const void *b) {
    return ww_string_compare(*(const ww_string *)a, *(const ww_string *)b);
}

ww_status ww_find_stored_scales(bool *is_scale, const ww_model *model) {
    const ww_tensor *tensors = model->tensors.items;
    ww_string *layers = calloc(model->tensors.count + 1, sizeof *layers);
    if (!layers) {
        return ww_fail_memory();
    }
    size_t count = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        if (is_quantized(&tensors[i])) {
            layers[count++] = split(tensors[i].name).layer;
        }
    }
    qsort(layers, count, sizeof *layers, by_text);
    for (size_t i = 0; i < model->tensors.count; i++) {
        dotted name = split(tensors[i].name);
        /* Beside the tensor, as weight_scale_inv is, or below it, as weight.absmax is. */
        is_scale[i] =
            count > 0 && ((holds(name.last, "scale") &&
                           bsearch(&name.layer, layers, count, sizeof *layers, by_text)) ||
                          is_quantized(ww_model_tensor_named(model, name.layer)));
    }
    free(layers);
    return WW_OK;
}

const ww_tensor *ww_owner_of_block_scales(const ww_model *model, const ww_tensor *scales) {
    ww_string name = scales->name;
    size_t suffix = strlen(WW_SCALES_SUFFIX);
    if (name.size < suffix ||
        memcmp(name.text + name.size - suffix, WW_SCALES_SUFFIX, suffix) != 0) {
        return NULL;
    }
    const ww_tensor *owner =
        ww_model_tensor_named(model, (ww_string){name.text, name.size - suffix});
    if (!is_quantized(owner) || owner->rank < 2 || owner->rank != scales->rank) {
        return NULL;
    }
    for (uint32_t i = 0; i < owner->rank; i++) {
        uint64_t block = i + 2 < owner->rank ? 1 : WW_SCALE_BLOCK;
        if (scales->shape[i] != (owner->shape[i] / block) + (owner->shape[i] % block != 0)) {
            return NULL;
        }
    }
    return owner;
}
