/* libmlx5.so.1. Its rings have the sizes that rdma-core's would. */
#include "nic.h"

#include <errno.h>

#define REQUEST_ROOM 256 /* for any kind, on a reliable connection */

static uint32_t power_of_two(uint32_t least) {
    uint32_t power = 1;
    while (power < least) {
        power *= 2;
    }
    return power;
}

static uint32_t *new_records(struct ibv_context *context) {
    return (uint32_t *)soft_nic_slice(&context_of(context)->records, 0, 64, PAGE / 64);
}

bool mlx5dv_is_supported(struct ibv_device *device) {
    lock();
    bool supported = device && !soft_nic.faults.not_mlx5;
    unlock();
    return supported;
}

struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *cq_attr,
                                   struct mlx5dv_cq_init_attr *mlx5_cq_attr) {
    if (mlx5_cq_attr->comp_mask != MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE ||
        mlx5_cq_attr->cqe_size != sizeof(struct mlx5_cqe64)) {
        soft_nic_abort("completions must be asked for plain, and of 64 bytes");
    }
    uint32_t entries = power_of_two(cq_attr->cqe + 1);
    completion_queue *made = soft_nic_new(sizeof *made);
    made->verbs = (struct ibv_cq){
        .context = context, .cq_context = cq_attr->cq_context, .cqe = (int)entries - 1};
    made->records = new_records(context);
    made->ring = soft_nic_pages(entries * sizeof *made->ring);
    for (uint32_t i = 0; i < entries; i++) {
        made->ring[i].op_own = MLX5_CQE_INVALID << 4;
    }
    return (struct ibv_cq_ex *)made;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *qp_attr,
                                struct mlx5dv_qp_init_attr *mlx5_qp_attr) {
    if (!(mlx5_qp_attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) ||
        !(mlx5_qp_attr->create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE)) {
        soft_nic_abort("with scatter to CQE, small replies would never reach their memory");
    }
    if (qp_attr->comp_mask != IBV_QP_INIT_ATTR_PD || !((domain *)qp_attr->pd)->thread) {
        soft_nic_abort("without a thread domain, a queue pair would share libmlx5's doorbells");
    }
    queue_pair *made = soft_nic_new(sizeof *made);
    made->room = power_of_two(qp_attr->cap.max_send_wr * REQUEST_ROOM) / MLX5_SEND_WQE_BB;
    made->ring = soft_nic_pages((size_t)made->room * MLX5_SEND_WQE_BB);
    made->records = new_records(context);
    soft_nic_add_pair(made, qp_attr->pd,
                      &(struct ibv_qp_init_attr){.qp_context = qp_attr->qp_context,
                                                 .send_cq = qp_attr->send_cq,
                                                 .recv_cq = qp_attr->recv_cq,
                                                 .cap = qp_attr->cap,
                                                 .qp_type = qp_attr->qp_type});
    return &made->verbs;
}

int mlx5dv_init_obj(struct mlx5dv_obj *obj, uint64_t obj_type) {
    const queue_pair *pair = (queue_pair *)obj->qp.in;
    const completion_queue *queue = (completion_queue *)obj->cq.in;
    if (obj_type != (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ) || !pair->ring || !queue->ring) {
        return EINVAL;
    }
    *obj->qp.out = (struct mlx5dv_qp){.dbrec = pair->records,
                                      .sq = {pair->ring, pair->room, MLX5_SEND_WQE_BB},
                                      .bf = {((domain *)pair->verbs.pd)->thread->doorbell, 256}};
    *obj->cq.out = (struct mlx5dv_cq){.buf = queue->ring,
                                      .dbrec = queue->records,
                                      .cqe_cnt = (uint32_t)queue->verbs.cqe + 1,
                                      .cqe_size = sizeof *queue->ring};
    return 0;
}
