#include "formats/manifest.h"

#include "base/numbers.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <stdlib.h>

#define PREFIX "warpway."
#define FIELD(key, name) {PREFIX key, offsetof(ww_manifest, name)}

static const struct {
    const char *key;
    size_t offset;
} fields[] = {FIELD("version", version), FIELD("id", id), FIELD("added_format", added_format),
              FIELD("empty_metadata", empty_metadata), FIELD("crc32c", checksums)};

bool ww_manifest_owns(ww_string key) {
    return key.size >= strlen(PREFIX) && memcmp(key.text, PREFIX, strlen(PREFIX)) == 0;
}

static bool was_added(const ww_manifest *manifest, ww_metadata entry) {
    return ww_manifest_owns(entry.key) ||
           (manifest->added_format.text && ww_string_is(entry.key, "format") &&
            ww_string_compare(entry.value, manifest->added_format) == 0);
}

bool ww_manifest_extract(ww_manifest *manifest, ww_header *header) {
    ww_metadata *entries = header->metadata.items;
    size_t count = header->metadata.count;
    for (size_t i = 0; i < count; i++) {
        for (size_t f = 0; f < WW_COUNT(fields); f++) {
            if (ww_string_is(entries[i].key, fields[f].key)) {
                *(ww_string *)((char *)manifest + fields[f].offset) = entries[i].value;
            }
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!was_added(manifest, entries[i])) {
            entries[kept++] = entries[i];
        }
    }
    header->metadata.count = kept;
    header->has_metadata &= kept > 0 || count == 0 || manifest->empty_metadata.text;
    return manifest->version.text || manifest->checksums.text;
}

void ww_manifest_free(ww_manifest *manifest) {
    free(manifest->sorted);
}

size_t ww_manifest_entries(ww_metadata entries[WW_MANIFEST_MOST_ENTRIES],
                           const ww_manifest *manifest) {
    size_t count = 0;
    if (manifest->added_format.text) {
        entries[count++] = (ww_metadata){ww_string_of("format"), manifest->added_format};
    }
    for (size_t f = 0; f < WW_COUNT(fields); f++) {
        ww_string value = *(const ww_string *)((const char *)manifest + fields[f].offset);
        if (value.text) {
            entries[count++] = (ww_metadata){ww_string_of(fields[f].key), value};
        }
    }
    return count;
}

/* Eight digits at once. With many small tensors, printf would cost more than the checksums do. */
static void spell_half(char *digits, uint32_t value) {
    const uint64_t each = UINT64_C(0x0101010101010101);
    uint64_t nibbles = value;
    nibbles = (nibbles | nibbles << 16) & UINT64_C(0x0000FFFF0000FFFF);
    nibbles = (nibbles | nibbles << 8) & UINT64_C(0x00FF00FF00FF00FF);
    nibbles = (nibbles | nibbles << 4) & (each * 0xF);
    uint64_t letters = ((nibbles + (each * 6)) >> 4) & each;
    uint64_t text = htobe64(nibbles + (each * '0') + (letters * ('a' - '0' - 10)));
    memcpy(digits, &text, sizeof text);
}

void ww_manifest_spell(char digits[WW_MANIFEST_DIGITS], uint64_t value) {
    spell_half(digits, (uint32_t)(value >> 32));
    spell_half(digits + (WW_MANIFEST_DIGITS / 2), (uint32_t)value);
}

uint64_t ww_manifest_pair(ww_string name, uint32_t crc) {
    uint32_t of_name = ~crc32_iscsi((unsigned char *)name.text, (int)name.size, UINT32_MAX);
    return (uint64_t)of_name << 32 | crc;
}

static int by_pair(const void *left, const void *right) {
    return memcmp(left, right, WW_MANIFEST_DIGITS);
}

static int by_name(const void *left, const void *right) {
    return memcmp(left, right, WW_MANIFEST_DIGITS / 2);
}

/* A forked child may use a model, so this takes no lock. */
static const char *sorted_checksums(ww_manifest *manifest) {
    size_t size = manifest->checksums.size;
    char *made = manifest->sorted ? NULL : malloc(size + 1);
    if (made) {
        memcpy(made, manifest->checksums.text, size);
        qsort(made, size / WW_MANIFEST_DIGITS, WW_MANIFEST_DIGITS, by_pair);
        char *none = NULL;
        if (!atomic_compare_exchange_strong(&manifest->sorted, &none, made)) {
            free(made);
        }
    }
    return manifest->sorted;
}

/* Pairs are compared as text, so a damaged digit fails its own tensor and no other. */
ww_status ww_manifest_find(ww_listing *listing, ww_manifest *manifest, uint64_t pair,
                           size_t position) {
    char digits[WW_MANIFEST_DIGITS];
    ww_manifest_spell(digits, pair);
    size_t count = manifest->checksums.size / sizeof digits;
    *listing = WW_LISTED;
    if (position < count &&
        by_pair(digits, manifest->checksums.text + (position * sizeof digits)) == 0) {
        return WW_OK;
    }
    const char *sorted = sorted_checksums(manifest);
    if (!sorted) {
        return ww_fail_memory();
    }
    if (!bsearch(digits, sorted, count, sizeof digits, by_pair)) {
        *listing = bsearch(digits, sorted, count, sizeof digits, by_name) ? WW_LISTED_OTHERWISE
                                                                          : WW_NOT_LISTED;
    }
    return WW_OK;
}
