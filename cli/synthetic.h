/* Generates BF16 models whose weights pack as real ones do, for benchmarks and the demo. */
#ifndef WARPWAY_CLI_SYNTHETIC_H
#define WARPWAY_CLI_SYNTHETIC_H

#include <signal.h>
#include <stddef.h>
#include <stdint.h>

/* The bytes of a packed file's chunk. */
#define SYNTHETIC_BLOCK 32768
#define SYNTHETIC_SHARD UINT64_C(2000000000)

typedef struct synthetic_recipe {
    /* The model has `small_tensors` tensors of 2 to 8 kB, or if that is 0, Llama-like shapes and at
     * least `size` bytes. */
    uint64_t size;
    uint64_t small_tensors;
    /* Blocks of BF16 weights to repeat. With none, the weights are normally distributed. */
    const uint64_t *sample;
    size_t sample_blocks;
} synthetic_recipe;

/* Writes shards and an index into an empty folder, and syncs them. Returns 0 or an errno, EINTR
 * once `stop` is set. */
int synthetic_write(const char *folder, synthetic_recipe recipe, const volatile sig_atomic_t *stop);

/* Removes a folder and the files in it. */
void synthetic_remove(const char *folder);

#endif
