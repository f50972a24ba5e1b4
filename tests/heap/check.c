#include "board.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MOST_PRINTED 3

static void print(const char *file, int line, const char *text) {
    const char *slash = strrchr(file, '/');
    printf("  %s, PE %d, %s, %s:%d: %s%s%s\n", board->run ? board->run->name : "leaving", me.pe,
           me.actor.name ? me.actor.name : "starting", slash ? slash + 1 : file, line, text,
           *me.note ? "; in " : "", me.note);
}

bool complain(const char *file, int line, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* The other PEs mostly repeat what the first says. */
    if (board->progress.complaints[me.pe]++ < (me.pe == 0 ? MOST_PRINTED : 1)) {
        print(file, line, text);
    }
    return false;
}

bool check_equal(const char *file, int line, const char *text, uint64_t found, uint64_t expected) {
    return found == expected ||
           complain(file, line, "%s is %#" PRIx64 ", not %#" PRIx64, text, found, expected);
}

bool check_failure(const char *file, int line, const char *text, ww_status found,
                   ww_status expected, const char *words) {
    return (found == expected && strstr(ww_error_message(), words)) ||
           complain(file, line, "%s gave status %d \"%s\", not %d with \"%s\"", text, found,
                    found ? ww_error_message() : "", expected, words);
}

void insist(const char *file, int line, const char *text, ww_status status) {
    if (status == WW_OK) {
        return;
    }
    char message[1024];
    snprintf(message, sizeof message, "%s gave status %d \"%s\"", text, status, ww_error_message());
    board->progress.complaints[me.pe]++;
    print(file, line, message);
    give_up();
}
