/* The process's one heap, which NVSHMEM's functions take for granted, and how a failure ends it. */
#ifndef WARPWAY_NVSHMEM_STATE_H
#define WARPWAY_NVSHMEM_STATE_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>
#include <warpway/nvshmem/types.h>
#include <warpway/text.h>

/* A CUDA translation unit. Each has its own copy of the ww_pe in constant memory. */
typedef struct wwi_shmem_unit {
    void (*publish)(const ww_pe *pe);
    struct wwi_shmem_unit *next;
} wwi_shmem_unit;

typedef struct wwi_shmem_state {
    int inits; /* that no nvshmem_finalize has matched */
    int pe, pe_count, local_pe, local_count;
    ww_heap_options options;
    ww_context *context;
    ww_heap *heap;
    wwi_shmem_unit *units;     /* the newest first */
    wwi_shmem_unit *published; /* from this one on, the units know the heap */
    bool has_nonblocking;      /* the host may have operations in flight */
    pid_t watched;             /* the process that checks the heap at exit */
} wwi_shmem_state;

/* Weak, so that the copies of all translation units become one. */
#ifdef __cplusplus
extern "C" {
#endif
// NOLINTNEXTLINE(misc-definitions-in-headers,misc-use-internal-linkage)
__attribute__((weak, visibility("default"))) wwi_shmem_state wwi_shmem;
#ifdef __cplusplus
}
#endif

static inline void wwi_shmem_complain(const char *complaint) {
    if (wwi_shmem.pe_count) {
        fprintf(stderr, "warpway: PE %d: %s\n", wwi_shmem.pe, complaint);
    } else {
        fprintf(stderr, "warpway: %s\n", complaint);
    }
}

static inline void wwi_shmem_require(bool good, const char *complaint) {
    if (!good) {
        wwi_shmem_complain(complaint);
        wwi_shmem.watched = 0;
        ww_heap_depart(
            wwi_shmem.heap); /* so that the others learn the cause, and not just of a death */
        exit(1);
    }
}

static inline void wwi_shmem_check(ww_status status) {
    if (status != WW_OK) {
        wwi_shmem_require(false, ww_error_message());
    }
}

/* A program that a kernel's trap ends through its own CUDA check would not learn the cause. */
static inline void wwi_shmem_check_at_exit(void) {
    if (wwi_shmem.watched == getpid() && wwi_shmem.heap && ww_heap_check(wwi_shmem.heap) != WW_OK) {
        wwi_shmem_complain(ww_error_message());
        ww_heap_depart(wwi_shmem.heap);
        fflush(NULL);
        _Exit(1);
    }
}

/* A function of the CUDA driver, or NULL if the program has not loaded that. */
static inline void *wwi_shmem_driver(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = driver ? dlsym(driver, name) : NULL;
    if (driver) {
        dlclose(driver);
    }
    return function;
}

/* The GPU that this thread has chosen, or -1. Unlike cudaGetDevice, this tells 0 from none. */
static inline int wwi_shmem_current_gpu(void) {
    int (*get_device)(int *) = (int (*)(int *))wwi_shmem_driver("cuCtxGetDevice");
    int device = -1;
    return get_device && get_device(&device) == 0 ? device : -1;
}

static inline void wwi_shmem_create_heap(void) {
    char device[24] = "cpu";
    int gpu = wwi_shmem_current_gpu();
    if (gpu >= 0 || wwi_shmem.units) {
        snprintf(device, sizeof device, "cuda:%d", gpu < 0 ? 0 : gpu);
    }
    ww_context_options where;
    memset(&where, 0, sizeof where);
    where.size = sizeof where;
    where.device = device;
    /* Warpway's variable wins, since that is the one its errors say to raise. */
    const char *size = getenv("WARPWAY_HEAP_SIZE") ? NULL : getenv("NVSHMEM_SYMMETRIC_SIZE");
    wwi_shmem_require(!size || !*size || ww_size_parse(&where.heap_size, size) == WW_OK,
                      "NVSHMEM_SYMMETRIC_SIZE is not a size; write 4096, 512M or 2G");
    wwi_shmem_check(ww_context_create(&wwi_shmem.context, &where));
    wwi_shmem_check(ww_heap_create(&wwi_shmem.heap, wwi_shmem.context, &wwi_shmem.options));
    wwi_shmem.pe = ww_heap_pe(wwi_shmem.heap).number;
    wwi_shmem.pe_count = ww_heap_pe(wwi_shmem.heap).count;
    /* After CUDA has started, so that this runs before CUDA's own clean-up. */
    wwi_shmem.watched = getpid();
    atexit(wwi_shmem_check_at_exit);
}

static inline void wwi_shmem_require_init(void) {
    wwi_shmem_require(wwi_shmem.inits > 0, "there is no job; call nvshmem_init first");
}

/* The heap, for Warpway's own functions. The first call makes it, collectively, on the current GPU.
 * Every call reports what kernels and streams have met. */
static inline ww_heap *ww_nvshmem_heap(void) {
    if (!wwi_shmem.heap) {
        wwi_shmem_require_init();
        wwi_shmem_create_heap();
    }
    wwi_shmem_check(ww_heap_check(wwi_shmem.heap));
    if (wwi_shmem.published != wwi_shmem.units) {
        ww_pe pe = ww_heap_pe(wwi_shmem.heap);
        for (wwi_shmem_unit *unit = wwi_shmem.units; unit != wwi_shmem.published;
             unit = unit->next) {
            unit->publish(&pe);
        }
        wwi_shmem.published = wwi_shmem.units;
    }
    return wwi_shmem.heap;
}

#endif
