/* A second translation unit for host.c. It is C++ too. */
#include "host_other.h"

#include <warpway/nvshmem.h>

long sum_in_other_unit(long mine) {
    long *word = (long *)nvshmem_malloc(sizeof(long));
    nvshmem_long_p(word, mine, nvshmem_my_pe());
    nvshmem_long_sum_reduce(NVSHMEM_TEAM_WORLD, word, word, 1);
    long sum = nvshmem_long_g(word, nvshmem_my_pe());
    nvshmem_free(word);
    return sum;
}
