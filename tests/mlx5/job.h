/* Two PEs in this process, each a node of its own, with the software NIC between them. */
#ifndef TESTS_MLX5_JOB_H
#define TESTS_MLX5_JOB_H

#include "issuers.h"
#include "nic/controls.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

extern const issuers *chosen;

typedef struct player {
    int pe;
    ww_heap *heap;
    arena *memory;
    load work;
    pthread_t thread;
    ww_status status;
    char message[1024];
} player;

extern player players[2];

ww_context_options usual_options(void);

/* The same status comes to both PEs. If it is good, each `own` has been filled. */
ww_status try_job(ww_context_options options);
void start_job(ww_context_options options);
/* The same two, joined with no bootstrap. */
void start_pair(ww_context_options options);
/* For cmocka. It fails if anything of the adapter's is left. */
int end_job(void **unused);

/* Toward the other PE. */
void start_load(int pe, load work);
ww_status finish_load(int pe);
ww_status run_load(int pe, load work);

/* A copy, good until the next call. */
const arena *arena_of(int pe);

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part)) {                                                                 \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
        }                                                                                          \
    } while (0)

int run_format_tests(void);
int run_queue_tests(void);
int run_write_link_tests(void);

#endif
