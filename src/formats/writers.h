/* Writes safetensors headers and shard indexes. */
#ifndef WW_FORMATS_WRITERS_H
#define WW_FORMATS_WRITERS_H

#include "formats/json.h"

#include <limits.h>

#define WW_DATA_ALIGNMENT 4096

/* Start it zeroed to learn the size. Then give `bytes` that much room, and write again. */
typedef struct ww_output {
    char *bytes;
    uint64_t size;
} ww_output;

/* A header from byte `at`, padded to WW_DATA_ALIGNMENT. Offsets count from the data's start. */
ww_status ww_safetensors_write(ww_output *output, uint64_t at, const ww_tensor *tensors,
                               size_t count, const ww_metadata *metadata, size_t metadata_count);

/* A shard's file name is its number, from 00001, between these two. */
typedef struct ww_shard_naming {
    char prefix[48];
    char suffix[48];
} ww_shard_naming;

typedef struct ww_file_name {
    char text[NAME_MAX + 1];
} ww_file_name;

ww_file_name ww_shard_name(const ww_shard_naming *naming, size_t shard);

ww_status ww_shard_index_write(ww_output *output, const ww_tensor *tensors, size_t count,
                               const ww_shard_naming *naming);

#endif
