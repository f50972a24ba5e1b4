/* libibverbs, loaded on first use. Posting, polling and arming are not here: the header's inline
 * ibv_post_send, ibv_post_srq_recv, ibv_poll_cq and ibv_req_notify_cq go through context->ops. */
#ifndef WW_PLATFORM_VERBS_LIBRARY_H
#define WW_PLATFORM_VERBS_LIBRARY_H

#include "base/error.h"
#include "platform/symbols.h"

#include <infiniband/verbs.h>

/* The header wraps these in inline functions that would need the library at link time. */
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr

#define WW_VERBS_FUNCTIONS(X)                                                                      \
    X(ibv_ack_async_event)                                                                         \
    X(ibv_ack_cq_events)                                                                           \
    X(ibv_alloc_pd)                                                                                \
    X(ibv_close_device)                                                                            \
    X(ibv_create_comp_channel)                                                                     \
    X(ibv_create_cq)                                                                               \
    X(ibv_create_qp)                                                                               \
    X(ibv_create_srq)                                                                              \
    X(ibv_dealloc_pd)                                                                              \
    X(ibv_dereg_mr)                                                                                \
    X(ibv_destroy_comp_channel)                                                                    \
    X(ibv_destroy_cq)                                                                              \
    X(ibv_destroy_qp)                                                                              \
    X(ibv_destroy_srq)                                                                             \
    X(ibv_free_device_list)                                                                        \
    X(ibv_get_async_event)                                                                         \
    X(ibv_get_cq_event)                                                                            \
    X(ibv_get_device_list)                                                                         \
    X(ibv_get_device_name)                                                                         \
    X(ibv_modify_qp)                                                                               \
    X(ibv_open_device)                                                                             \
    X(ibv_query_device)                                                                            \
    X(ibv_query_port)                                                                              \
    X(ibv_reg_mr)                                                                                  \
    X(ibv_wc_status_str)

typedef struct ww_verbs_library {
    WW_VERBS_FUNCTIONS(WW_SYMBOL_FIELD)
    WW_SYMBOL_FIELD(ibv_reg_dmabuf_mr) /* NULL before rdma-core 34 */
} ww_verbs_library;

/* Filled by ww_ibv_load, and constant from then on. */
extern ww_verbs_library ww_ibv;

ww_status ww_ibv_load(void);

#endif
