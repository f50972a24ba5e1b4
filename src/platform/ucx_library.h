/* UCX, loaded on first use and kept from doing what the library must not: printing, handling
 * signals and patching libc. Only calls and layouts that UCX 1.13 has are used. */
#ifndef WW_PLATFORM_UCX_LIBRARY_H
#define WW_PLATFORM_UCX_LIBRARY_H

#include "base/error.h"
#include "platform/symbols.h"

#include <ucp/api/ucp.h>

#define WW_UCX_FUNCTIONS(X)                                                                        \
    X(ucp_get_version)                                                                             \
    X(ucp_get_version_string)                                                                      \
    X(ucp_config_read)                                                                             \
    X(ucp_config_modify)                                                                           \
    X(ucp_config_release)                                                                          \
    X(ucp_init_version)                                                                            \
    X(ucp_context_print_info)                                                                      \
    X(ucp_cleanup)                                                                                 \
    X(ucp_mem_map)                                                                                 \
    X(ucp_mem_unmap)                                                                               \
    X(ucp_worker_create)                                                                           \
    X(ucp_worker_destroy)                                                                          \
    X(ucp_worker_query)                                                                            \
    X(ucp_worker_release_address)                                                                  \
    X(ucp_worker_set_am_recv_handler)                                                              \
    X(ucp_worker_progress)                                                                         \
    X(ucp_worker_get_efd)                                                                          \
    X(ucp_worker_arm)                                                                              \
    X(ucp_ep_create)                                                                               \
    X(ucp_ep_flush_nbx)                                                                            \
    X(ucp_ep_close_nbx)                                                                            \
    X(ucp_am_send_nbx)                                                                             \
    X(ucp_am_recv_data_nbx)                                                                        \
    X(ucp_request_free)                                                                            \
    X(ucs_status_string)

typedef struct ww_ucx_functions {
    WW_UCX_FUNCTIONS(WW_SYMBOL_FIELD)
} ww_ucx_functions;

/* Valid once ww_ucx_load has succeeded. */
extern ww_ucx_functions ww_ucx;

ww_status ww_ucx_load(void);

/* Around calls to UCX. What it logs on this thread meanwhile is not printed, unless UCX_LOG_LEVEL
 * asks for that, and its last error is kept for ww_ucx_explain. */
void ww_ucx_enter(void);
void ww_ucx_leave(void);

/* The status in words, with the error logged since ww_ucx_enter. Valid until this thread's next
 * call. */
const char *ww_ucx_explain(ucs_status_t status);

/* Whether UCX will have nothing but TCP to use, and so runs without its registration cache. */
bool ww_ucx_is_uncached(void);

/* A context for active messages in host memory, and its worker. The user's UCX_* variables win over
 * every choice made here. After a failure, release whichever of the two is not NULL. */
ww_status ww_ucx_start(ucp_context_h *context, ucp_worker_h *worker, int peers, bool one_machine);

/* Its version, and the transports that the context has opened and chooses among for each peer. */
void ww_ucx_describe(char *text, size_t room, ucp_context_h context);

#endif
