/* NVTX ranges, for profilers. A build without CUDA has none. */
#ifndef WW_BASE_TRACE_H
#define WW_BASE_TRACE_H

int ww_trace_push(const char *name);
void ww_trace_pop(const int *scope);

/* A range from here to the end of the block. */
#define WW_TRACE(name)                                                                             \
    __attribute__((cleanup(ww_trace_pop), unused)) const int trace_scope = ww_trace_push(name)

#endif
