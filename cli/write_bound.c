#include "write_bound.h"

#define BUSY 0.8
#define MOSTLY 0.5

/* Well above a ceiling, that ceiling is not on the way. */
static bool meets(double gbits, double ceiling, double share) {
    return ceiling > 0 && gbits >= share * ceiling && gbits <= 1.05 * ceiling;
}

/* Writes were queued at the NIC, so that nothing before it held them up. */
static bool waited_for_nic(const write_evidence *seen) {
    return seen->rdma && (seen->proxied ? seen->proxy_blocked >= MOSTLY : seen->issuing <= MOSTLY);
}

write_bound write_bound_of(const write_evidence *seen) {
    if (seen->latency) {
        return (write_bound){"unknown", "one write at a time saturates nothing"};
    }
    if (meets(seen->gbits, seen->link_gbits, 0.9)) {
        return (write_bound){"link", "the rate is at least 90% of what the port can carry"};
    }
    /* PCIe's own headers and acknowledgements take up to a quarter. */
    if (meets(seen->gbits, seen->pcie_gbits, 0.75)) {
        return (write_bound){"PCIe or pairing", "the rate is at least 75% of the narrowest link's"};
    }
    if (seen->issuing >= BUSY && (!seen->proxied || seen->proxy_starved >= MOSTLY)) {
        return (write_bound){seen->by_gpu ? "GPU issue rate" : "CPU issue rate",
                             "the rate is at least 80% of what the initiator can issue"};
    }
    if (seen->proxied && seen->proxy_working >= BUSY && seen->proxy_blocked <= 1 - BUSY) {
        return (write_bound){"proxy", "its thread was busy, and the network had room"};
    }
    if (waited_for_nic(seen) && seen->neighbour >= 0.85 && seen->neighbour <= 1.15) {
        return (write_bound){"NIC message rate",
                             "writes waited for the NIC, which took as many at half the size"};
    }
    if (waited_for_nic(seen) && seen->neighbour >= 1.7 && seen->poor_pair) {
        return (write_bound){"PCIe or pairing", "writes waited for the NIC, which took as many "
                                                "bytes at half the size from a GPU far from it"};
    }
    return (write_bound){"unknown", "no ceiling was met, and no stage was seen to be saturated"};
}

double write_payload_gbits(double port_gbits, bool ethernet, uint32_t mtu, uint64_t bytes) {
    /* InfiniBand: LRH 8, BTH 12, CRCs 6. RoCE: preamble and gap 20, Ethernet 18, IPv4 20, UDP 8,
     * BTH 12, ICRC 4. The first packet has a RETH of 16, and the last is padded to 4. */
    uint64_t packets = mtu ? (bytes + mtu - 1) / mtu : 1;
    uint64_t sent = (packets * (ethernet ? 82 : 26)) + 16 + ((bytes + 3) & ~UINT64_C(3));
    return port_gbits * (double)bytes / (double)sent;
}

double write_pcie_gbits(int generation, int width) {
    static const double lane[] = {0, 2, 4, 7.877, 15.754, 31.508, 60.5};
    return generation >= 0 && generation <= 6 ? lane[generation] * width : 0;
}
