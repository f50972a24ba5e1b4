/* The threads that read and write files for a heap's issuers, each at a ring of its own. */
#ifndef WW_PROXY_FILES_H
#define WW_PROXY_FILES_H

#include "proxy/site.h"

typedef struct ww_file_proxy ww_file_proxy;

/* Fills `rings` and `count` for the issuers. This and the close need the GPU entered. */
ww_status ww_file_proxy_open(ww_file_proxy **proxy, wwi_ring *rings, uint32_t *count,
                             const ww_site *site);
/* The rest take NULL. The first ends the threads, and keeps the memory. */
void ww_file_proxy_stop(ww_file_proxy *proxy);
void ww_file_proxy_close(ww_file_proxy *proxy);
/* The first error since the last call. */
ww_status ww_file_proxy_check(ww_file_proxy *proxy);
/* Changes whenever a request retires. */
uint64_t ww_file_proxy_progress(const ww_file_proxy *proxy);

#endif
