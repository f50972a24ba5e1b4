/* Writes the model that `warpway bench load` would generate, and keeps it. */
#include "synthetic.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <warpway/warpway.h>

#define MOST_SAMPLE_BLOCKS 2048

static uint64_t sample[MOST_SAMPLE_BLOCKS][SYNTHETIC_BLOCK / sizeof(uint64_t)];

/* Takes the whole blocks of the model's BF16 tensors, until there is no more room. */
static ww_status read_sample(size_t *blocks, const char *path) {
    ww_context_options options = WW_OPTIONS(ww_context_options);
    options.device = "cpu";
    ww_context *context = NULL;
    ww_model *model = NULL;
    ww_status status = ww_context_create(&context, &options);
    if (status == WW_OK) {
        status = ww_model_open(&model, path);
    }
    for (size_t i = 0; status == WW_OK && i < ww_model_tensor_count(model); i++) {
        const ww_tensor *tensor = ww_model_tensor(model, i);
        uint64_t taken = tensor->dtype == WW_DTYPE_BF16 ? tensor->bytes / SYNTHETIC_BLOCK : 0;
        taken = taken < MOST_SAMPLE_BLOCKS - *blocks ? taken : MOST_SAMPLE_BLOCKS - *blocks;
        if (taken > 0) {
            ww_target target = {i, sample[*blocks], 0, taken * SYNTHETIC_BLOCK};
            status = ww_model_load_into(context, model, &target, 1, NULL);
            *blocks += taken;
        }
    }
    ww_model_close(model);
    ww_context_destroy(context);
    return status;
}

int main(int argc, char **argv) {
    uint64_t amount = 0;
    bool counted = argc == 4 || argc == 5;
    bool small = counted && strcmp(argv[2], "small-tensors") == 0;
    if (!counted || (!small && strcmp(argv[2], "size") != 0) ||
        ww_size_parse(&amount, argv[3]) != WW_OK) {
        fputs("Usage: generate-model NEW_FOLDER {size BYTES | small-tensors N} [SAMPLE]\n"
              "The weights repeat the first 64 MiB of BF16 in the model SAMPLE, or else are\n"
              "normally distributed.\n",
              stderr);
        return 2;
    }
    synthetic_recipe recipe = {amount, small ? amount : 0, sample[0], 0};
    if (argc == 5 && read_sample(&recipe.sample_blocks, argv[4]) != WW_OK) {
        fprintf(stderr, "generate-model: %s\n", ww_error_message());
        return 1;
    }
    if (argc == 5 && recipe.sample_blocks == 0) {
        fprintf(stderr, "generate-model: %s: has no BF16 tensor of 32 KiB or more\n", argv[4]);
        return 1;
    }
    bool made = mkdir(argv[1], 0777) == 0;
    int error = made ? synthetic_write(argv[1], recipe, &(sig_atomic_t){0}) : errno;
    if (error) {
        fprintf(stderr, "generate-model: %s: %s\n", argv[1], strerror(error));
    }
    if (error && made) {
        synthetic_remove(argv[1]);
    }
    return error ? 1 : 0;
}
