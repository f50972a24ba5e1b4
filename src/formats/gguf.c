#include "formats/gguf_reader.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAGIC "GGUF"
#define MAGIC_SIZE 4
#define DEFAULT_ALIGNMENT 32
#define LEAST_PROPERTY_SIZE 13 /* a key's length, a type and a byte */
#define LEAST_TENSOR_SIZE 24   /* a name's length, a rank, a type and an offset */

ww_status ww_gguf_recognise(bool *is_gguf, const ww_input *input) {
    char magic[MAGIC_SIZE] = {0};
    if (input->size >= sizeof magic) {
        WW_TRY(input->read(input->source, magic, sizeof magic, 0));
    }
    *is_gguf = memcmp(magic, MAGIC, sizeof magic) == 0;
    return WW_OK;
}

static ww_status read_version(ww_gguf_reader *reader) {
    uint32_t version = 0;
    WW_TRY(ww_gguf_copy(&version, reader, sizeof version));
    if (version == 2 || version == 3) {
        return WW_OK;
    }
    if (version == 1) {
        return ww_fail(WW_ERR_FORMAT, "is GGUF version 1, which ggml has dropped too; convert the "
                                      "model again, to version 3");
    }
    if (version != 0 && version % 0x1000000 == 0) {
        return ww_fail(WW_ERR_FORMAT, "is a big-endian GGUF file; get the little-endian one, or "
                                      "swap it with gguf-convert-endian");
    }
    return ww_fail(WW_ERR_FORMAT,
                   "is GGUF version %" PRIu32 ", and this Warpway reads versions 2 and 3", version);
}

static ww_value property(const ww_gguf *gguf, const char *key) {
    return ww_property_find(gguf->properties.items, gguf->properties.count, key);
}

/* The specification asks for a multiple of 8, and ggml for a power of two. */
static ww_status find_alignment(uint32_t *alignment, const ww_gguf *gguf) {
    ww_value value = property(gguf, "general.alignment");
    if (value.kind == WW_KIND_NONE) {
        *alignment = DEFAULT_ALIGNMENT;
        return WW_OK;
    }
    if (value.type != WW_VALUE_U32) {
        return ww_fail(WW_ERR_FORMAT, "\"general.alignment\" is %s, and must be U32",
                       ww_value_type_name(value.type));
    }
    *alignment = (uint32_t)value.unsigned_number;
    if (*alignment == 0 || (*alignment % 8 != 0 && 8 % *alignment != 0)) {
        return ww_fail(WW_ERR_FORMAT,
                       "\"general.alignment\" is %" PRIu32
                       ", and must be a power of two or a positive multiple of 8",
                       *alignment);
    }
    return WW_OK;
}

static ww_status find_split_number(uint64_t *number, const ww_gguf *gguf, const char *key) {
    ww_value value = property(gguf, key);
    if (value.kind == WW_KIND_NONE) {
        return ww_fail(WW_ERR_FORMAT, "is part of a split model, but has no \"%s\"", key);
    }
    if (value.kind != WW_KIND_UNSIGNED &&
        (value.kind != WW_KIND_SIGNED || value.signed_number < 0)) {
        return ww_fail(WW_ERR_FORMAT, "\"%s\" is not a whole number from 0 up", key);
    }
    *number = value.unsigned_number;
    return WW_OK;
}

static ww_status find_split(ww_gguf *gguf, uint32_t alignment) {
    ww_gguf_split split = {.alignment = alignment};
    if (property(gguf, "split.count").kind != WW_KIND_NONE) {
        WW_TRY(find_split_number(&split.count, gguf, "split.count"));
    }
    /* Merging the parts leaves the keys there, with a count of 0. */
    if (split.count <= 1) {
        return WW_OK;
    }
    WW_TRY(find_split_number(&split.number, gguf, "split.no"));
    WW_TRY(find_split_number(&split.tensor_count, gguf, "split.tensors.count"));
    if (split.number >= split.count) {
        return ww_fail(WW_ERR_FORMAT,
                       "\"split.no\" is %" PRIu64
                       ", and must be less than \"split.count\", %" PRIu64,
                       split.number, split.count);
    }
    gguf->split = split;
    return WW_OK;
}

static ww_status read_header(ww_header *header, ww_gguf *gguf, ww_gguf_reader *reader) {
    uint64_t tensor_count = 0;
    uint64_t property_count = 0;
    uint32_t alignment = 0;
    WW_TRY(read_version(reader));
    WW_TRY(ww_gguf_copy(&tensor_count, reader, sizeof tensor_count));
    WW_TRY(ww_gguf_copy(&property_count, reader, sizeof property_count));
    WW_TRY(ww_gguf_expect(reader, tensor_count, LEAST_TENSOR_SIZE, "tensors"));
    WW_TRY(ww_gguf_expect(reader, property_count, LEAST_PROPERTY_SIZE, "metadata keys"));
    WW_TRY(ww_gguf_read_properties(gguf, reader, property_count));
    WW_TRY(find_alignment(&alignment, gguf));
    WW_TRY(find_split(gguf, alignment));
    return ww_gguf_read_tensors(header, reader, tensor_count, alignment);
}

ww_status ww_gguf_read(ww_header *header, ww_gguf *gguf, ww_arena *arena, const ww_input *input) {
    ww_gguf_reader reader = {.input = input, .arena = arena, .at = MAGIC_SIZE};
    ww_status status = read_header(header, gguf, &reader);
    free(reader.buffer);
    header->format = WW_FORMAT_GGUF;
    header->data_start = reader.at;
    return status;
}
