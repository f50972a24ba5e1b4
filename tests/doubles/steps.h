/* Stands between a test program and the calls by which a save changes the file system. Each call
 * is a step, which can be made to fail, to kill the process, or to let something else happen. */
#ifndef WW_TESTS_STEPS_H
#define WW_TESTS_STEPS_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct step_plan {
    int at;            /* the step to act on, from 1; 0 for none */
    int error;         /* it fails with this */
    bool lasting;      /* and so does each later one */
    void (*run)(void); /* or this is called before it */
    bool no_links;     /* as on exFAT */
    bool no_flushes;   /* they succeed at once, which is all one to anything but a power cut */
} step_plan;

typedef struct step_log {
    atomic_int count;
    /* Steps that were taken while a power cut could still undo something that they rely on. */
    atomic_int premature;
    atomic_bool unflushed_rename;
} step_log;

extern step_log steps;

/* Replaces the plan and clears the log. No save may be under way. */
void plan_steps(step_plan next);

#endif
