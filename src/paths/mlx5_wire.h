/* What the files of the mlx5 wire share. */
#ifndef WW_PATHS_MLX5_WIRE_H
#define WW_PATHS_MLX5_WIRE_H

#include "base/containers.h"
#include "paths/verbs.h"
#include "platform/mlx5_library.h"

#include <warpway/detail/mlx5_state.h>

/* Whole pages of the host's that kernels see. */
typedef struct ww_mlx5_pages {
    char *host;
    char *view;
} ww_mlx5_pages;

typedef struct ww_mlx5_bell {
    const uint32_t *send_record;
    uint64_t *doorbell;
    uint32_t queue_pair;
    uint32_t rung; /* the record when it was last rung */
} ww_mlx5_bell;

typedef struct ww_mlx5 {
    ww_wire wire;
    ww_wire *verbs;
    ww_wire_options options;
    ww_verbs_pair_maker maker;
    /* One of each for every queue pair to a peer. */
    struct ibv_td *thread_domains[WW_WIRE_QUEUE_PAIRS];
    struct ibv_pd *parent_domains[WW_WIRE_QUEUE_PAIRS];

    uint64_t *landing;
    uint64_t landing_size;
    struct ibv_mr *landing_region;
    WW_ARRAY(ww_mlx5_pages) mapped;
    void *kernel_state;

    WW_ARRAY(ww_mlx5_bell) bells; /* that `progress` rings for kernels */
    double last_rung;
} ww_mlx5;

/* mlx5.c: "NIC: cannot <action>: <errno text>". */
ww_status ww_mlx5_fail(const ww_mlx5 *self, int number, const char *action);

/* mlx5_attach.c. The adapter must outlive what ww_mlx5_detach undoes; the landing words must
 * outlive the queue pairs. */
ww_status ww_mlx5_attach(void **kernel_state, ww_wire *wire);
void ww_mlx5_detach(ww_mlx5 *self);
void ww_mlx5_free_landing(ww_mlx5 *self);

#endif
