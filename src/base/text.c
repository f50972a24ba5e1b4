#include "base/text.h"

#include "base/error.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Returns the length of the character at `text`, or 0 if it is not UTF-8. The C library's decoder
 * depends on the locale, which belongs to the application. */
static size_t decode(uint32_t *character, const char *text, size_t size) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80) {
        *character = bytes[0];
        return 1;
    }
    size_t length = 1 + (size_t)(bytes[0] >= 0xC0) + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    if (length == 1 || length > size || bytes[0] > 0xF4) {
        return 0;
    }
    uint32_t value = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        value = value << 6 | (bytes[i] & 0x3FU);
    }
    *character = value;
    bool surrogate = value >= 0xD800 && value <= 0xDFFF;
    return value < smallest[length] || value > 0x10FFFF || surrogate ? 0 : length;
}

bool ww_text_is_utf8(const char *text, size_t size) {
    for (size_t at = 0, length = 0; at < size; at += length) {
        uint32_t character = 0;
        length = decode(&character, text + at, size - at);
        if (length == 0) {
            return false;
        }
    }
    return true;
}

static bool steers_terminal(uint32_t c) {
    return c < 0x20 || (c >= 0x7F && c < 0xA0) || (c >= 0x2028 && c <= 0x202E) ||
           (c >= 0x2066 && c <= 0x2069);
}

void ww_text_escape(char *escaped, size_t capacity, const char *text, size_t size) {
    if (capacity == 0) {
        return;
    }
    size_t used = 0;
    for (size_t at = 0; at < size;) {
        uint32_t character = 0;
        size_t length = decode(&character, text + at, size - at);
        bool plain = length > 0 && !steers_terminal(character);
        size_t width = plain ? length : 4;
        if (used + width >= capacity) {
            break;
        }
        if (plain) {
            memcpy(escaped + used, text + at, length);
        } else {
            snprintf(escaped + used, 5, "\\x%02x", (unsigned char)text[at]);
        }
        used += width;
        at += plain ? length : 1;
    }
    escaped[used] = '\0';
}

bool ww_text_ends_with(const char *text, const char *suffix) {
    size_t size = strlen(text);
    size_t suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(text + size - suffix_size, suffix) == 0;
}

ww_size_text ww_size_format(uint64_t bytes) {
    ww_size_text result;
    if (bytes < 1000) {
        snprintf(result.text, sizeof result.text, "%" PRIu64 " B", bytes);
        return result;
    }
    const char *prefix = "kMGTPE";
    double value = (double)bytes / 1000;
    while (value >= 999.5) {
        value /= 1000;
        prefix++;
    }
    snprintf(result.text, sizeof result.text, "%.*f %cB", (value < 99.95) + (value < 9.995), value,
             *prefix);
    return result;
}

/* Returns 0 for an unknown unit. */
static uint64_t unit_bytes(const char *unit) {
    static const char prefixes[] = "KMGT";
    if (!*unit || strcasecmp(unit, "B") == 0) {
        return 1;
    }
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (!prefix || (unit[1] && !decimal && strcasecmp(unit + 1, "iB") != 0)) {
        return 0;
    }
    uint64_t bytes = 1;
    for (const char *step = prefixes; step <= prefix; step++) {
        bytes *= decimal ? 1000 : 1024;
    }
    return bytes;
}

ww_status ww_size_parse(uint64_t *bytes, const char *text) {
    WW_REQUIRE(bytes);
    WW_REQUIRE(text);
    /* Not strtod, whose decimal point follows the locale. */
    long double digits = 0;
    long double divisor = 1;
    bool fraction = false;
    const char *at = text;
    for (; isdigit((unsigned char)*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
        } else {
            digits = (digits * 10) + (*at - '0');
            divisor *= fraction ? 10 : 1;
        }
    }
    uint64_t unit = unit_bytes(at + strspn(at, " "));
    long double value = digits * (long double)unit / divisor;
    if (!isdigit((unsigned char)*text) || unit == 0 || !(value < 0x1p63L)) {
        return ww_fail(WW_ERR_INVALID, WW_QUOTED " is not a size; write 4096, 2M or 7GB", text);
    }
    *bytes = (uint64_t)value;
    return WW_OK;
}
