/* Bytes that depend on their position and on a generation, so that one in the wrong place, or left
 * from an earlier write, shows. */
#ifndef WARPWAY_CLI_NOISE_H
#define WARPWAY_CLI_NOISE_H

#include <stdint.h>

/* The `size` bytes that belong at `offset`. */
void noise_fill(char *bytes, uint64_t offset, uint64_t size, uint64_t generation);

/* Where `index` goes in one fixed shuffle of the numbers below `count`. */
uint64_t noise_shuffle(uint64_t index, uint64_t count);

#endif
