#include "cli.h"

static int run(const arguments *given) {
    return fail(given, EXIT_FAILED, "not built yet");
}

const command doctor_command = {
    "doctor", "[PATH]", 0,  1, "say which paths work here, and what to do about the others",
    "",       "djh",    run};
