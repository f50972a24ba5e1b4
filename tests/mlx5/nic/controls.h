/* What a test can do to the software NIC, and learn from it. Its faults concern only the queue
 * pairs that were made through libmlx5, so the host's messages go on as before. */
#ifndef SOFT_NIC_CONTROLS_H
#define SOFT_NIC_CONTROLS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct soft_nic_faults {
    bool silent;          /* requests are neither carried out nor completed */
    double pace;          /* seconds between two requests */
    bool wrong_key;       /* the target knows its memory by another key */
    uint8_t syndrome;     /* with this, queue pairs fail once ... */
    uint64_t after;       /* ... this many requests have been counted */
    bool not_mlx5;        /* mlx5dv_is_supported says no */
    bool no_doorbells;    /* CUDA cannot register the doorbell pages that are made from now on */
    bool needs_grh;       /* the port has IBV_QPF_GRH_REQUIRED */
    uint64_t most_locked; /* bytes in one registration; 0 for any number */
} soft_nic_faults;

typedef struct soft_nic_counts {
    uint64_t requests;
    uint64_t longest; /* the most requests that one queue pair has completed */
    uint64_t deepest; /* the most that one has held at a time */
    uint64_t doorbells;
    uint64_t pairs_used;
    int64_t objects; /* of every kind that are alive; never reset */
} soft_nic_counts;

/* What a queue pair, of either kind, was told. */
typedef struct soft_nic_route {
    bool global;
    unsigned traffic_class;
    unsigned service_level;
    unsigned pkey_index;
    unsigned access;
} soft_nic_route;

soft_nic_route soft_nic_route_of(uint32_t number);
/* The access flags of the region that has this remote key. */
int soft_nic_access_of(uint32_t key);

void soft_nic_inject(soft_nic_faults faults);
soft_nic_counts soft_nic_count(void);
void soft_nic_reset(void);

#endif
