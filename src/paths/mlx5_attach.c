/* The mlx5 wire: showing the adapter's rings, records and doorbells to kernels. */
#include "paths/mlx5_wire.h"

#include "base/numbers.h"
#include "platform/gpu_rdma.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LANDING_WORDS (WWI_MLX5_MOST_WINDOW + 8) /* of a queue, in whole cache lines */
#define CONSUMER_RECORD 0                        /* of a completion queue's two */

typedef struct kernel_state {
    wwi_mlx5 head;
    wwi_mlx5_queue queues[];
} kernel_state;

/* A ring has its pages to itself. Records and doorbells share theirs with others of this wire, and
 * with nobody else's, since each wire opens the adapter for itself. */
static ww_status show(void **view, ww_mlx5 *self, void *memory, uint64_t size, bool registers) {
    ww_gpu *gpu = self->options.gpu;
    if (!gpu) {
        *view = memory;
        return WW_OK;
    }
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t lead = (uintptr_t)memory % page;
    ww_mlx5_pages pages = {(char *)memory - lead, NULL};
    for (size_t i = 0; i < self->mapped.count && !pages.view; i++) {
        pages.view = self->mapped.items[i].host == pages.host ? self->mapped.items[i].view : NULL;
    }
    if (!pages.view) {
        size = ww_round_up(lead + size, page);
        WW_TRY(registers ? ww_gpu_rdma_map_registers(&pages.view, gpu, pages.host, size)
                         : ww_gpu_pin(&pages.view, gpu, pages.host, size, false));
        ww_status status = WW_APPEND(self->mapped, pages);
        if (status != WW_OK) {
            ww_gpu_unpin(gpu, pages.host);
            return status;
        }
    }
    *view = pages.view + lead;
    return WW_OK;
}

static bool is_ring(uint32_t entries, uint32_t entry_size) {
    return entry_size == sizeof(wwi_mlx5_entry) && entries >= WWI_MLX5_LEAST_WINDOW &&
           (entries & (entries - 1)) == 0;
}

static ww_status find_rings(struct mlx5dv_qp *sends, struct mlx5dv_cq *completions,
                            const ww_mlx5 *self, const ww_verbs_pair *pair) {
    struct mlx5dv_obj objects = {.qp = {pair->queue_pair, sends},
                                 .cq = {pair->completions, completions}};
    int number = ww_mlx5dv.mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ);
    if (number) {
        return ww_mlx5_fail(self, number, "find the rings of a queue pair");
    }
    if (!is_ring(sends->sq.wqe_cnt, sends->sq.stride) ||
        !is_ring(completions->cqe_cnt, completions->cqe_size)) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "libmlx5 made rings that kernels cannot use (%u requests of %u bytes, %u "
                       "completions of %u); choose verbs",
                       sends->sq.wqe_cnt, sends->sq.stride, completions->cqe_cnt,
                       completions->cqe_size);
    }
    return WW_OK;
}

/* `obstacle` says why kernels do not ring. Once it is set, no more doorbells are tried. */
static ww_status choose_ringer(wwi_mlx5_queue *queue, char obstacle[WW_REASON_SIZE], ww_mlx5 *self,
                               const struct mlx5dv_qp *sends) {
    if (!*obstacle &&
        show((void **)&queue->doorbell, self, sends->bf.reg, sizeof(uint64_t), true) != WW_OK) {
        snprintf(obstacle, WW_REASON_SIZE,
                 "%s; load nvidia with PeerMappingOverride=1, or run as root", ww_error_message());
    }
    ww_mlx5_bell bell = {&sends->dbrec[MLX5_SND_DBR], sends->bf.reg, queue->number, 0};
    return queue->doorbell ? WW_OK : WW_APPEND(self->bells, bell);
}

static ww_status fill_queue(wwi_mlx5_queue *queue, char obstacle[WW_REASON_SIZE], ww_mlx5 *self,
                            const ww_verbs_peer *peer, unsigned index) {
    struct mlx5dv_qp sends = {0};
    struct mlx5dv_cq completions = {0};
    WW_TRY(find_rings(&sends, &completions, self, &peer->kernel_pairs[index]));
    queue->remote_heap = peer->address;
    queue->remote_key = peer->key;
    queue->number = peer->kernel_pairs[index].queue_pair->qp_num;
    queue->request_entries = sends.sq.wqe_cnt;
    queue->completion_entries = completions.cqe_cnt;
    queue->window =
        (uint32_t)ww_min(ww_min(sends.sq.wqe_cnt, completions.cqe_cnt), WWI_MLX5_MOST_WINDOW);
    for (size_t i = 0; i < WW_COUNT(queue->vacant); i++) {
        queue->vacant[i] = 1;
    }
    WW_TRY(show((void **)&queue->requests, self, sends.sq.buf,
                sends.sq.wqe_cnt * sizeof(wwi_mlx5_entry), false));
    WW_TRY(show((void **)&queue->completions, self, completions.buf,
                completions.cqe_cnt * sizeof(wwi_mlx5_entry), false));
    WW_TRY(show((void **)&queue->send_record, self, &sends.dbrec[MLX5_SND_DBR], 4, false));
    WW_TRY(show((void **)&queue->completion_record, self, &completions.dbrec[CONSUMER_RECORD], 4,
                false));
    return choose_ringer(queue, obstacle, self, &sends);
}

static ww_status make_landing(ww_mlx5 *self, size_t queues) {
    uint64_t size = queues * LANDING_WORDS * sizeof(uint64_t);
    void *words = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (words == MAP_FAILED) {
        return ww_fail_memory();
    }
    self->landing = words;
    self->landing_size = size;
    /* After a fork, the first write would move a page away from under the GPU or the NIC. */
    madvise(words, size, MADV_DONTFORK);
    self->landing_region = ww_ibv.ibv_reg_mr(ww_verbs_device_of(self->verbs)->domain, words, size,
                                             IBV_ACCESS_LOCAL_WRITE);
    return self->landing_region ? WW_OK : ww_mlx5_fail(self, errno, "register words for replies");
}

void ww_mlx5_free_landing(ww_mlx5 *self) {
    if (self->landing_region) {
        ww_ibv.ibv_dereg_mr(self->landing_region);
    }
    if (self->landing) {
        munmap(self->landing, self->landing_size);
    }
}

static void describe_ringer(ww_mlx5 *self, const char *obstacle) {
    char *text = self->wire.description;
    size_t used = strlen(text);
    const char *issuers = self->options.gpu ? "kernels" : "issuers";
    self->wire.ringer = *obstacle ? "a CPU thread" : issuers;
    snprintf(text + used, sizeof self->wire.description - used,
             *obstacle ? ", %s rings the doorbells (%s)" : ", %s ring the doorbells%s",
             self->wire.ringer, obstacle);
    snprintf(self->wire.unmapped, sizeof self->wire.unmapped, "%s",
             self->options.cpu_doorbell ? "" : obstacle);
}

static ww_status fill_state(kernel_state *state, ww_mlx5 *self, size_t queues) {
    char obstacle[WW_REASON_SIZE] = "";
    unsigned per_peer = self->options.queue_pairs;
    uint64_t *landing = NULL;
    if (self->options.cpu_doorbell) {
        snprintf(obstacle, sizeof obstacle, "WARPWAY_CPU_DOORBELL is 1");
    }
    WW_TRY(make_landing(self, queues));
    WW_TRY(show((void **)&landing, self, self->landing, self->landing_size, false));
    state->head = (wwi_mlx5){.queues = ((kernel_state *)self->kernel_state)->queues,
                             .per_peer = per_peer,
                             .heap_key = ww_verbs_device_of(self->verbs)->heap->lkey,
                             .landing_key = self->landing_region->lkey};
    for (size_t i = 0; i < queues; i++) {
        const ww_verbs_peer *peer = ww_verbs_peer_of(self->verbs, (int)(i / per_peer));
        if (peer->connected) {
            state->queues[i].landing = landing + (i * LANDING_WORDS);
            state->queues[i].landing_address = (uintptr_t)(self->landing + (i * LANDING_WORDS));
            WW_TRY(fill_queue(&state->queues[i], obstacle, self, peer, i % per_peer));
        }
    }
    describe_ringer(self, obstacle);
    return WW_OK;
}

static ww_status fill_on_gpu(kernel_state *draft, uint64_t size, ww_mlx5 *self, size_t queues) {
    ww_gpu *gpu = self->options.gpu;
    WW_TRY(ww_gpu_alloc(&self->kernel_state, size));
    WW_TRY(fill_state(draft, self, queues));
    WW_TRY(ww_gpu_copy(gpu, WW_GPU_COPIES, self->kernel_state, draft, size));
    return ww_gpu_queue_wait(gpu, WW_GPU_COPIES);
}

ww_status ww_mlx5_attach(void **state, ww_wire *wire) {
    ww_mlx5 *self = (ww_mlx5 *)wire;
    size_t queues = (size_t)self->options.count * self->options.queue_pairs;
    uint64_t size = sizeof(kernel_state) + (queues * sizeof(wwi_mlx5_queue));
    kernel_state *draft = aligned_alloc(sizeof(wwi_mlx5), size);
    if (!draft) {
        return ww_fail_memory();
    }
    memset(draft, 0, size);
    ww_status status = WW_OK;
    if (self->options.gpu) {
        status = fill_on_gpu(draft, size, self, queues);
        free(draft);
    } else {
        self->kernel_state = draft;
        status = fill_state(draft, self, queues);
    }
    *state = self->kernel_state;
    return status;
}

void ww_mlx5_detach(ww_mlx5 *self) {
    ww_gpu *gpu = self->options.gpu;
    for (size_t i = 0; i < self->mapped.count; i++) {
        ww_gpu_unpin(gpu, self->mapped.items[i].host);
    }
    if (!gpu) {
        free(self->kernel_state);
    } else if (self->kernel_state) {
        ww_gpu_free(gpu, self->kernel_state);
    }
    free(self->mapped.items);
    free(self->bells.items);
}
