/* What src/paths/wire.h promises, checked on one wire. */
#include "rig.h"

#include <stdio.h>
#include <string.h>

#define SKIPPED 77

int main(int argc, char **argv) {
    const char *name = argc == 2 || argc == 3 ? argv[1] : "";
    tested = strcmp(name, "verbs") == 0  ? &ww_wire_verbs
             : strcmp(name, "mlx5") == 0 ? &ww_wire_mlx5
             : strcmp(name, "ucx") == 0  ? &ww_wire_ucx
                                         : NULL;
    if (!tested) {
        fputs("usage: wire-test verbs|ucx|mlx5 [PATTERN]\n", stderr);
        return 2;
    }
    if (argc == 3) {
        cmocka_set_test_filter(argv[2]);
    }
    start_victim();
    end probe;
    end_plan(&probe, 0, 1, HEAP_SIZE);
    ww_status status = end_open(&probe);
    if (status != WW_OK) {
        printf("%s: %s\n", status == WW_ERR_UNAVAILABLE ? "skipped" : "failed", ww_error_message());
        return status == WW_ERR_UNAVAILABLE ? SKIPPED : 1;
    }
    printf("%s: %s\n", name, probe.wire->description);
    end_close(&probe);
    int failures = test_messages();
    if (tested->transfer) {
        failures += test_transfers();
        failures += test_verbs();
    } else {
        failures += test_partings();
    }
    failures += test_failures();
    return failures != 0;
}
