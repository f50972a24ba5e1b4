/* The examples end at the first failure. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <warpway/warpway.h>

static inline void require(bool good, const char *complaint) {
    if (!good) {
        fprintf(stderr, "%s\n", complaint);
        exit(1);
    }
}

static inline void check(ww_status status) {
    require(status == WW_OK, ww_error_message());
}

#endif
