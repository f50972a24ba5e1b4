/* Queues as libibverbs offers them, and their events. */
#include "nic.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    event_channel *made = soft_nic_new(sizeof *made);
    made->verbs = (struct ibv_comp_channel){context, eventfd(0, EFD_CLOEXEC), 0};
    return &made->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    close(channel->fd);
    soft_nic_delete(channel);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context) {
    eventfd_t count = 0;
    if (eventfd_read(channel->fd, &count) != 0) {
        return -1;
    }
    *cq = ((event_channel *)channel)->notified;
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents) {
    cq->comp_events_completed += nevents;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    eventfd_t count = 0;
    eventfd_read(context->async_fd, &count);
    lock();
    queue_pair *pair = LIST_FIRST(&soft_nic.pairs);
    while (pair && !(pair->verbs.context == context && pair->has_event)) {
        pair = LIST_NEXT(pair, all);
    }
    if (pair) {
        pair->has_event = false;
        *event = (struct ibv_async_event){.element.qp = &pair->verbs, .event_type = pair->event};
    }
    unlock();
    errno = EAGAIN;
    return pair ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    event->element.qp->events_completed++;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector) {
    (void)comp_vector;
    completion_queue *made = soft_nic_new(sizeof *made);
    made->verbs = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    made->classic = soft_nic_new((size_t)cqe * sizeof *made->classic);
    if (channel) {
        ((event_channel *)channel)->notified = &made->verbs;
    }
    return &made->verbs;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
    soft_nic_delete(((completion_queue *)cq)->classic);
    soft_nic_delete(((completion_queue *)cq)->ring);
    soft_nic_delete(cq);
    return 0;
}

void soft_nic_complete(struct ibv_cq *queue, struct ibv_wc completion) {
    completion_queue *self = (completion_queue *)queue;
    if (self->produced - self->consumed == (uint64_t)queue->cqe) {
        soft_nic_abort("a completion queue of %d overruns", queue->cqe);
    }
    self->classic[self->produced++ % (uint64_t)queue->cqe] = completion;
    if (self->armed) {
        self->armed = false;
        eventfd_write(queue->channel->fd, 1);
    }
}

static int poll_completions(struct ibv_cq *queue, int room, struct ibv_wc *completions) {
    completion_queue *self = (completion_queue *)queue;
    int count = 0;
    lock();
    while (count < room && self->consumed < self->produced) {
        completions[count++] = self->classic[self->consumed++ % (uint64_t)queue->cqe];
    }
    unlock();
    return count;
}

static int arm(struct ibv_cq *queue, int solicited_only) {
    lock();
    ((completion_queue *)queue)->armed = !solicited_only;
    unlock();
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr) {
    receive_queue *made = soft_nic_new(sizeof *made);
    made->verbs = (struct ibv_srq){.context = pd->context, .pd = pd};
    made->room = srq_init_attr->attr.max_wr;
    made->receives = soft_nic_new(made->room * sizeof *made->receives);
    return &made->verbs;
}

int ibv_destroy_srq(struct ibv_srq *srq) {
    soft_nic_delete(((receive_queue *)srq)->receives);
    soft_nic_delete(srq);
    return 0;
}

static int post_receives(struct ibv_srq *queue, struct ibv_recv_wr *request,
                         struct ibv_recv_wr **refused) {
    receive_queue *self = (receive_queue *)queue;
    lock();
    for (; request && request->num_sge == 1 && self->posted - self->taken < self->room;
         request = request->next) {
        self->receives[self->posted++ % self->room] = (receive){request->wr_id, *request->sg_list};
    }
    unlock();
    *refused = request;
    return request ? ENOMEM : 0;
}

void soft_nic_add_pair(queue_pair *pair, struct ibv_pd *pd, const struct ibv_qp_init_attr *shape) {
    static uint32_t numbers = 0xA1B200;
    lock();
    pair->verbs = (struct ibv_qp){.context = pd->context,
                                  .qp_context = shape->qp_context,
                                  .pd = pd,
                                  .send_cq = shape->send_cq,
                                  .recv_cq = shape->recv_cq,
                                  .srq = shape->srq,
                                  .qp_num = numbers++,
                                  .qp_type = shape->qp_type};
    pair->state.cap = shape->cap;
    ((domain *)pd)->users++;
    LIST_INSERT_HEAD(&soft_nic.pairs, pair, all);
    unlock();
}

queue_pair *soft_nic_find_pair(uint32_t number) {
    queue_pair *pair = LIST_FIRST(&soft_nic.pairs);
    while (pair && pair->verbs.qp_num != number) {
        pair = LIST_NEXT(pair, all);
    }
    return pair;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr) {
    if (qp_init_attr->qp_type != IBV_QPT_RC || qp_init_attr->cap.max_inline_data > MOST_INLINE) {
        errno = EINVAL;
        return NULL;
    }
    queue_pair *made = soft_nic_new(sizeof *made);
    made->room = qp_init_attr->cap.max_send_wr;
    made->classic = soft_nic_new(made->room * sizeof *made->classic);
    soft_nic_add_pair(made, pd, qp_init_attr);
    return &made->verbs;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    queue_pair *self = (queue_pair *)qp;
    lock();
    ((domain *)qp->pd)->users--;
    LIST_REMOVE(self, all);
    unlock();
    soft_nic_delete(self->classic);
    soft_nic_delete(self->ring);
    soft_nic_delete(self);
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask) {
    struct ibv_qp_attr *state = &((queue_pair *)qp)->state;
    lock();
    bool allowed = (attr_mask & IBV_QP_STATE) &&
                   (attr->qp_state == IBV_QPS_ERR || attr->qp_state == state->qp_state + 1);
    if (allowed) {
        state->qp_state = attr->qp_state;
        state->qp_access_flags =
            attr_mask & IBV_QP_ACCESS_FLAGS ? attr->qp_access_flags : state->qp_access_flags;
        state->pkey_index = attr_mask & IBV_QP_PKEY_INDEX ? attr->pkey_index : state->pkey_index;
        state->ah_attr = attr_mask & IBV_QP_AV ? attr->ah_attr : state->ah_attr;
        state->dest_qp_num = attr_mask & IBV_QP_DEST_QPN ? attr->dest_qp_num : state->dest_qp_num;
        state->rq_psn = attr_mask & IBV_QP_RQ_PSN ? attr->rq_psn : state->rq_psn;
        state->sq_psn = attr_mask & IBV_QP_SQ_PSN ? attr->sq_psn : state->sq_psn;
    }
    unlock();
    return allowed ? 0 : EINVAL;
}

static void copy_request(work *copy, const struct ibv_send_wr *request) {
    bool adds = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    bool is_atomic = adds || request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
    copy->id = request->wr_id;
    copy->opcode = request->opcode;
    copy->signalled = request->send_flags & IBV_SEND_SIGNALED;
    copy->is_inline = request->send_flags & IBV_SEND_INLINE;
    copy->local = request->num_sge ? *request->sg_list : (struct ibv_sge){0};
    copy->remote = is_atomic ? request->wr.atomic.remote_addr : request->wr.rdma.remote_addr;
    copy->key = is_atomic ? request->wr.atomic.rkey : request->wr.rdma.rkey;
    copy->operand = adds ? request->wr.atomic.compare_add : request->wr.atomic.swap;
    copy->expected = request->wr.atomic.compare_add;
    if (copy->is_inline && copy->local.length) {
        memcpy(copy->bytes, (void *)copy->local.addr, copy->local.length);
    }
}

static bool fits(const queue_pair *pair, const struct ibv_send_wr *request) {
    bool is_inline = request->num_sge && (request->send_flags & IBV_SEND_INLINE);
    return pair->classic && pair->state.qp_state >= IBV_QPS_RTS && request->num_sge <= 1 &&
           pair->posted - pair->finished < pair->room &&
           (!is_inline || request->sg_list->length <= pair->state.cap.max_inline_data);
}

static int post_sends(struct ibv_qp *qp, struct ibv_send_wr *request,
                      struct ibv_send_wr **refused) {
    queue_pair *self = (queue_pair *)qp;
    lock();
    for (; request && fits(self, request); request = request->next) {
        copy_request(&self->classic[self->posted++ % self->room], request);
    }
    unlock();
    pthread_cond_signal(&soft_nic.posted);
    *refused = request;
    return request ? ENOMEM : 0;
}

void soft_nic_offer_queues(struct ibv_context_ops *operations) {
    operations->poll_cq = poll_completions;
    operations->req_notify_cq = arm;
    operations->post_srq_recv = post_receives;
    operations->post_send = post_sends;
}
