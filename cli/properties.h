/* The typed metadata of a GGUF file, for people and as JSON. */
#ifndef WARPWAY_CLI_PROPERTIES_H
#define WARPWAY_CLI_PROPERTIES_H

#include <warpway/model.h>

/* Both give one member of the open JSON object for each key. */
void json_property_values(const ww_shard *shard);
void json_property_types(const ww_shard *shard);

/* A line for each key, with long arrays and strings abridged. */
void print_properties(const ww_shard *shard);

#endif
