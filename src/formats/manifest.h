/* The "warpway." entries of a file's metadata. docs/checkpoints.md specifies them. */
#ifndef WW_FORMATS_MANIFEST_H
#define WW_FORMATS_MANIFEST_H

#include "formats/safetensors.h"

#include <stdatomic.h>

#define WW_MANIFEST_VERSION "1"
#define WW_MANIFEST_DIGITS 16 /* for each tensor, and in an id */
#define WW_MANIFEST_MOST_ENTRIES 7
#define WW_MANIFEST_SUM_KEY "warpway.metadata_crc32c"
#define WW_MANIFEST_SUM_DIGITS 8

/* An entry that is absent has no text. */
typedef struct ww_manifest {
    ww_string version;
    ww_string checksums;
    ww_string id;
    ww_string added_format;
    ww_string empty_metadata;
    ww_string metadata_sum;
    _Atomic(char *) sorted; /* the checksums in order, made by whoever first needs them */
} ww_manifest;

bool ww_manifest_owns(ww_string key);

/* Takes what a save has added out of the header. Returns whether the file claims checksums. */
bool ww_manifest_extract(ww_manifest *manifest, ww_header *header);
void ww_manifest_free(ww_manifest *manifest);

/* The reverse: fills `entries`, and returns how many there are. */
size_t ww_manifest_entries(ww_metadata entries[WW_MANIFEST_MOST_ENTRIES],
                           const ww_manifest *manifest);

void ww_manifest_spell(char digits[WW_MANIFEST_DIGITS], uint64_t value);
void ww_manifest_spell_sum(char digits[WW_MANIFEST_SUM_DIGITS], uint32_t value);

/* The CRC-32C of all the entries except for WW_MANIFEST_SUM_KEY, whatever their order. */
ww_status ww_manifest_sum(uint32_t *crc, const ww_metadata *entries, size_t count);

/* What the list holds for a tensor whose bytes have this CRC-32C. */
uint64_t ww_manifest_pair(const ww_tensor *tensor, uint32_t crc);

typedef enum ww_listing {
    WW_LISTED,
    WW_LISTED_OTHERWISE, /* the name, dtype and shape are there, with another checksum */
    WW_NOT_LISTED
} ww_listing;

/* `position` is where the pair is likely to be. The list must hold whole pairs. */
ww_status ww_manifest_find(ww_listing *listing, ww_manifest *manifest, uint64_t pair,
                           size_t position);

#endif
