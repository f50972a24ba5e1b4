/* A shard index: {"weight_map": {"tensor name": "file name", ...}, ...}. */
#ifndef WW_FORMATS_SHARD_INDEX_H
#define WW_FORMATS_SHARD_INDEX_H

#include "formats/json.h"

#define WW_INDEX_NAME "model.safetensors.index.json"
#define WW_SINGLE_NAME "model.safetensors"

typedef struct ww_index_entry {
    ww_string tensor;
    ww_string file; /* relative to the index, and never outside its folder */
} ww_index_entry;

typedef struct ww_shard_index {
    WW_ARRAY(ww_index_entry) entries; /* by file, then by tensor */
} ww_shard_index;

/* Strings go in `arena`. The caller frees the array, after a failure too. */
ww_status ww_shard_index_read(ww_shard_index *index, ww_arena *arena, const ww_input *input);

#endif
