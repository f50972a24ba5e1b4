/* Endpoints, addresses, and the blocking get. */
#ifndef WARPWAY_GET_H
#define WARPWAY_GET_H

#include <warpway/context.h>
#include <warpway/report.h>

/* Names something that holds bytes, within one context. Never 0. Like a file descriptor, an id
 * may be given out again once it is closed. */
typedef uint32_t ww_endpoint;

typedef struct ww_address {
    ww_endpoint endpoint;
    uint64_t offset;
} ww_address;

/* Registers a regular file for reading. Whatever a path sets up for it (descriptors, the cuFile
 * handle) is made once and kept until the endpoint is closed. */
WW_API ww_status ww_file_open(ww_endpoint *endpoint, ww_context *context, const char *path);

/* Reads the whole file into the page cache and, in a GPU context, pins it there until the endpoint
 * is closed. Gets then go by DMA with no CPU copy. If the file changes, the pin is ignored. */
WW_API ww_status ww_file_pin(ww_context *context, ww_endpoint endpoint);

WW_API ww_status ww_endpoint_size(uint64_t *size, ww_context *context, ww_endpoint endpoint);

/* Gets that are under way finish normally. */
WW_API ww_status ww_endpoint_close(ww_context *context, ww_endpoint endpoint);

/* Called on the thread that called the get: about 20 times a second while it waits, and once more
 * when every byte has arrived. Return false to cancel. */
typedef bool (*ww_progress_fn)(void *user, uint64_t done, uint64_t total);

typedef struct ww_get_options {
    size_t size;
    /* "auto", or the name of a path, which then runs or fails and never falls back. */
    const char *via;
    /* A CUstream or cudaStream_t whose earlier work ends before GPU memory is written. NULL is
     * the legacy default stream. */
    void *stream;
    ww_report *report;
    ww_progress_fn progress;
    void *progress_user;
} ww_get_options;

/* Copies `size` bytes, at any offset and alignment, into host memory or memory of the context's
 * GPU. On success the bytes are visible to every thread and stream.
 *
 * On failure the destination holds unspecified bytes and is not written again, with one exception:
 * after an error that says the GPU is stuck, copies that it has accepted may still land.
 * A read that hangs inside the kernel outlasts the timeout, except on the direct path. */
WW_API ww_status ww_get(ww_context *context, void *destination, ww_address source, uint64_t size,
                        const ww_get_options *options);

typedef struct ww_range {
    void *destination;
    ww_address source;
    uint64_t size;
} ww_range;

/* Many gets as one plan, in any order and from any endpoints; neighbours are read together.
 * Sources may overlap. Destinations must not, and are all in host memory or all on the GPU. */
WW_API ww_status ww_get_ranges(ww_context *context, const ww_range *ranges, size_t count,
                               const ww_get_options *options);

#endif
