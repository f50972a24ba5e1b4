/* The mlx5 wire: the verbs wire, with further queue pairs that kernels post to by themselves. */
#include "paths/mlx5_wire.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/detail/mlx5_machine.h>

/* libmlx5 gives each request room for its longest kind, which is four entries. */
#define SEND_REQUESTS (WWI_MLX5_MOST_WINDOW / 4)
#define AWAKE_SECONDS 2e-3 /* after ringing for a kernel, which cannot wake the thread */

ww_status ww_mlx5_fail(const ww_mlx5 *self, int number, const char *action) {
    return ww_fail_native(number == ENOMEM ? WW_ERR_NO_MEMORY : WW_ERR_UNAVAILABLE, number,
                          "%s: cannot %s: %s%s", ww_verbs_device_of(self->verbs)->nic.name, action,
                          strerror(number), number == ENOMEM ? "; raise `ulimit -l`" : "");
}

/* A thread domain has a doorbell register of its own. On a shared one, libmlx5 copies whole
 * requests under a lock that kernels cannot take. */
static ww_status make_domains(ww_mlx5 *self) {
    const ww_verbs_device *device = ww_verbs_device_of(self->verbs);
    for (unsigned i = 0; i < self->options.queue_pairs; i++) {
        self->thread_domains[i] = ibv_alloc_td(device->context, &(struct ibv_td_init_attr){0});
        struct ibv_parent_domain_init_attr parent = {.pd = device->domain,
                                                     .td = self->thread_domains[i]};
        if (!parent.td ||
            !(self->parent_domains[i] = ibv_alloc_parent_domain(device->context, &parent))) {
            return ww_mlx5_fail(self, errno, "allocate a doorbell for kernels");
        }
    }
    return WW_OK;
}

static void release(void *user) {
    ww_mlx5 *self = user;
    ww_mlx5_free_landing(self);
    for (unsigned i = 0; i < WW_WIRE_QUEUE_PAIRS; i++) {
        if (self->parent_domains[i]) {
            ww_ibv.ibv_dealloc_pd(self->parent_domains[i]);
        }
        if (self->thread_domains[i]) {
            ibv_dealloc_td(self->thread_domains[i]);
        }
    }
}

/* Left to itself, libmlx5 has small replies put in the completion and not where they belong, and
 * takes the size of a completion from a variable. It compresses them only when asked to. */
static ww_status make_pair(ww_verbs_pair *pair, void *user, unsigned index, void *context) {
    const ww_mlx5 *self = user;
    struct ibv_context *device = ww_verbs_device_of(self->verbs)->context;
    struct ibv_cq_ex *completions = ww_mlx5dv.mlx5dv_create_cq(
        device, &(struct ibv_cq_init_attr_ex){.cqe = WWI_MLX5_MOST_WINDOW, .cq_context = context},
        &(struct mlx5dv_cq_init_attr){.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                      .cqe_size = sizeof(wwi_mlx5_entry)});
    if (!completions) {
        return ww_mlx5_fail(self, errno, "create a completion queue for kernels");
    }
    pair->completions = ibv_cq_ex_to_cq(completions);
    struct ibv_qp_init_attr_ex shape = {.qp_context = context,
                                        .send_cq = pair->completions,
                                        .recv_cq = pair->completions,
                                        .cap = {.max_send_wr = SEND_REQUESTS, .max_send_sge = 1},
                                        .qp_type = IBV_QPT_RC,
                                        .comp_mask = IBV_QP_INIT_ATTR_PD,
                                        .pd = self->parent_domains[index]};
    pair->queue_pair = ww_mlx5dv.mlx5dv_create_qp(
        device, &shape,
        &(struct mlx5dv_qp_init_attr){.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                      .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE});
    return pair->queue_pair ? WW_OK : ww_mlx5_fail(self, errno, "create a queue pair for kernels");
}

static ww_status start(ww_mlx5 *self) {
    if (getenv("MLX5_QP_SIGNATURE")) {
        return ww_fail(WW_ERR_INVALID, "MLX5_QP_SIGNATURE is set, but kernels do not sign their "
                                       "work requests; unset it, or choose verbs");
    }
    WW_TRY(ww_verbs_open(&self->verbs, &self->options, &self->maker));
    const ww_verbs_device *device = ww_verbs_device_of(self->verbs);
    WW_TRY(ww_mlx5dv_load());
    if (!ww_mlx5dv.mlx5dv_is_supported(device->context->device)) {
        return ww_fail(
            WW_ERR_UNAVAILABLE,
            "%s is not an mlx5 adapter; name a ConnectX with WARPWAY_NIC, or choose verbs",
            device->nic.name);
    }
    if (!self->verbs->card.registered) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "mlx5 needs a heap that the adapter can reach, but %s; verbs can stage it",
                       self->verbs->unregistered);
    }
    self->wire = *self->verbs;
    self->wire.table = &ww_wire_mlx5;
    return make_domains(self);
}

static void close_wire(ww_wire *wire) {
    ww_mlx5 *self = (ww_mlx5 *)wire;
    ww_mlx5_detach(self);
    if (self->verbs) {
        ww_wire_verbs.close(self->verbs);
    }
    free(self);
}

static ww_status open_wire(ww_wire **wire, const ww_wire_options *options) {
    ww_mlx5 *self = calloc(1, sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->options = *options;
    self->maker = (ww_verbs_pair_maker){self, make_pair, release};
    ww_status status = start(self);
    if (status != WW_OK) {
        close_wire(&self->wire);
        return status;
    }
    *wire = &self->wire;
    return WW_OK;
}

static ww_wire *verbs_of(ww_wire *wire) {
    return ((ww_mlx5 *)wire)->verbs;
}

static ww_status prepare(ww_wire_ends *ends, ww_wire *wire, int peer) {
    return ww_wire_verbs.prepare(ends, verbs_of(wire), peer);
}

static ww_status connect_peer(ww_wire *wire, int peer, const ww_wire_card *card,
                              const ww_wire_ends *ends) {
    return ww_wire_verbs.connect(verbs_of(wire), peer, card, ends);
}

static ww_status send_message(ww_wire *wire, int peer, const void *header, const char *payload,
                              uint64_t size, void *cookie) {
    return ww_wire_verbs.send(verbs_of(wire), peer, header, payload, size, cookie);
}

static ww_status transfer(ww_wire *wire, const ww_rdma *rdma, void *cookie) {
    return ww_wire_verbs.transfer(verbs_of(wire), rdma, cookie);
}

/* The kernel has written the record already, after the requests that it counts. */
static bool ring_bells(ww_mlx5 *self) {
    bool rang = false;
    for (size_t i = 0; i < self->bells.count; i++) {
        ww_mlx5_bell *bell = &self->bells.items[i];
        uint32_t record = __atomic_load_n(bell->send_record, __ATOMIC_ACQUIRE);
        if (record != bell->rung) {
            bell->rung = record;
            wwi_mlx5_ring(bell->doorbell,
                          wwi_mlx5_doorbell(bell->queue_pair, wwi_mlx5_swap32(record)));
            rang = true;
        }
    }
    self->last_rung = rang ? ww_now() : self->last_rung;
    return rang;
}

static bool progress(ww_wire *wire) {
    bool rang = ring_bells((ww_mlx5 *)wire);
    return ww_wire_verbs.progress(verbs_of(wire)) || rang;
}

static int arm(ww_wire *wire) {
    const ww_mlx5 *self = (ww_mlx5 *)wire;
    bool awake = self->bells.count && ww_now() - self->last_rung < AWAKE_SECONDS;
    return awake ? -1 : ww_wire_verbs.arm(self->verbs);
}

const ww_wire_table ww_wire_mlx5 = {.open = open_wire,
                                    .prepare = prepare,
                                    .connect = connect_peer,
                                    .attach = ww_mlx5_attach,
                                    .send = send_message,
                                    .transfer = transfer,
                                    .progress = progress,
                                    .arm = arm,
                                    .close = close_wire};
