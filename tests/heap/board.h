/* The memory that the conductor in main.c shares with the workers that play the PEs. */
#ifndef BOARD_H
#define BOARD_H

#include "suite.h"

#include <semaphore.h>

#define SKIPPED 77

/* One line of the output. */
typedef struct run {
    char name[64];
    const test *test;
    unsigned actors;
    int pes;
    ww_meeting *meeting;
} run;

/* Cleared before each run. */
typedef struct progress {
    atomic_uint arrivals[MOST_PES];
    atomic_uint bell;
    atomic_uint complaints[MOST_PES];
    atomic_bool doomed[MOST_PES];
    atomic_bool finished[MOST_PES];
    atomic_bool abandoned;
} progress;

typedef struct shared_board {
    const run *run; /* NULL sends the workers home */
    sem_t start[MOST_PES];
    sem_t done;
    progress progress;
    ww_context *context; /* that threads share */
    char slots[MOST_PES][4096];
} shared_board;

extern shared_board *board;

/* The life of a process that plays `count` PEs from `first` on. Returns its exit status. */
int work(int first, int count);

#endif
