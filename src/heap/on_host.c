/* The shared protocols, compiled for host heaps. */
#include "heap/machine.h"

#include "heap/heap.h"
#include "kernels/heap_run.h"

ww_status ww_host_word(const ww_pe *pe, const ww_word *word) {
    return ww_run_word(pe, word);
}

ww_status ww_host_move(const ww_pe *pe, const ww_move *move) {
    return ww_run_move(pe, WW_THREAD, move, 0, 1);
}

ww_status ww_host_collective(const ww_pe *pe, const wwi_collective *job) {
    return ww_run_collective(pe, WW_THREAD, *job, 0, 1);
}
