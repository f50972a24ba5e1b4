/* Writes the model that `warpway bench load` would generate, and keeps it. */
#include "synthetic.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <warpway/text.h>

int main(int argc, char **argv) {
    uint64_t amount = 0;
    bool small = argc == 4 && strcmp(argv[2], "small-tensors") == 0;
    if (argc != 4 || (!small && strcmp(argv[2], "size") != 0) ||
        ww_size_parse(&amount, argv[3]) != WW_OK) {
        fputs("Usage: generate-model NEW_FOLDER size BYTES | small-tensors N\n", stderr);
        return 2;
    }
    bool made = mkdir(argv[1], 0777) == 0;
    int error =
        made ? synthetic_write(argv[1], amount, small ? amount : 0, &(sig_atomic_t){0}) : errno;
    if (error) {
        fprintf(stderr, "generate-model: %s: %s\n", argv[1], strerror(error));
    }
    if (error && made) {
        synthetic_remove(argv[1]);
    }
    return error ? 1 : 0;
}
