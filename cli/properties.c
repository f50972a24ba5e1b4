#include "properties.h"

#include "cli.h"
#include "json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_ITEMS_SHOWN 8
#define MOST_BYTES_SHOWN 100

typedef struct short_text {
    char text[40];
} short_text;

/* Enough digits to give the number back, as a float if `single`. */
static short_text spell_real(double value, bool single) {
    short_text spelled;
    if (!isfinite(value)) {
        const char *infinity = value < 0 ? "-Infinity" : "Infinity";
        snprintf(spelled.text, sizeof spelled.text, "%s", isnan(value) ? "NaN" : infinity);
        return spelled;
    }
    int size = 0;
    for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        size = snprintf(spelled.text, sizeof spelled.text, "%.*g", digits, value);
        if ((single ? strtof(spelled.text, NULL) : strtod(spelled.text, NULL)) == value) {
            break;
        }
    }
    if (!strpbrk(spelled.text, ".e")) {
        memcpy(spelled.text + size, ".0", sizeof ".0");
    }
    return spelled;
}

static short_text spell_integer(const ww_value *value) {
    short_text spelled;
    if (value->kind == WW_KIND_SIGNED) {
        snprintf(spelled.text, sizeof spelled.text, "%" PRId64, value->signed_number);
    } else {
        snprintf(spelled.text, sizeof spelled.text, "%" PRIu64, value->unsigned_number);
    }
    return spelled;
}

/* A JSON string cannot hold these bytes, and an escaped form could be mistaken for another token.
 */
static void json_bytes(ww_string bytes) {
    json_object(NULL);
    json_array("bytes");
    for (size_t i = 0; i < bytes.size; i++) {
        json_integer(NULL, (unsigned char)bytes.text[i]);
    }
    json_array_end();
    json_object_end();
}

// NOLINTBEGIN(misc-no-recursion): the library bounds the depth of arrays
static void json_value(ww_value value) {
    if (value.kind == WW_KIND_ARRAY) {
        json_array(NULL);
        for (size_t i = 0; i < value.array.count; i++) {
            json_value(ww_value_array_item(&value.array, i));
        }
        json_array_end();
    } else if (value.kind == WW_KIND_TEXT) {
        json_string(NULL, value.string);
    } else if (value.kind == WW_KIND_BYTES) {
        json_bytes(value.string);
    } else if (value.kind == WW_KIND_BOOL) {
        json_bool(NULL, value.truth);
    } else if (value.kind == WW_KIND_REAL) {
        (isfinite(value.real) ? json_number : json_text)(NULL, spell_real(value.real, false).text);
    } else {
        json_number(NULL, spell_integer(&value).text);
    }
}

/* The arrays in an array may differ in type, so it gets a list. */
static void json_type(ww_value value) {
    if (value.kind != WW_KIND_ARRAY) {
        json_text(NULL, ww_value_type_name(value.type));
    } else if (value.array.item_type != WW_VALUE_ARRAY) {
        short_text name;
        snprintf(name.text, sizeof name.text, "%s[]", ww_value_type_name(value.array.item_type));
        json_text(NULL, name.text);
    } else {
        json_array(NULL);
        for (size_t i = 0; i < value.array.count; i++) {
            json_type(ww_value_array_item(&value.array, i));
        }
        json_array_end();
    }
}

static void print_string(ww_string string) {
    size_t size = string.size > MOST_BYTES_SHOWN ? MOST_BYTES_SHOWN : string.size;
    /* Back to the start of a character. */
    for (int i = 0; i < 3 && (string.text[size] & 0xC0) == 0x80; i++) {
        size--;
    }
    putchar('"');
    print_text(stdout, string.text, size);
    putchar('"');
    if (size < string.size) {
        printf("... (%s)", ww_size_format(string.size).text);
    }
}

/* `room` counts the items that may still be shown, at any depth. */
static void print_value(ww_value value, size_t *room) {
    if (value.kind == WW_KIND_ARRAY) {
        size_t shown = 0;
        putchar('[');
        for (; shown < value.array.count && *room > 0; shown++) {
            --*room;
            fputs(shown ? ", " : "", stdout);
            print_value(ww_value_array_item(&value.array, shown), room);
        }
        printf("%s]", shown == value.array.count ? "" : shown ? ", ..." : "...");
    } else if (value.type == WW_VALUE_STRING) {
        print_string(value.string);
    } else if (value.kind == WW_KIND_BOOL) {
        fputs(value.truth ? "true" : "false", stdout);
    } else if (value.kind == WW_KIND_REAL) {
        fputs(spell_real(value.real, value.type == WW_VALUE_F32).text, stdout);
    } else {
        fputs(spell_integer(&value).text, stdout);
    }
}
// NOLINTEND(misc-no-recursion)

void json_property_values(const ww_shard *shard) {
    for (size_t i = 0; i < shard->property_count; i++) {
        json_string(NULL, shard->properties[i].key);
        json_value(shard->properties[i].value);
    }
}

void json_property_types(const ww_shard *shard) {
    for (size_t i = 0; i < shard->property_count; i++) {
        json_string(NULL, shard->properties[i].key);
        json_type(shard->properties[i].value);
    }
}

void print_properties(const ww_shard *shard) {
    for (size_t i = 0; i < shard->property_count; i++) {
        ww_value value = shard->properties[i].value;
        fputs("  # ", stdout);
        print_text(stdout, shard->properties[i].key.text, shard->properties[i].key.size);
        if (value.kind == WW_KIND_ARRAY) {
            printf(" (%s[%zu]): ", ww_value_type_name(value.array.item_type), value.array.count);
        } else {
            printf(" (%s): ", ww_value_type_name(value.type));
        }
        size_t room = MOST_ITEMS_SHOWN;
        print_value(value, &room);
        putchar('\n');
    }
}
