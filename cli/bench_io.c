#include "cli.h"

static int run(const arguments *given) {
    return fail(given, EXIT_FAILED, "not built yet");
}

const command bench_io_command = {
    "bench io",       "", 0, 0, "time reads and writes beside the machine's ceilings", "",
    "dvopbTiqmcsfjh", run};
