/* libmlx5, loaded on first use. */
#ifndef WW_PLATFORM_MLX5_LIBRARY_H
#define WW_PLATFORM_MLX5_LIBRARY_H

#include "platform/verbs_library.h"

#include <infiniband/mlx5dv.h>

#define WW_MLX5_FUNCTIONS(X)                                                                       \
    X(mlx5dv_create_cq)                                                                            \
    X(mlx5dv_create_qp)                                                                            \
    X(mlx5dv_init_obj)                                                                             \
    X(mlx5dv_is_supported)

typedef struct ww_mlx5_library {
    WW_MLX5_FUNCTIONS(WW_SYMBOL_FIELD)
} ww_mlx5_library;

/* Filled by ww_mlx5dv_load, and constant from then on. */
extern ww_mlx5_library ww_mlx5dv;

ww_status ww_mlx5dv_load(void);

#endif
