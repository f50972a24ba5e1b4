/* The verbs wire: opening and closing the adapter, and the queues that all peers share. */
#include "paths/verbs_state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define DEPTH 256
#define MOST_POSTED 16384
#define MOST_READS 16

ww_status ww_verbs_fail(const ww_verbs *self, int number, const char *action) {
    bool short_of_memory = number == ENOMEM;
    return ww_fail_native(short_of_memory ? WW_ERR_NO_MEMORY : WW_ERR_UNAVAILABLE, number,
                          "%s: cannot %s: %s%s", self->device.nic.name, action, strerror(number),
                          short_of_memory    ? "; raise `ulimit -l`"
                          : number == EMFILE ? "; raise `ulimit -n`"
                                             : "");
}

static ww_status open_context(ww_verbs_device *device) {
    struct ibv_device **list = ww_ibv.ibv_get_device_list(NULL);
    struct ibv_device **found = list;
    while (found && *found && strcmp(ww_ibv.ibv_get_device_name(*found), device->nic.name) != 0) {
        found++;
    }
    bool listed = found && *found;
    device->context = listed ? ww_ibv.ibv_open_device(*found) : NULL;
    int number = errno;
    if (list) {
        ww_ibv.ibv_free_device_list(list);
    }
    if (!listed) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "%s: libibverbs does not offer this RDMA device; install ibverbs-providers, "
                       "load ib_uverbs, and give a container /dev/infiniband",
                       device->nic.name);
    }
    if (!device->context) {
        return ww_fail_native(WW_ERR_UNAVAILABLE, number,
                              "%s: cannot open this RDMA device: %s; may this user read and write "
                              "/dev/infiniband/uverbs*?",
                              device->nic.name, strerror(number));
    }
    return WW_OK;
}

static ww_status open_device(ww_verbs *self) {
    const ww_wire_options *options = &self->options;
    ww_verbs_device *device = &self->device;
    WW_TRY(ww_ibv_load());
    WW_TRY(ww_nic_choose(&device->nic, options->nic,
                         options->gpu ? ww_gpu_about(options->gpu)->pci_address : NULL,
                         options->turn));
    WW_TRY(ww_nic_choose_gid(&device->gid, &device->nic, options->gid_index));
    WW_TRY(open_context(device));
    int number = ww_ibv.ibv_query_device(device->context, &device->limits);
    if (!number) {
        number = ww_ibv.ibv_query_port(device->context, (uint8_t)device->nic.port,
                                       (struct _compat_ibv_port_attr *)&device->port);
    }
    if (number) {
        return ww_verbs_fail(self, number, "read its limits");
    }
    if (options->pkey_index && options->pkey_index >= device->port.pkey_tbl_len) {
        return ww_fail(
            WW_ERR_INVALID, "WARPWAY_PKEY_INDEX is %u, but the table of %s:%d has %u entries",
            options->pkey_index, device->nic.name, device->nic.port, device->port.pkey_tbl_len);
    }
    if (!device->port.max_msg_sz) {
        device->port.max_msg_sz = UINT32_C(1) << 30;
    }
    device->domain = ww_ibv.ibv_alloc_pd(device->context);
    return device->domain ? WW_OK : ww_verbs_fail(self, errno, "allocate a protection domain");
}

static void describe_port(ww_verbs *self) {
    ww_wire_card *card = &self->wire.card;
    const ww_verbs_device *device = &self->device;
    /* Linux's mlx5_ib says NONE unless replies come in the host's byte order: see get_atomic_caps.
     */
    card->atomics = device->limits.atomic_cap != IBV_ATOMIC_NONE;
    card->ethernet = device->nic.ethernet;
    /* The traffic class travels in that header. */
    card->global = (device->port.flags & IBV_QPF_GRH_REQUIRED) || self->options.traffic_class;
    card->gid_type = (uint8_t)device->gid.type;
    memcpy(card->gid, device->gid.bytes, sizeof card->gid);
    card->lid = device->port.lid;
    card->mtu = (uint16_t)(128U << device->port.active_mtu);
    card->reads = (uint32_t)ww_min(MOST_READS, (uint64_t)device->limits.max_qp_rd_atom);
}

static ww_status allocate(ww_verbs *self) {
    const struct ibv_device_attr *limits = &self->device.limits;
    self->depth = (unsigned)ww_min(DEPTH, (uint64_t)limits->max_qp_wr);
    uint64_t per_link = ww_max((uint64_t)self->lane_count * self->depth, 1);
    self->word_count =
        (unsigned)ww_min(ww_min(per_link * (uint64_t)self->options.count, MOST_POSTED),
                         (uint64_t)limits->max_cqe - WW_VERBS_RECEIVES);
    self->requests = calloc(per_link, sizeof *self->requests);
    self->free_words = (uint64_t **)calloc(self->word_count, sizeof *self->free_words);
    self->links = calloc((size_t)self->options.count, sizeof *self->links);
    return self->requests && self->free_words && self->links ? WW_OK : ww_fail_memory();
}

static bool watch(const ww_verbs *self, int descriptor) {
    return fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) == 0 &&
           epoll_ctl(self->wakeups, EPOLL_CTL_ADD, descriptor,
                     &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static ww_status open_completions(ww_verbs *self) {
    struct ibv_context *context = self->device.context;
    self->channel = ww_ibv.ibv_create_comp_channel(context);
    if (!self->channel) {
        return ww_verbs_fail(self, errno, "create a completion channel");
    }
    /* After a failure every work request completes, signalled or not. */
    self->completions = ww_ibv.ibv_create_cq(context, (int)self->word_count + WW_VERBS_RECEIVES,
                                             NULL, self->channel, 0);
    if (!self->completions) {
        return ww_verbs_fail(self, errno, "create a completion queue");
    }
    self->wakeups = epoll_create1(EPOLL_CLOEXEC);
    if (self->wakeups < 0 || !watch(self, self->channel->fd) || !watch(self, context->async_fd)) {
        return ww_verbs_fail(self, errno, "watch for its events");
    }
    return WW_OK;
}

static ww_status open_receives(ww_verbs *self) {
    struct ibv_srq_init_attr shape = {.attr = {.max_wr = WW_VERBS_RECEIVES, .max_sge = 1}};
    self->receives = ww_ibv.ibv_create_srq(self->device.domain, &shape);
    if (!self->receives) {
        return ww_verbs_fail(self, errno, "create a shared receive queue");
    }
    for (unsigned i = 0; i < WW_VERBS_RECEIVES; i++) {
        int number = ww_verbs_post_receive(self, i);
        if (number) {
            return ww_verbs_fail(self, number, "post a receive buffer");
        }
    }
    return WW_OK;
}

static ww_status start(ww_verbs *self) {
    WW_TRY(open_device(self));
    describe_port(self);
    WW_TRY(allocate(self));
    WW_TRY(open_completions(self));
    WW_TRY(ww_verbs_register(self));
    return self->options.messages ? open_receives(self) : WW_OK;
}

static void close_wire(ww_wire *wire) {
    ww_verbs *self = (ww_verbs *)wire;
    for (int peer = 0; self->links && peer < self->options.count; peer++) {
        ww_verbs_disconnect(&self->links[peer]);
    }
    if (self->maker) {
        self->maker->release(self->maker->user);
    }
    if (self->receives) {
        ww_ibv.ibv_destroy_srq(self->receives);
    }
    ww_verbs_unregister(self);
    if (self->wakeups >= 0) {
        close(self->wakeups);
    }
    if (self->completions) {
        ww_ibv.ibv_destroy_cq(self->completions);
    }
    if (self->channel) {
        ww_ibv.ibv_destroy_comp_channel(self->channel);
    }
    if (self->device.domain) {
        ww_ibv.ibv_dealloc_pd(self->device.domain);
    }
    if (self->device.context) {
        ww_ibv.ibv_close_device(self->device.context);
    }
    ww_arena_free(&self->works);
    free(self->links);
    free((void *)self->free_words);
    free(self->requests);
    free(self);
}

ww_status ww_verbs_open(ww_wire **wire, const ww_wire_options *options,
                        const ww_verbs_pair_maker *maker) {
    unsigned most = WW_WIRE_QUEUE_PAIRS / (maker && options->messages ? 2 : 1);
    if (options->queue_pairs < 1 || options->queue_pairs > most) {
        return ww_fail(WW_ERR_INVALID, "%u queue pairs to each peer were asked for; use 1 to %u",
                       options->queue_pairs, most);
    }
    ww_verbs *self = calloc(1, sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->wire.table = &ww_wire_verbs;
    self->wire.most_payload = options->messages ? WW_VERBS_PAYLOAD : 0;
    self->options = *options;
    self->lane_count = maker && !options->messages ? 0 : options->queue_pairs;
    self->maker = maker;
    self->wakeups = -1;
    ww_status status = start(self);
    if (status != WW_OK) {
        close_wire(&self->wire);
        return status;
    }
    *wire = &self->wire;
    return WW_OK;
}

static ww_status open_wire(ww_wire **wire, const ww_wire_options *options) {
    return ww_verbs_open(wire, options, NULL);
}

const ww_verbs_device *ww_verbs_device_of(const ww_wire *wire) {
    return &((const ww_verbs *)wire)->device;
}

const ww_verbs_peer *ww_verbs_peer_of(const ww_wire *wire, int peer) {
    return &((const ww_verbs *)wire)->links[peer].peer;
}

const ww_wire_table ww_wire_verbs = {.open = open_wire,
                                     .prepare = ww_verbs_prepare,
                                     .connect = ww_verbs_connect,
                                     .send = ww_verbs_send,
                                     .transfer = ww_verbs_transfer,
                                     .progress = ww_verbs_progress,
                                     .arm = ww_verbs_arm,
                                     .close = close_wire};
