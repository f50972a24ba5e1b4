/* A failure of bench write-bw, and the layer that it lies in. */
#ifndef WARPWAY_CLI_WRITE_FAILURE_H
#define WARPWAY_CLI_WRITE_FAILURE_H

#include <warpway/base.h>

typedef enum write_layer {
    LAYER_NONE,
    LAYER_USAGE,
    LAYER_LIBRARY,
    LAYER_PAIRING,
    LAYER_REGISTRATION,
    LAYER_CONNECTION,
    LAYER_MEASUREMENT,
    LAYER_VERSION,
    LAYER_COUNT
} write_layer;

extern const char *const write_layer_names[LAYER_COUNT];

typedef struct write_failure {
    uint32_t layer;
    char message[1020]; /* safe to print */
} write_failure;

/* Keeps the first failure, which is the cause of any later one. A macro, so that analysers see the
 * false. */
#define write_fail(failure, layer, ...) (write_failure_set(failure, layer, __VA_ARGS__), false)

void write_failure_set(write_failure *failure, write_layer layer, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
