#include "cli.h"

static int run(const arguments *given) {
    return fail(given, EXIT_FAILED, "not built yet");
}

const command verify_command = {
    "verify", "MODEL...", 1, SIZE_MAX, "check a model against its checksums", "", "dvjh", run};
