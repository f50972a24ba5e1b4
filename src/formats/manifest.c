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
} fields[] = {FIELD("version", version),
              FIELD("id", id),
              FIELD("added_format", added_format),
              FIELD("empty_metadata", empty_metadata),
              FIELD("crc32c", checksums),
              {WW_MANIFEST_SUM_KEY, offsetof(ww_manifest, metadata_sum)}};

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
void ww_manifest_spell_sum(char digits[WW_MANIFEST_SUM_DIGITS], uint32_t value) {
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
    ww_manifest_spell_sum(digits, (uint32_t)(value >> 32));
    ww_manifest_spell_sum(digits + (WW_MANIFEST_DIGITS / 2), (uint32_t)value);
}

static uint32_t add_bytes(uint32_t state, const void *data, size_t size) {
    return crc32_iscsi((unsigned char *)data, (int)size, state);
}

static uint32_t add_number(uint32_t state, uint64_t number) {
    number = htole64(number);
    return add_bytes(state, &number, sizeof number);
}

static uint32_t add_string(uint32_t state, ww_string text) {
    return add_bytes(add_number(state, text.size), text.text, text.size);
}

uint64_t ww_manifest_pair(const ww_tensor *tensor, uint32_t crc) {
    uint32_t state = add_string(UINT32_MAX, tensor->name);
    state = add_string(state, ww_string_of(ww_dtype_name(tensor->dtype)));
    for (uint32_t i = 0; i < tensor->rank; i++) {
        state = add_number(state, tensor->shape[i]);
    }
    return (uint64_t)~state << 32 | crc;
}

static int by_entry(const void *left, const void *right) {
    const ww_metadata *a = left;
    const ww_metadata *b = right;
    int order = ww_string_compare(a->key, b->key);
    return order ? order : ww_string_compare(a->value, b->value);
}

ww_status ww_manifest_sum(uint32_t *crc, const ww_metadata *entries, size_t count) {
    ww_metadata *sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted) {
        return ww_fail_memory();
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (!ww_string_is(entries[i].key, WW_MANIFEST_SUM_KEY)) {
            sorted[used++] = entries[i];
        }
    }
    qsort(sorted, used, sizeof *sorted, by_entry);
    uint32_t state = UINT32_MAX;
    for (size_t i = 0; i < used; i++) {
        state = add_string(add_string(state, sorted[i].key), sorted[i].value);
    }
    free(sorted);
    *crc = ~state;
    return WW_OK;
}

static int by_pair(const void *left, const void *right) {
    return memcmp(left, right, WW_MANIFEST_DIGITS);
}

static int by_description(const void *left, const void *right) {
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
        *listing = bsearch(digits, sorted, count, sizeof digits, by_description)
                       ? WW_LISTED_OTHERWISE
                       : WW_NOT_LISTED;
    }
    return WW_OK;
}
