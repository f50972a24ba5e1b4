/* Where workers and staging memory belong, and how many CPUs the process may use. */
#ifndef WW_PLATFORM_TOPOLOGY_H
#define WW_PLATFORM_TOPOLOGY_H

#include <sched.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ww_placement {
    cpu_set_t cpus;     /* empty if unknown */
    unsigned cpu_count; /* of those, as many as the control group's quota pays for; at least 1 */
    int numa_node;      /* -1 if any will do */
} ww_placement;

/* The CPUs among `allowed` that are near the GPU at `pci_address`, which may be NULL. If none is
 * near, all of `allowed`. `root` is put before /sys and /proc; it is "" outside tests. */
ww_placement ww_placement_find(const char *root, const cpu_set_t *allowed, const char *pci_address);

/* RAM, as far as the control group allows it, and swap. Not what is free now, since that leaves out
 * caches that would give way. */
uint64_t ww_host_capacity(const char *root);

/* Page-aligned host memory, on huge pages where it spans them and on `numa_node` if that has room.
 * Returns NULL with errno set. Release it with munmap. */
void *ww_pages_alloc(size_t size, int numa_node);

/* Likewise, but only addresses, to map something else over. */
void *ww_pages_reserve(size_t size);

#endif
