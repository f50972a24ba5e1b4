#include "cli.h"

#include <time.h>

int open_context(ww_context **context, const arguments *given) {
    ww_context_options options = WW_OPTIONS(ww_context_options);
    options.device = given->device;
    options.via = given->via;
    ww_status status = ww_context_create(context, &options);
    if (status == WW_OK) {
        return EXIT_DONE;
    }
    return fail(given, status == WW_ERR_INVALID ? EXIT_USAGE : EXIT_FAILED, "%s",
                ww_error_message());
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

uint64_t model_bytes(const ww_model *model) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < ww_model_tensor_count(model); i++) {
        bytes += ww_model_tensor(model, i)->bytes;
    }
    return bytes;
}
