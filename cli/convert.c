#include "cli.h"

static int run(const arguments *given) {
    return fail(given, EXIT_FAILED, "not built yet");
}

const command convert_command = {
    "convert", "SRC DST", 2, 2, "rewrite a model, aligned and with checksums", "", "dvSkjh", run};
