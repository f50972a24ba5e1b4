/* An open file, with what the paths have set up for it. It belongs to no context. */
#ifndef WW_CORE_FILE_H
#define WW_CORE_FILE_H

#include "core/report.h"
#include "platform/cufile_library.h"
#include "platform/page_cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

/* File bytes mapped into the process. The CPU must never touch them: if the file has shrunk, that
 * is a SIGBUS. */
typedef struct ww_mapping {
    char *host;
    char *view;  /* where kernels see `host`, if it is pinned */
    ww_gpu *gpu; /* for which it is pinned, or NULL */
    uint64_t offset;
    uint64_t size;
} ww_mapping;

typedef struct ww_file {
    atomic_uint references;
    uint64_t serial; /* orders files as they were opened */
    int descriptor;
    struct stat opened;
    bool memory_file_system;

    /* Set once, by whichever thread is first. A forked child uses these, so they take no lock. */
    atomic_int direct_descriptor;
    _Atomic(ww_cache_probe *) probe;

    /* Each field below is set once, under the lock. */
    pthread_mutex_t lock;
    atomic_bool pin_ready;
    ww_mapping pin;
    struct stat pinned;
    ww_cufile_handle *cufile;
    pid_t cufile_owner;
    uint64_t cufile_probed;       /* a bit for each GPU */
    _Atomic(uint64_t) cufile_dma; /* likewise */
    char cufile_verdict[WW_REASON_SIZE];

    char path[];
} ww_file;

ww_status ww_file_acquire(ww_file **file, const char *path);
void ww_file_release(ww_file *file);

ww_status ww_file_stat(struct stat *state, const ww_file *file);
bool ww_file_same_contents(const struct stat *before, const struct stat *after);

/* The time of any change, which unlike the modification time cannot be set back. A rename or chmod
 * moves it too. */
static inline int64_t ww_file_stamp(const struct stat *state) {
    return (state->st_ctim.tv_sec * 1000000000) + state->st_ctim.tv_nsec;
}

/* Reads until `size` bytes, the end of the file or an error. Returns 0 or the errno. */
int ww_file_read(uint64_t *got, const ww_file *file, void *buffer, uint64_t size, uint64_t offset);

/* Returns a descriptor with O_DIRECT, or -1 with errno set. */
int ww_file_direct(ww_file *file);

ww_residency ww_file_residency(ww_file *file, uint64_t offset, uint64_t size);

/* Maps the range and reads it into the page cache; pins it too if `gpu`, entered, is not NULL.
 * WW_ERR_UNAVAILABLE if the system refuses, WW_ERR_IO if the bytes cannot be had. */
ww_status ww_mapping_open(ww_mapping *mapping, const ww_file *file, ww_gpu *gpu, uint64_t offset,
                          uint64_t size);
void ww_mapping_close(ww_mapping *mapping);

ww_status ww_file_pin_whole(ww_file *file, ww_gpu *gpu);

/* Whether the file is pinned and unchanged since. A rewritten file has new pages. */
bool ww_file_pin_holds(const ww_file *file, const struct stat *now);

#endif
