/* The tensors that a file lists, whatever its format. */
#ifndef WW_FORMATS_HEADER_H
#define WW_FORMATS_HEADER_H

#include "formats/json.h"

typedef struct ww_header {
    WW_ARRAY(ww_tensor) tensors; /* in the order of their bytes */
    WW_ARRAY(ww_metadata) metadata;
    bool has_metadata;
    ww_format format;
    uint64_t data_start; /* or, in a packed file, that of the index */
} ww_header;

#define ww_fail_tensor(tensor, format, ...)                                                        \
    ww_fail(WW_ERR_FORMAT, "tensor " WW_QUOTED " " format, (tensor)->name.text, ##__VA_ARGS__)

/* Puts the tensors in the order of their bytes. WW_ERR_FORMAT if two share a name. */
ww_status ww_header_sort(ww_header *header);

/* Returns pointers to the tensors in order of name, or NULL when memory is short. `repeat` receives
 * the first of two neighbours in it that share a name, or NULL. */
const ww_tensor **ww_tensors_by_name(const ww_tensor *const **repeat, const ww_tensor *tensors,
                                     size_t count);

#endif
