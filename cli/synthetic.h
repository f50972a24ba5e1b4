/* Generates BF16 models of random bytes, for benchmarks and the demo. */
#ifndef WARPWAY_CLI_SYNTHETIC_H
#define WARPWAY_CLI_SYNTHETIC_H

#include <signal.h>
#include <stdint.h>

/* Writes shards and an index into an empty folder, and syncs them. The model has `small_tensors`
 * tensors of 2 to 8 kB, or if that is 0, Llama-like shapes and at least `size` bytes. Returns 0 or
 * an errno, EINTR once `stop` is set. */
int synthetic_write(const char *folder, uint64_t size, uint64_t small_tensors,
                    const volatile sig_atomic_t *stop);

/* Removes what synthetic_write made, and the folder. */
void synthetic_remove(const char *folder);

#endif
