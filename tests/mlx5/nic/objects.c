/* The device, its domains and its memory regions. */
#include "nic.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr

adapter soft_nic = {.lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};

static struct ibv_device the_device = {.node_type = IBV_NODE_CA, .name = "mlx5_0"};

void soft_nic_abort(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("software NIC: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

static void *checked(void *memory) {
    if (!memory) {
        soft_nic_abort("out of memory");
    }
    __atomic_fetch_add(&soft_nic.counts.objects, 1, __ATOMIC_RELAXED);
    return memory;
}

void *soft_nic_new(size_t size) {
    return checked(calloc(1, size));
}

void *soft_nic_pages(size_t size) {
    size = (size + PAGE - 1) / PAGE * PAGE;
    return memset(checked(aligned_alloc(PAGE, size)), 0, size);
}

void soft_nic_delete(void *object) {
    __atomic_fetch_sub(&soft_nic.counts.objects, object != NULL, __ATOMIC_RELAXED);
    free(object);
}

/* The next of the `count` slices that a page holds from byte `first` on. */
char *soft_nic_slice(page **pages, unsigned first, unsigned size, unsigned count) {
    if (!*pages || (*pages)->used == count) {
        page *added = soft_nic_new(sizeof *added);
        *added = (page){.bytes = soft_nic_pages(PAGE), .older = *pages};
        *pages = added;
    }
    return (*pages)->bytes + first + ((size_t)size * (*pages)->used++);
}

static void delete_pages(page *pages) {
    for (page *older = NULL; pages; pages = older) {
        older = pages->older;
        if (pages->spoiled) {
            soft_nic_gpu_pin(pages->bytes, false);
        }
        soft_nic_delete(pages->bytes);
        soft_nic_delete(pages);
    }
}

void soft_nic_inject(soft_nic_faults faults) {
    lock();
    soft_nic.faults = faults;
    unlock();
}

soft_nic_counts soft_nic_count(void) {
    const soft_nic_counts *now = &soft_nic.counts;
    lock();
    soft_nic_counts counts = {now->requests,   now->longest,
                              now->deepest,    now->doorbells,
                              now->pairs_used, __atomic_load_n(&now->objects, __ATOMIC_RELAXED)};
    unlock();
    return counts;
}

soft_nic_route soft_nic_route_of(uint32_t number) {
    lock();
    struct ibv_qp_attr state = soft_nic_find_pair(number)->state;
    unlock();
    return (soft_nic_route){state.ah_attr.is_global, state.ah_attr.grh.traffic_class,
                            state.ah_attr.sl, state.pkey_index, state.qp_access_flags};
}

int soft_nic_access_of(uint32_t key) {
    lock();
    const region *found = LIST_FIRST(&soft_nic.regions);
    while (found && found->verbs.rkey != key) {
        found = LIST_NEXT(found, all);
    }
    int access = found ? found->access : -1;
    unlock();
    return access;
}

void soft_nic_reset(void) {
    lock();
    soft_nic.faults = (soft_nic_faults){0};
    memset(&soft_nic.counts, 0, offsetof(soft_nic_counts, objects));
    unlock();
}

struct ibv_device **ibv_get_device_list(int *num_devices) {
    static struct ibv_device *list[] = {&the_device, NULL};
    if (num_devices) {
        *num_devices = 1;
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    (void)list;
}

const char *ibv_get_device_name(struct ibv_device *device) {
    return device->name;
}

/* As on the adapter, two registers share a page. */
static struct ibv_td *allocate_thread_domain(struct ibv_context *context,
                                             struct ibv_td_init_attr *unused) {
    (void)unused;
    thread_domain *made = soft_nic_new(sizeof *made);
    page **pages = &context_of(context)->doorbells;
    lock();
    made->verbs.context = context;
    made->doorbell = (uint64_t *)soft_nic_slice(pages, 0x800, 0x200, 2);
    LIST_INSERT_HEAD(&soft_nic.threads, made, all);
    bool spoils = soft_nic.faults.no_doorbells && !(*pages)->spoiled;
    unlock();
    if (spoils) {
        (*pages)->spoiled = true;
        soft_nic_gpu_pin((*pages)->bytes, true); /* CUDA registers no page twice */
    }
    return &made->verbs;
}

static int free_thread_domain(struct ibv_td *td) {
    lock();
    LIST_REMOVE((thread_domain *)td, all);
    unlock();
    soft_nic_delete(td);
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    domain *made = soft_nic_new(sizeof *made);
    *made = (domain){.verbs.context = context, .root = made};
    return &made->verbs;
}

static struct ibv_pd *allocate_parent_domain(struct ibv_context *context,
                                             struct ibv_parent_domain_init_attr *parts) {
    domain *made = (domain *)ibv_alloc_pd(context);
    made->root = (domain *)parts->pd;
    made->thread = (thread_domain *)parts->td;
    made->root->users++;
    return &made->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    domain *self = (domain *)pd;
    if (self->users) {
        soft_nic_abort("a domain is freed while %d objects use it", self->users);
    }
    self->root->users -= self->root != self;
    soft_nic_delete(self);
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    device_context *made = soft_nic_new(sizeof *made);
    made->verbs.sz = sizeof made->verbs;
    made->verbs.alloc_td = allocate_thread_domain;
    made->verbs.dealloc_td = free_thread_domain;
    made->verbs.alloc_parent_domain = allocate_parent_domain;
    struct ibv_context *context = &made->verbs.context;
    context->device = device;
    context->abi_compat = __VERBS_ABI_IS_EXTENDED;
    context->async_fd = eventfd(0, EFD_CLOEXEC);
    context->num_comp_vectors = 1;
    soft_nic_offer_queues(&context->ops);
    soft_nic_start();
    return context;
}

int ibv_close_device(struct ibv_context *context) {
    device_context *self = context_of(context);
    soft_nic_stop();
    close(context->async_fd);
    delete_pages(self->records);
    delete_pages(self->doorbells);
    soft_nic_delete(self);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr) {
    (void)context;
    *device_attr = (struct ibv_device_attr){.max_qp_wr = 32768,
                                            .max_sge = 1,
                                            .max_cqe = (1 << 22) - 1,
                                            .max_qp_rd_atom = 16,
                                            .max_qp_init_rd_atom = 16,
                                            .atomic_cap = IBV_ATOMIC_HCA,
                                            .max_srq_wr = 32767,
                                            .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr) {
    (void)context;
    lock();
    uint8_t flags = soft_nic.faults.needs_grh ? IBV_QPF_GRH_REQUIRED : 0;
    unlock();
    *(struct ibv_port_attr *)port_attr =
        (struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
                               .max_mtu = IBV_MTU_4096,
                               .active_mtu = IBV_MTU_4096,
                               .max_msg_sz = 1 << 30,
                               .pkey_tbl_len = 4,
                               .lid = LID,
                               .flags = flags,
                               .link_layer = IBV_LINK_LAYER_INFINIBAND};
    return port_num == 1 ? 0 : EINVAL;
}

/* The two keys differ, so that one taken for the other is noticed. */
static struct ibv_mr *add_region(struct ibv_pd *pd, void *start, size_t size, int access,
                                 bool on_gpu) {
    static uint32_t keys = 0x1A2B00;
    region *made = NULL;
    lock();
    if (!soft_nic.faults.most_locked || size <= soft_nic.faults.most_locked) {
        made = soft_nic_new(sizeof *made);
        keys += 2;
        *made = (region){{pd->context, pd, start, size, 0, keys, keys + 1}, access, on_gpu, {0}};
        ((domain *)pd)->users++;
        LIST_INSERT_HEAD(&soft_nic.regions, made, all);
    }
    unlock();
    errno = ENOMEM;
    return (struct ibv_mr *)made;
}

static bool gpu_memory_is(const char *word) {
    const char *setting = getenv("SOFT_NIC_GPU_MEMORY");
    return strcmp(setting ? setting : "dma-buf", word) == 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access) {
    bool on_gpu = soft_nic_is_on_gpu(addr);
    if (on_gpu && gpu_memory_is("none")) {
        errno = EFAULT;
        return NULL;
    }
    return add_region(pd, addr, length, access, on_gpu);
}

/* Only an adapter can read a dma-buf. This one relies on `iova` being the memory's own address. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access) {
    if (!gpu_memory_is("dma-buf")) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    if (offset || fcntl(fd, F_GETFD) < 0 || !soft_nic_is_on_gpu((void *)iova)) {
        soft_nic_abort("descriptor %d is no dma-buf of the GPU memory at %p", fd, (void *)iova);
    }
    return add_region(pd, (void *)iova, length, access, true);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
    lock();
    ((domain *)mr->pd)->users--;
    LIST_REMOVE((region *)mr, all);
    unlock();
    soft_nic_delete(mr);
    return 0;
}

const char *ibv_wc_status_str(enum ibv_wc_status status) {
    return status == IBV_WC_RETRY_EXC_ERR    ? "transport retry counter exceeded"
           : status == IBV_WC_REM_ACCESS_ERR ? "remote access error"
                                             : "error in the software NIC";
}
