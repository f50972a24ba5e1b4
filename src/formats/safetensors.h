/* The header of a safetensors file: a little-endian u64 length, then that much JSON. */
#ifndef WW_FORMATS_SAFETENSORS_H
#define WW_FORMATS_SAFETENSORS_H

#include "formats/json.h"

typedef struct ww_header {
    WW_ARRAY(ww_tensor) tensors; /* in the order of their bytes */
    WW_ARRAY(ww_metadata) metadata;
    bool has_metadata;
    ww_format format;
    uint64_t data_start; /* or, in a packed file, that of the index */
} ww_header;

/* Checks that the tensors tile the rest of the input exactly, or that it is a packed file with room
 * for them. Strings and shapes go in `arena`. The caller frees both arrays, after a failure too. */
ww_status ww_safetensors_read(ww_header *header, ww_arena *arena, const ww_input *input);

/* The bytes that a tensor's dtype and shape call for. WW_ERR_FORMAT if no file can hold that. */
ww_status ww_tensor_measure(uint64_t *bytes, const ww_tensor *tensor);

/* Returns pointers to the tensors in order of name, or NULL when memory is short. `repeat` receives
 * the first of two neighbours in it that share a name, or NULL. */
const ww_tensor **ww_tensors_by_name(const ww_tensor *const **repeat, const ww_tensor *tensors,
                                     size_t count);

#endif
