#include "formats/header.h"

#include "base/numbers.h"

#include <stdlib.h>

static int by_name(const void *left, const void *right) {
    const ww_tensor *a = *(const ww_tensor *const *)left;
    const ww_tensor *b = *(const ww_tensor *const *)right;
    int order = ww_string_compare(a->name, b->name);
    return order ? order : ww_compare(a->shard, b->shard);
}

const ww_tensor **ww_tensors_by_name(const ww_tensor *const **repeat, const ww_tensor *tensors,
                                     size_t count) {
    *repeat = NULL;
    const ww_tensor **sorted = (const ww_tensor **)calloc(count + 1, sizeof(ww_tensor *));
    if (!sorted) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        sorted[i] = &tensors[i];
    }
    qsort((void *)sorted, count, sizeof(ww_tensor *), by_name);
    for (size_t i = 1; i < count && !*repeat; i++) {
        if (ww_string_compare(sorted[i - 1]->name, sorted[i]->name) == 0) {
            *repeat = &sorted[i - 1];
        }
    }
    return sorted;
}

static ww_status check_names(const ww_header *header) {
    const ww_tensor *const *repeat = NULL;
    const ww_tensor **sorted =
        ww_tensors_by_name(&repeat, header->tensors.items, header->tensors.count);
    ww_status status = sorted ? WW_OK : ww_fail_memory();
    if (repeat) {
        status = ww_fail_tensor(*repeat, "appears twice in the header");
    }
    free((void *)sorted);
    return status;
}

static int by_offset(const void *left, const void *right) {
    const ww_tensor *a = left;
    const ww_tensor *b = right;
    int order = ww_compare(a->offset, b->offset);
    order = order ? order : ww_compare(a->bytes, b->bytes);
    return order ? order : ww_string_compare(a->name, b->name);
}

ww_status ww_header_sort(ww_header *header) {
    WW_TRY(check_names(header));
    if (header->tensors.count > 0) {
        qsort(header->tensors.items, header->tensors.count, sizeof(ww_tensor), by_offset);
    }
    return WW_OK;
}
