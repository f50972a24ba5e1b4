/* usage: test_mlx5 cpu|cuda [PATTERN], with the software NIC in LD_LIBRARY_PATH and SYSFS_PATH. */
#include "job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const issuers *chosen;

int main(int argc, char **argv) {
    chosen = argc > 1 && strcmp(argv[1], "cuda") == 0 ? &gpu_issuers : &host_issuers;
    /* A stream that shares a hardware queue with a waiting one would wait too. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *obstacle = chosen->prepare();
    if (obstacle) {
        printf("skipped: %s\n", obstacle);
        return 77;
    }
    if (argc > 2) {
        cmocka_set_test_filter(argv[2]);
    }
    int failures = run_format_tests();
    failures += run_write_link_tests();
    return failures + run_queue_tests() != 0;
}
