/* What the mlx5 wire hands to kernels. It lies in the heap's kind of memory, and points to rings,
 * records and landing words in the host's. */
#ifndef WARPWAY_DETAIL_MLX5_STATE_H
#define WARPWAY_DETAIL_MLX5_STATE_H

#include <warpway/detail/mlx5_format.h>

#define WWI_MLX5_LEAST_WINDOW 64
#define WWI_MLX5_MOST_WINDOW 1024

/* One queue pair, with a completion queue of its own. Requests are numbered from 0 and never wrap:
 * completed <= rung <= reserved. Words that different threads spin on have a cache line each. */
typedef struct wwi_mlx5_queue {
    wwi_mlx5_entry *requests;
    const wwi_mlx5_entry *completions;
    uint32_t *send_record;
    uint32_t *completion_record;
    uint64_t *doorbell;       /* NULL where a CPU thread watches the send record, and rings */
    uint64_t *landing;        /* a word for each place in the window, then one that nobody reads */
    uint64_t landing_address; /* the same, as the adapter knows it */
    uint64_t remote_heap;
    uint32_t remote_key;
    uint32_t number;
    uint32_t request_entries; /* these three are powers of two */
    uint32_t completion_entries;
    uint32_t window; /* how many requests may be under way */
    uint32_t padding[11];

    uint64_t reserved;
    uint64_t gets_end; /* after the last get that nobody waits for */
    uint64_t reserved_padding[14];

    uint64_t rung;
    uint64_t ringing; /* a lock */
    uint64_t rung_padding[14];

    uint64_t completed; /* without error */
    uint64_t polling;   /* a lock */
    uint64_t syndrome;  /* of request number `completed`, after which none succeeds; or 0 */
    uint64_t completed_padding[13];

    uint64_t written[WWI_MLX5_MOST_WINDOW / 64]; /* a bit for each place, flipped on each lap */
    uint64_t vacant[WWI_MLX5_MOST_WINDOW];       /* 0 while a landing word has yet to be read */
} wwi_mlx5_queue;

typedef struct wwi_mlx5 {
    wwi_mlx5_queue *queues; /* `per_peer` for each PE in turn; zeroed for one not connected */
    uint32_t per_peer;
    uint32_t heap_key;
    uint32_t landing_key;
    uint32_t padding[27];
} wwi_mlx5;

#endif
