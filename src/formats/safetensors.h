/* The header of a safetensors file: a little-endian u64 length, then that much JSON. */
#ifndef WW_FORMATS_SAFETENSORS_H
#define WW_FORMATS_SAFETENSORS_H

#include "formats/header.h"

/* Checks that the tensors tile the rest of the input exactly, or that it is a packed file with room
 * for them. Strings and shapes go in `arena`. The caller frees both arrays, after a failure too. */
ww_status ww_safetensors_read(ww_header *header, ww_arena *arena, const ww_input *input);

/* The bytes that a tensor's dtype and shape call for. WW_ERR_FORMAT if no file can hold that. */
ww_status ww_tensor_measure(uint64_t *bytes, const ww_tensor *tensor);

#endif
