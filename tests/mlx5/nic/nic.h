/* A ConnectX made of software, for PEs that are threads of one process. It stands in for
 * libibverbs.so.1 and libmlx5.so.1, and knows the adapter's formats only from rdma-core's headers.
 * What a real adapter would do wrong in silence, it aborts for.
 *
 * SOFT_NIC_GPU_MEMORY says how GPU memory may be registered: "dma-buf" (the default, which allows
 * peermem too), "peermem" or "none".
 *
 * One lock guards everything but the rings, records and doorbells. */
#ifndef SOFT_NIC_H
#define SOFT_NIC_H

#include "controls.h"

#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <sys/queue.h>

#define PAGE 4096
#define MOST_INLINE 220
#define LID 1

typedef struct page {
    char *bytes;
    unsigned used;
    bool spoiled;
    struct page *older;
} page;

typedef struct device_context {
    struct verbs_context verbs;
    page *records;
    page *doorbells;
} device_context;

typedef struct thread_domain {
    struct ibv_td verbs;
    uint64_t *doorbell;
    LIST_ENTRY(thread_domain) all;
} thread_domain;

typedef struct domain {
    struct ibv_pd verbs;
    struct domain *root; /* itself, unless it is a parent domain */
    thread_domain *thread;
    int users;
} domain;

typedef struct region {
    struct ibv_mr verbs;
    int access;
    bool on_gpu;
    LIST_ENTRY(region) all;
} region;

typedef struct completion_queue {
    struct ibv_cq verbs;
    uint64_t produced;
    uint64_t consumed;
    struct ibv_wc *classic; /* or the two below */
    struct mlx5_cqe64 *ring;
    uint32_t *records;
    bool armed;
} completion_queue;

typedef struct event_channel {
    struct ibv_comp_channel verbs;
    struct ibv_cq *notified;
} event_channel;

typedef struct receive {
    uint64_t id;
    struct ibv_sge local;
} receive;

typedef struct receive_queue {
    struct ibv_srq verbs;
    receive *receives;
    uint32_t room;
    uint64_t posted;
    uint64_t taken;
} receive_queue;

/* A work request, whichever way it came. */
typedef struct work {
    uint64_t id;
    enum ibv_wr_opcode opcode;
    bool signalled;
    bool is_inline;
    struct ibv_sge local;
    uint64_t remote;
    uint32_t key;
    uint64_t operand;
    uint64_t expected;
    _Alignas(8) char bytes[MOST_INLINE];
} work;

typedef struct queue_pair {
    struct ibv_qp verbs;
    struct ibv_qp_attr state;
    uint32_t room;
    uint64_t posted;
    uint64_t finished;
    work *classic; /* or the two below */
    char *ring;
    uint32_t *records;
    double unanswered_since;
    bool has_event;
    enum ibv_event_type event;
    LIST_ENTRY(queue_pair) all;
} queue_pair;

typedef struct adapter {
    pthread_mutex_t lock;
    uint64_t callers; /* these two count the turns at the lock, which the responder must not hog */
    uint64_t admitted;
    pthread_cond_t posted;
    LIST_HEAD(, region) regions;
    LIST_HEAD(, queue_pair) pairs;
    LIST_HEAD(, thread_domain) threads;
    soft_nic_faults faults;
    soft_nic_counts counts;
} adapter;

extern adapter soft_nic;

static inline void lock(void) {
    __atomic_fetch_add(&soft_nic.callers, 1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&soft_nic.lock);
    __atomic_fetch_add(&soft_nic.admitted, 1, __ATOMIC_RELAXED);
}

static inline void unlock(void) {
    pthread_mutex_unlock(&soft_nic.lock);
}

static inline device_context *context_of(struct ibv_context *context) {
    return (device_context *)verbs_get_ctx(context);
}

/* objects.c. Objects start zeroed, and are counted. */
__attribute__((noreturn, format(printf, 1, 2))) void soft_nic_abort(const char *format, ...);
void *soft_nic_new(size_t size);
void soft_nic_delete(void *object);
void *soft_nic_pages(size_t size);
char *soft_nic_slice(page **pages, unsigned first, unsigned size, unsigned count);

/* queues.c */
void soft_nic_offer_queues(struct ibv_context_ops *operations);
void soft_nic_add_pair(queue_pair *pair, struct ibv_pd *pd, const struct ibv_qp_init_attr *shape);
void soft_nic_complete(struct ibv_cq *queue, struct ibv_wc completion);
queue_pair *soft_nic_find_pair(uint32_t number);

/* rings.c. Both return whether they did anything. */
bool soft_nic_hear_doorbells(void);
bool soft_nic_serve_ring(queue_pair *pair);

/* responder.c. soft_nic_execute returns false for a work that has to be tried again. */
void soft_nic_start(void);
void soft_nic_stop(void);
bool soft_nic_execute(enum ibv_wc_status *status, queue_pair *pair, const work *request);

/* gpu.c or gpu_absent.c. soft_nic_is_on_gpu readies the copies if it says yes. */
bool soft_nic_is_on_gpu(const void *memory);
void soft_nic_gpu_copy(void *to, bool to_gpu, const void *from, bool from_gpu, size_t size);
void soft_nic_gpu_pin(void *host_page, bool pinned);

#endif
