/* What a side says of itself, and whether two sides may run together. */
#ifndef WARPWAY_CLI_WRITE_SIDE_H
#define WARPWAY_CLI_WRITE_SIDE_H

#include "write_failure.h"

#include <warpway/write_link.h>

/* The environment, as a record holds it and --baseline compares it. */
typedef enum write_fact {
    FACT_PROGRAM,
    FACT_VERSION,
    FACT_HOST,
    FACT_KERNEL,
    FACT_SETTINGS,
    FACT_VIA,
    FACT_NETWORK,
    FACT_INITIATOR,
    FACT_POSTED_BY,
    FACT_RINGER,
    FACT_MEMORY,
    FACT_GPU,
    FACT_GPU_PCI,
    FACT_GPU_PCIE,
    FACT_CUDA,
    FACT_PEERMEM,
    FACT_NIC,
    FACT_DRIVER,
    FACT_FIRMWARE,
    FACT_BOARD,
    FACT_NIC_PCI,
    FACT_NIC_PCIE,
    FACT_NUMA_NODE,
    FACT_DISTANCE,
    FACT_RATE,
    FACT_MTU,
    FACT_QUEUE_PAIRS,
    FACT_GID,
    FACT_GID_INDEX,
    FACT_GID_TYPE,
    FACT_TRAFFIC_CLASS,
    FACT_SERVICE_LEVEL,
    FACT_PKEY_INDEX,
    FACT_COUNT
} write_fact;

#define WRITE_FACT_SIZE 256

extern const char *const write_fact_names[FACT_COUNT];

/* It crosses the connection as it is, so it has no padding, and nothing that grants access. */
typedef struct write_side {
    uint64_t capacity; /* that a server holds, or a client needs */
    ww_write_port port;
    uint32_t rdma;
    uint32_t queue_pairs;
    uint32_t port_mbits; /* these two are 0 if unknown */
    uint32_t pcie_mbits; /* of the narrowest link that the bytes cross */
    char command_line[1024];
    char facts[FACT_COUNT][WRITE_FACT_SIZE]; /* "" where one does not apply */
} write_side;

void write_side_set(write_side *side, write_fact fact, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Ends each text and makes it safe to print. */
void write_side_clean(write_side *side);

bool write_sides_agree(write_failure *failure, const write_side *client, const write_side *server);

/* What this side knows of where its traffic would go. */
typedef struct write_whereabouts {
    bool tcp_loopback;
    bool tcp_own_address;
    const ww_gid *gids; /* of this side's port */
    size_t gid_count;
} write_whereabouts;

/* Why traffic to the other side may leave this machine; NULL if it stays. */
const char *write_why_not_loopback(const write_side *own, const write_side *other,
                                   const write_whereabouts *known);

#endif
