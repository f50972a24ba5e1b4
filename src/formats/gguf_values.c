/* The typed metadata of a GGUF file. */
#include "formats/gguf_reader.h"

#include "base/numbers.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

static const struct {
    const char *name;
    ww_value_kind kind;
    unsigned size; /* in the file; of a string or an array, the least */
} types[] = {
    [WW_VALUE_U8] = {"U8", WW_KIND_UNSIGNED, 1},
    [WW_VALUE_I8] = {"I8", WW_KIND_SIGNED, 1},
    [WW_VALUE_U16] = {"U16", WW_KIND_UNSIGNED, 2},
    [WW_VALUE_I16] = {"I16", WW_KIND_SIGNED, 2},
    [WW_VALUE_U32] = {"U32", WW_KIND_UNSIGNED, 4},
    [WW_VALUE_I32] = {"I32", WW_KIND_SIGNED, 4},
    [WW_VALUE_U64] = {"U64", WW_KIND_UNSIGNED, 8},
    [WW_VALUE_I64] = {"I64", WW_KIND_SIGNED, 8},
    [WW_VALUE_F32] = {"F32", WW_KIND_REAL, 4},
    [WW_VALUE_F64] = {"F64", WW_KIND_REAL, 8},
    [WW_VALUE_BOOL] = {"BOOL", WW_KIND_BOOL, 1},
    [WW_VALUE_STRING] = {"STRING", WW_KIND_TEXT, 8},
    [WW_VALUE_ARRAY] = {"ARRAY", WW_KIND_ARRAY, 12},
};

const char *ww_value_type_name(ww_value_type type) {
    return (unsigned)type < WW_COUNT(types) ? types[type].name : NULL;
}

ww_value ww_value_array_item(const ww_value_array *array, size_t index) {
    if (index >= array->count) {
        return (ww_value){0};
    }
    ww_value value = {.type = array->item_type, .kind = types[array->item_type].kind};
    size_t size = types[value.type].size;
    if (value.type == WW_VALUE_STRING) {
        value.string = ((const ww_string *)array->items)[index];
        value.kind =
            ww_text_is_utf8(value.string.text, value.string.size) ? WW_KIND_TEXT : WW_KIND_BYTES;
    } else if (value.type == WW_VALUE_ARRAY) {
        value.array = ((const ww_value_array *)array->items)[index];
    } else if (value.type == WW_VALUE_F32) {
        value.real = ((const float *)array->items)[index];
    } else {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)array->items + (index * size), size);
        uint64_t sign = value.kind == WW_KIND_SIGNED ? UINT64_C(1) << ((8 * size) - 1) : 0;
        value.unsigned_number = (bits ^ sign) - sign;
    }
    return value;
}

ww_value ww_property_find(const ww_property *properties, size_t count, const char *key) {
    for (size_t i = 0; i < count; i++) {
        if (ww_string_is(properties[i].key, key)) {
            return properties[i].value;
        }
    }
    return (ww_value){0};
}

typedef struct parser {
    ww_gguf_reader *reader;
    ww_string key;
    unsigned depth;
} parser;

#define fail_value(self, format, ...)                                                              \
    ww_fail(WW_ERR_FORMAT, "the metadata value for " WW_QUOTED " " format,                         \
            (self)->key.text, ##__VA_ARGS__)

static ww_status read_type(ww_value_type *type, const parser *self) {
    uint32_t number = 0;
    WW_TRY(ww_gguf_copy(&number, self->reader, sizeof number));
    if (number >= WW_COUNT(types)) {
        return fail_value(self, "has the unknown type %" PRIu32, number);
    }
    *type = (ww_value_type)number;
    return WW_OK;
}

static ww_status keep_items(ww_value_array *array, const parser *self, const void *items,
                            size_t item_size) {
    array->items = ww_arena_copy(self->reader->arena, items ? items : "", array->count * item_size);
    return array->items ? WW_OK : ww_fail_memory();
}

static ww_status read_numbers(ww_value_array *array, const parser *self) {
    WW_TRY(ww_gguf_keep(&array->items, self->reader, array->count * types[array->item_type].size));
    const unsigned char *bytes = array->items;
    for (size_t i = 0; array->item_type == WW_VALUE_BOOL && i < array->count; i++) {
        if (bytes[i] > 1) {
            return fail_value(self, "has a BOOL of %u, which is neither 0 nor 1", bytes[i]);
        }
    }
    return WW_OK;
}

/* Here and for arrays of arrays, memory follows what has been read and not what is claimed. */
static ww_status read_strings(ww_value_array *array, const parser *self) {
    WW_ARRAY(ww_string) strings = {0};
    ww_status status = WW_OK;
    while (status == WW_OK && strings.count < array->count) {
        ww_string string = {0};
        status = ww_gguf_string(&string, self->reader);
        status = status == WW_OK ? WW_APPEND(strings, string) : status;
    }
    status = status == WW_OK ? keep_items(array, self, strings.items, sizeof(ww_string)) : status;
    free(strings.items);
    return status;
}

static ww_status read_array_start(ww_value_array *array, const parser *self) {
    uint64_t count = 0;
    WW_TRY(read_type(&array->item_type, self));
    WW_TRY(ww_gguf_copy(&count, self->reader, sizeof count));
    array->count = count;
    return ww_gguf_expect(self->reader, count, types[array->item_type].size, "items in an array");
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static ww_status read_items(ww_value_array *array, parser self) {
    if (array->item_type != WW_VALUE_ARRAY) {
        return (array->item_type == WW_VALUE_STRING ? read_strings : read_numbers)(array, &self);
    }
    if (array->count > 0 && ++self.depth > WW_GGUF_MOST_DEPTH) {
        return fail_value(&self, "nests more than %d deep", WW_GGUF_MOST_DEPTH);
    }
    WW_ARRAY(ww_value_array) arrays = {0};
    ww_status status = WW_OK;
    while (status == WW_OK && arrays.count < array->count) {
        ww_value_array inner = {0};
        status = read_array_start(&inner, &self);
        status = status == WW_OK ? read_items(&inner, self) : status;
        status = status == WW_OK ? WW_APPEND(arrays, inner) : status;
    }
    status = status == WW_OK ? keep_items(array, &self, arrays.items, sizeof *array) : status;
    free(arrays.items);
    return status;
}

/* A value is stored just as the one item of an array would be. */
static ww_status read_property(ww_property *property, ww_gguf_reader *reader) {
    WW_TRY(ww_gguf_string(&property->key, reader));
    if (property->key.size == 0 || !ww_text_is_utf8(property->key.text, property->key.size)) {
        return ww_fail(WW_ERR_FORMAT,
                       "the metadata key before byte %" PRIu64 " is %s; is the file damaged?",
                       reader->at, property->key.size ? "not valid UTF-8" : "empty");
    }
    parser self = {reader, property->key, 0};
    ww_value_array single = {.count = 1};
    WW_TRY(read_type(&single.item_type, &self));
    WW_TRY(read_items(&single, self));
    property->value = ww_value_array_item(&single, 0);
    return WW_OK;
}

static int by_text(const void *left, const void *right) {
    return ww_string_compare(*(const ww_string *)left, *(const ww_string *)right);
}

static ww_status check_keys(const ww_property *properties, size_t count) {
    ww_string *keys = calloc(count + 1, sizeof *keys);
    if (!keys) {
        return ww_fail_memory();
    }
    for (size_t i = 0; i < count; i++) {
        keys[i] = properties[i].key;
    }
    qsort(keys, count, sizeof *keys, by_text);
    ww_status status = WW_OK;
    for (size_t i = 1; i < count && status == WW_OK; i++) {
        if (ww_string_compare(keys[i - 1], keys[i]) == 0) {
            status = ww_fail(WW_ERR_FORMAT, "the metadata key " WW_QUOTED " appears twice",
                             keys[i].text);
        }
    }
    free(keys);
    return status;
}

ww_status ww_gguf_read_properties(ww_gguf *gguf, ww_gguf_reader *reader, uint64_t count) {
    for (uint64_t i = 0; i < count; i++) {
        ww_property property = {0};
        WW_TRY(read_property(&property, reader));
        WW_TRY(WW_APPEND(gguf->properties, property));
    }
    return check_keys(gguf->properties.items, gguf->properties.count);
}
