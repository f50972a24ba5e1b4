#include "write_side.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <warpway/text.h>

const char *const write_fact_names[FACT_COUNT] = {
    [FACT_PROGRAM] = "program",
    [FACT_VERSION] = "version",
    [FACT_HOST] = "host",
    [FACT_KERNEL] = "kernel",
    [FACT_SETTINGS] = "settings",
    [FACT_VIA] = "via",
    [FACT_NETWORK] = "network",
    [FACT_INITIATOR] = "initiator",
    [FACT_POSTED_BY] = "posted_by",
    [FACT_RINGER] = "doorbells_rung_by",
    [FACT_MEMORY] = "memory",
    [FACT_GPU] = "gpu",
    [FACT_GPU_PCI] = "gpu_pci_address",
    [FACT_GPU_PCIE] = "gpu_pcie",
    [FACT_CUDA] = "cuda_driver",
    [FACT_PEERMEM] = "peermem",
    [FACT_NIC] = "nic",
    [FACT_DRIVER] = "nic_driver",
    [FACT_FIRMWARE] = "firmware",
    [FACT_BOARD] = "board",
    [FACT_NIC_PCI] = "nic_pci_address",
    [FACT_NIC_PCIE] = "nic_pcie",
    [FACT_NUMA_NODE] = "nic_numa_node",
    [FACT_DISTANCE] = "gpu_to_nic",
    [FACT_RATE] = "port_rate",
    [FACT_MTU] = "mtu",
    [FACT_QUEUE_PAIRS] = "queue_pairs",
    [FACT_GID] = "gid",
    [FACT_GID_INDEX] = "gid_index",
    [FACT_GID_TYPE] = "gid_type",
    [FACT_TRAFFIC_CLASS] = "traffic_class",
    [FACT_SERVICE_LEVEL] = "service_level",
    [FACT_PKEY_INDEX] = "pkey_index",
};

static void clean(char *text, size_t size) {
    char raw[sizeof((write_side *)NULL)->command_line];
    size_t length = strnlen(text, size - 1);
    ww_text_escape(text, size, memcpy(raw, text, length), length);
}

void write_side_set(write_side *side, write_fact fact, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(side->facts[fact], WRITE_FACT_SIZE, format, values);
    va_end(values);
}

void write_side_clean(write_side *side) {
    clean(side->command_line, sizeof side->command_line);
    for (write_fact fact = 0; fact < FACT_COUNT; fact++) {
        clean(side->facts[fact], WRITE_FACT_SIZE);
    }
}

static const char *gid_family(const write_side *side) {
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    return memcmp(side->port.gid, mapped, sizeof mapped) == 0 ? "IPv4" : "IPv6";
}

static const char *gid_type(const write_side *side) {
    uint32_t type = side->port.gid_type;
    return type <= WW_GID_ROCE_V2 ? ww_gid_type_name((ww_gid_type)type) : "of no known type";
}

static bool ports_agree(write_failure *failure, const write_side *client,
                        const write_side *server) {
    bool same_type = client->port.gid_type == server->port.gid_type;
    if (!same_type || strcmp(gid_family(client), gid_family(server)) != 0) {
        return write_fail(
            failure, LAYER_PAIRING,
            "the client's GID %s is %s, but the server's %s is %s; choose two of "
            "one kind with --gid-index, from those that `warpway doctor` lists",
            client->facts[FACT_GID], same_type ? gid_family(client) : gid_type(client),
            server->facts[FACT_GID], same_type ? gid_family(server) : gid_type(server));
    }
    return client->queue_pairs == server->queue_pairs ||
           write_fail(failure, LAYER_USAGE,
                      "the client has %" PRIu32 " queue pairs and the server %" PRIu32
                      "; give both the same -q",
                      client->queue_pairs, server->queue_pairs);
}

bool write_sides_agree(write_failure *failure, const write_side *client, const write_side *server) {
    if (client->rdma != server->rdma) {
        return write_fail(failure, LAYER_USAGE,
                          "the client goes by %s and the server by %s; give both the same --via",
                          client->facts[FACT_VIA], server->facts[FACT_VIA]);
    }
    if (client->capacity > server->capacity) {
        return write_fail(failure, LAYER_USAGE,
                          "the client needs a buffer of %" PRIu64
                          " bytes and the server holds %" PRIu64 "; give both the same -s",
                          client->capacity, server->capacity);
    }
    return !client->rdma || ports_agree(failure, client, server);
}

/* Even two ports of one machine reach each other through the fabric. */
static bool is_own_port(const write_side *own, const write_side *other,
                        const write_whereabouts *known) {
    bool has_gid = false;
    for (size_t i = 0; i < known->gid_count; i++) {
        has_gid |= memcmp(known->gids[i].bytes, other->port.gid, sizeof other->port.gid) == 0;
    }
    return has_gid && (own->port.gid_type != WW_GID_INFINIBAND || own->port.lid == other->port.lid);
}

const char *write_why_not_loopback(const write_side *own, const write_side *other,
                                   const write_whereabouts *known) {
    if (!own->rdma) {
        return known->tcp_loopback ? NULL : "its address is not a loopback one";
    }
    if (!known->tcp_loopback && !known->tcp_own_address) {
        return "its address is not this side's";
    }
    return is_own_port(own, other, known) ? NULL : "its GID or LID is not of this side's RDMA port";
}
