/* What bound a stream of writes: a pure function of what was measured. */
#ifndef WARPWAY_CLI_WRITE_BOUND_H
#define WARPWAY_CLI_WRITE_BOUND_H

#include <warpway/doctor.h>

/* Shares are of the timed repeats. A rate that is unknown, or does not apply, is 0. */
typedef struct write_evidence {
    double gbits;
    double link_gbits; /* of payload at this size, on the slower port */
    double pcie_gbits; /* of the narrowest link that the bytes cross */
    double neighbour;  /* messages a second at half the size, over those at this size */
    double issuing;    /* the rate, over the initiator's when nothing holds it up */
    double proxy_working;
    double proxy_starved;
    double proxy_blocked;
    bool proxied;
    bool by_gpu;
    bool rdma;
    bool poor_pair; /* the NIC reads a GPU that is far from it */
    bool latency;
} write_evidence;

typedef struct write_bound {
    const char *name;
    const char *reason;
} write_bound;

write_bound write_bound_of(const write_evidence *seen);

/* What a port can carry of writes of this size, less their packets' headers. */
double write_payload_gbits(double port_gbits, bool ethernet, uint32_t mtu, uint64_t bytes);

/* One direction of a link, less its line code; 0 if unknown. */
double write_pcie_gbits(int generation, int width);

static inline bool write_is_poor_pair(ww_distance distance) {
    return distance == WW_DISTANCE_NUMA_NODE || distance == WW_DISTANCE_ACROSS_NUMA;
}

#endif
