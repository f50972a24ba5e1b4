#include "model/patterns.h"

#include "model/model.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static ww_status glob_matches(bool *matches, const char *pattern, ww_string name) {
    char *copy = NULL;
    /* fnmatch would stop at a U+0000, so another character stands in for it. */
    if (strlen(name.text) < name.size) {
        if (!(copy = calloc(name.size + 1, 1))) {
            return ww_fail_memory();
        }
        for (size_t i = 0; i < name.size; i++) {
            copy[i] = (char)(name.text[i] ? name.text[i] : '\1');
        }
    }
    *matches = fnmatch(pattern, copy ? copy : name.text, FNM_NOESCAPE) == 0;
    free(copy);
    return WW_OK;
}

static ww_status add_glob(bool *found, const ww_matches *matches, const char *pattern,
                          size_t number) {
    for (size_t i = 0; i < matches->model->tensors.count; i++) {
        const ww_tensor *tensor = &matches->model->tensors.items[i];
        bool matched = false;
        if (!(*found && matches->chosen[i]) && (!matches->suits || matches->suits(tensor))) {
            WW_TRY(glob_matches(&matched, pattern, tensor->name));
        }
        if (matched && !matches->chosen[i]) {
            matches->chosen[i] = number;
        }
        *found |= matched;
    }
    return WW_OK;
}

ww_status ww_matches_add(const ww_matches *matches, const char *pattern, size_t number) {
    WW_REQUIRE(pattern);
    const ww_model *model = matches->model;
    const ww_tensor *named = ww_model_tensor_named(model, ww_string_of(pattern));
    if (named) {
        matches->chosen[named - model->tensors.items] = number;
        return WW_OK;
    }
    bool found = false;
    WW_TRY(add_glob(&found, matches, pattern, number));
    if (!found) {
        return ww_fail(WW_ERR_INVALID,
                       "%s%s: " WW_QUOTED " matches no tensor %s; a pattern covers the whole "
                       "name, as in \"*.q_proj.weight\"",
                       model->files.items[0].about.path,
                       model->files.count > 1 ? " and the other shards" : "", pattern,
                       matches->purpose);
    }
    return WW_OK;
}
