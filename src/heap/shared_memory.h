/* The memory of host heaps. It has no name, so only a descriptor reaches it, and it goes with the
 * last process that maps it. */
#ifndef WW_HEAP_SHARED_MEMORY_H
#define WW_HEAP_SHARED_MEMORY_H

#include "base/error.h"

ww_status ww_shared_create(int *descriptor, uint64_t size);

/* On a 2 MiB boundary. A process maps each memory once, however many of its threads are PEs. */
ww_status ww_shared_map(char **start, int descriptor, uint64_t size);
void ww_shared_unmap(const char *start);

/* Whole pages are given back to the system. */
void ww_shared_clear(char *start, uint64_t size);

#endif
