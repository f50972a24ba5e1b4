/* Who posts in a test: threads of the host, or of a kernel. */
#ifndef TESTS_MLX5_ISSUERS_H
#define TESTS_MLX5_ISSUERS_H

#include <warpway/detail/mlx5_format.h>
#include <warpway/heap_io.h>

#define ROUNDS 12288 /* of a mixed load, among all of a PE's threads */
#define REQUESTS_PER_ROUND 7
#define PIECE 23 /* bytes, so that most are misaligned */

/* Symmetric. Only `own` is written by its own PE, before anything starts. */
typedef struct arena {
    uint64_t tickets;
    uint64_t sum;
    uint64_t swapped[ROUNDS];
    uint32_t holders[ROUNDS]; /* of each ticket: the round that drew it, plus 1 */
    uint8_t own[ROUNDS * PIECE];
    uint8_t put[ROUNDS * PIECE];
    uint8_t got[ROUNDS * PIECE];
} arena;

// NOLINTNEXTLINE(performance-enum-size): C includes this too
typedef enum load_kind {
    MIXED,  /* every kind of request */
    STORES, /* to `holders`, each its own number plus 1 */
    FETCHES,
    GETS /* that nobody waits for */
} load_kind;

#define WRONG_VALUE WW_ERR_CHECKSUM /* which no operation of a heap returns */

typedef struct load {
    load_kind kind;
    unsigned rounds; /* shared among the threads */
    unsigned threads;
    bool quiet; /* each thread ends with one */
    int peer;
    arena *memory;
} load;

/* Every round's piece differs from its neighbours', and from the other PE's. */
WWI_PURE uint8_t own_byte(int pe, unsigned index) {
    return (uint8_t)(((index + 1) * 2654435761U >> 19) + ((unsigned)pe * 101));
}

typedef struct encoding {
    uint32_t queue_pair;
    uint64_t index;
    wwi_mlx5_request request;
    wwi_mlx5_entry entry;
} encoding;

typedef struct issuers {
    const char *device;
    unsigned many; /* threads; it divides ROUNDS */
    /* Why they cannot run here, or NULL. */
    const char *(*prepare)(void);
    /* Returns when the threads have, with the first status that is not WW_OK. One call at a time
     * for each PE. */
    ww_status (*run)(ww_heap *heap, load work);
    /* Fills each `entry`. */
    void (*encode)(encoding *encodings, unsigned count);
} issuers;

#ifdef __cplusplus
extern "C" {
#endif
extern const issuers host_issuers;
extern const issuers gpu_issuers;
#ifdef __cplusplus
}
#endif

#endif
