/* The adapter's side of the rings that libmlx5 lays open. */
#include "nic.h"

#include "base/clock.h"

#include <inttypes.h>
#include <string.h>

#define CONSUMER_RECORD 0
#define VENDOR_SYNDROME 0x88

static void take_posted(queue_pair *pair) {
    uint32_t record = be32toh(__atomic_load_n(&pair->records[MLX5_SND_DBR], __ATOMIC_ACQUIRE));
    pair->posted += (uint16_t)(record - pair->posted);
    uint64_t held = pair->posted - pair->finished;
    if (record > 0xFFFF || held > pair->room || (held && pair->state.qp_state < IBV_QPS_RTS)) {
        soft_nic_abort("record %#x puts %" PRIu64 " requests in a ring of %u, in state %d", record,
                       held, pair->room, pair->state.qp_state);
    }
    soft_nic.counts.deepest = held > soft_nic.counts.deepest ? held : soft_nic.counts.deepest;
}

/* Memory keeps only the last of two stores, so a doorbell counts for every pair on its register.
 * Without one, no record is read. */
static void hear(const thread_domain *thread, uint64_t doorbell) {
    struct mlx5_wqe_ctrl_seg control = {0};
    memcpy(&control, &doorbell, sizeof doorbell);
    const queue_pair *named = NULL;
    queue_pair *pair = NULL;
    LIST_FOREACH(pair, &soft_nic.pairs, all) {
        if (((domain *)pair->verbs.pd)->thread == thread) {
            take_posted(pair);
            named = pair->verbs.qp_num == be32toh(control.qpn_ds) >> 8 ? pair : named;
        }
    }
    uint16_t index = (uint16_t)(be32toh(control.opmod_idx_opcode) >> 8);
    /* The last doorbell may outlive its queue pair, but no other's register may get it. */
    if (named ? (int16_t)(named->posted - index) < 0
              : soft_nic_find_pair(be32toh(control.qpn_ds) >> 8) != NULL) {
        soft_nic_abort("doorbell %#" PRIx64 " is at the wrong register, or ahead of its record",
                       be64toh(doorbell));
    }
    soft_nic.counts.doorbells++;
}

bool soft_nic_hear_doorbells(void) {
    bool heard = false;
    const thread_domain *thread = NULL;
    LIST_FOREACH(thread, &soft_nic.threads, all) {
        if (__atomic_load_n(thread->doorbell, __ATOMIC_RELAXED)) {
            hear(thread, __atomic_exchange_n(thread->doorbell, 0, __ATOMIC_ACQUIRE));
            heard = true;
        }
    }
    return heard;
}

static enum ibv_wr_opcode opcode_of(uint8_t opcode) {
    switch (opcode) {
    case MLX5_OPCODE_RDMA_WRITE:
        return IBV_WR_RDMA_WRITE;
    case MLX5_OPCODE_RDMA_READ:
        return IBV_WR_RDMA_READ;
    case MLX5_OPCODE_ATOMIC_CS:
        return IBV_WR_ATOMIC_CMP_AND_SWP;
    case MLX5_OPCODE_ATOMIC_FA:
        return IBV_WR_ATOMIC_FETCH_AND_ADD;
    default:
        soft_nic_abort("a work request has the opcode %#x", opcode);
    }
}

/* Returns where the segments end. */
static const char *parse_data(work *request, const char *next) {
    const struct mlx5_wqe_data_seg *data = (const void *)next;
    uint32_t size = be32toh(data->byte_count);
    request->is_inline = size & MLX5_INLINE_SEG;
    request->local =
        (struct ibv_sge){be64toh(data->addr), size & ~MLX5_INLINE_SEG, be32toh(data->lkey)};
    if (!request->local.length || (request->is_inline && request->local.length > 12)) {
        soft_nic_abort("a data segment has the size %#x", size);
    }
    if (request->is_inline) {
        memcpy(request->bytes, next + sizeof(struct mlx5_wqe_inl_data_seg), request->local.length);
    }
    return (const char *)(data + 1);
}

static void parse(work *request, const queue_pair *pair) {
    const char *start = pair->ring + (pair->finished % pair->room * MLX5_SEND_WQE_BB);
    const struct mlx5_wqe_ctrl_seg *control = (const void *)start;
    const struct mlx5_wqe_raddr_seg *remote = (const void *)(start + sizeof *control);
    const char *next = (const char *)(remote + 1);
    uint32_t first = be32toh(control->opmod_idx_opcode);
    uint32_t second = be32toh(control->qpn_ds);
    if (first >> 8 != (uint16_t)pair->finished || second >> 8 != pair->verbs.qp_num) {
        soft_nic_abort("request %" PRIu64 " of queue pair %#x starts with %08x %08x; it was rung "
                       "for too early, or overwritten",
                       pair->finished, pair->verbs.qp_num, first, second);
    }
    request->id = (uint8_t)first;
    request->opcode = opcode_of((uint8_t)first);
    request->signalled = control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE;
    request->remote = be64toh(remote->raddr);
    request->key = be32toh(remote->rkey);
    if (request->opcode != IBV_WR_RDMA_WRITE && request->opcode != IBV_WR_RDMA_READ) {
        const struct mlx5_wqe_atomic_seg *atomic = (const void *)next;
        request->operand = be64toh(atomic->swap_add);
        request->expected = be64toh(atomic->compare);
        next = (const char *)(atomic + 1);
    }
    if (parse_data(request, next) != start + ((size_t)(second & 0xFF) * 16)) {
        soft_nic_abort("a request with the opcode %#x claims %u segments", first & 0xFF,
                       second & 0xFF);
    }
}

static uint8_t syndrome_of(enum ibv_wc_status status) {
    static const uint8_t syndromes[] = {
        [IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
        [IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
        [IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
        [IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
        [IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR};
    return syndromes[status];
}

static void write_completion(const queue_pair *pair, const work *request, uint8_t syndrome) {
    completion_queue *queue = (completion_queue *)pair->verbs.send_cq;
    uint32_t entries = (uint32_t)queue->verbs.cqe + 1;
    uint32_t read = be32toh(__atomic_load_n(&queue->records[CONSUMER_RECORD], __ATOMIC_ACQUIRE));
    if (read > 0xFFFFFF || ((queue->produced - read) & 0xFFFFFF) >= entries) {
        soft_nic_abort("completion %" PRIu64 " overruns its ring, whose record is %u",
                       queue->produced, read);
    }
    union {
        struct mlx5_cqe64 good;
        struct mlx5_err_cqe bad;
        uint64_t words[8];
    } entry = {.words = {0}};
    entry.good.sop_drop_qpn = htobe32((uint32_t)request->id << 24 | pair->verbs.qp_num);
    entry.good.wqe_counter = htobe16((uint16_t)pair->finished);
    entry.good.timestamp = htobe64(~queue->produced);
    entry.good.op_own = (syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ) << 4;
    mlx5dv_set_cqe_owner(&entry.good, queue->produced / entries % 2);
    if (syndrome) {
        entry.bad.syndrome = syndrome;
        entry.bad.vendor_err_synd = VENDOR_SYNDROME;
    }
    uint64_t *words = (uint64_t *)&queue->ring[queue->produced++ % entries];
    for (int i = 0; i < 8; i++) {
        __atomic_store_n(&words[i], entry.words[i], __ATOMIC_RELEASE);
    }
}

bool soft_nic_serve_ring(queue_pair *pair) {
    const soft_nic_faults *faults = &soft_nic.faults;
    static double last;
    if (faults->silent || (faults->pace > 0 && ww_now() - last < faults->pace)) {
        return false;
    }
    last = faults->pace > 0 ? ww_now() : 0;
    work request;
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    parse(&request, pair);
    bool injects = faults->syndrome && soft_nic.counts.requests >= faults->after &&
                   pair->state.qp_state != IBV_QPS_ERR;
    if (injects) {
        pair->state.qp_state = IBV_QPS_ERR;
    } else if (!soft_nic_execute(&status, pair, &request)) {
        return false;
    }
    if (request.signalled || injects || status != IBV_WC_SUCCESS) {
        write_completion(pair, &request, injects ? faults->syndrome : syndrome_of(status));
    }
    soft_nic_counts *counts = &soft_nic.counts;
    counts->pairs_used += pair->finished++ == 0;
    counts->requests++;
    counts->longest = pair->finished > counts->longest ? pair->finished : counts->longest;
    return true;
}
