/* JSON as a stream of events, so that memory follows what is kept and not what is skipped.
 *
 * Messages from src/formats do not name the file; the caller puts that in front. */
#ifndef WW_FORMATS_JSON_H
#define WW_FORMATS_JSON_H

#include "base/containers.h"

#include <string.h>
#include <warpway/model.h>

#define WW_JSON_MOST_BYTES 100000000
#define WW_JSON_MOST_DEPTH 64

/* Where a format's bytes come from. `read` delivers all that is asked for, or fails. */
typedef struct ww_input {
    ww_status (*read)(void *source, void *buffer, uint64_t size, uint64_t offset);
    void *source;
    uint64_t size;
} ww_input;

typedef enum ww_json_kind {
    WW_JSON_OBJECT,
    WW_JSON_ARRAY,
    WW_JSON_END,
    WW_JSON_KEY,
    WW_JSON_STRING,
    WW_JSON_NUMBER,
    WW_JSON_BOOLEAN,
    WW_JSON_NULL
} ww_json_kind;

typedef struct ww_json_event {
    ww_json_kind kind;
    unsigned depth; /* containers around it; the top value's start and end are at 0 */
    ww_string text; /* of a key, string or number; not terminated, and gone after the call */
} ww_json_event;

ww_status ww_json_read(const ww_input *input, uint64_t begin, uint64_t end,
                       ww_status (*handle)(void *state, const ww_json_event *event), void *state);

/* Copies an event's text into the arena, having checked that it is UTF-8. */
ww_status ww_string_keep(ww_string *kept, ww_arena *arena, ww_string text);

int ww_string_compare(ww_string a, ww_string b);

static inline ww_string ww_string_of(const char *text) {
    return (ww_string){text, strlen(text)};
}

static inline bool ww_string_is(ww_string string, const char *literal) {
    return string.size == strlen(literal) && memcmp(string.text, literal, string.size) == 0;
}

/* For "%.*s". */
#define WW_STRING_SHOWN(string) (int)((string).size < 80 ? (string).size : 80), (string).text

#endif
