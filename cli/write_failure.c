#include "write_failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <warpway/text.h>

const char *const write_layer_names[LAYER_COUNT] = {
    "",           "usage",       "missing library", "pairing", "memory registration",
    "connection", "measurement", "version"};

void write_failure_set(write_failure *failure, write_layer layer, const char *format, ...) {
    if (failure->layer != LAYER_NONE) {
        return;
    }
    char message[sizeof failure->message];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    failure->layer = layer;
    ww_text_escape(failure->message, sizeof failure->message, message, strlen(message));
}
