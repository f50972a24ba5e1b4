/* What the PEs learn of each other at start-up, and what follows from it. */
#ifndef WW_HEAP_CARDS_H
#define WW_HEAP_CARDS_H

#include "heap/heap.h"

/* Collective: fills heap->cards, and refuses a job whose members differ. `mine` has its link. */
ww_status ww_cards_exchange(ww_heap *heap, ww_bootstrap *job, ww_card *mine);

bool ww_cards_share_gpu(const ww_card *a, const ww_card *b);

/* The most blocks that each PE's collective may have, if all are to run at once. */
unsigned ww_cards_lanes(const ww_heap *heap);

#endif
