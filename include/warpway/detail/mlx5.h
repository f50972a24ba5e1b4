/* RDMA that the issuer posts to an mlx5 adapter by itself. Any number of threads may call at once,
 * each with good arguments and with its group's writes fenced.
 *
 * A thread takes a number, waits for its place in the ring, writes its request and marks it. Then
 * one of the threads that wait rings for all that are marked; likewise one reads completions for
 * all. Nobody waits while holding a lock, and nobody serves others once its own wait is over.
 *
 * As in queue.h, the PE is a stored one and a job stays in memory, to spare the kernel's registers.
 */
#ifndef WARPWAY_DETAIL_MLX5_H
#define WARPWAY_DETAIL_MLX5_H

#include <warpway/detail/fault.h>
#include <warpway/detail/mlx5_machine.h>
#include <warpway/detail/mlx5_state.h>

#define WWI_MLX5_POLLS_PER_LOOK 16 /* few, since each may cross PCIe */

typedef enum wwi_mlx5_fetch_kind {
    WWI_MLX5_READ = WWI_MLX5_OP_READ,
    WWI_MLX5_ADD = WWI_MLX5_OP_ADD,
    WWI_MLX5_COMPARE_SWAP = WWI_MLX5_OP_COMPARE_SWAP
} wwi_mlx5_fetch_kind;

WWI_FN bool wwi_mlx5_try_lock(uint64_t *lock) {
    return !wwi_load(lock, 8) && !wwi_update(lock, 8, WW_ATOMIC_SET, 1, 0, true);
}

WWI_FN void wwi_mlx5_unlock(uint64_t *lock) {
    wwi_order(false);
    wwi_store(lock, 8, 0);
}

/* The first request from `index` on that is not written. It is at most a window ahead, since a
 * place is not marked again before its request has been rung. */
WWI_FN uint64_t wwi_mlx5_first_unwritten(const wwi_mlx5_queue *queue, uint64_t index) {
    WWI_ROLLED
    for (;;) {
        uint64_t marks = wwi_acquire(&queue->written[(index & (queue->window - 1)) / 64], 8);
        uint64_t gaps = (index & queue->window ? marks : ~marks) >> (index % 64);
        if (gaps) {
            return index + wwi_mlx5_lowest_bit(gaps);
        }
        index = (index | 63) + 1;
    }
}

/* The adapter may read a request once the record counts it, and reads the record when rung. */
WWI_OUTLINED void wwi_mlx5_submit(wwi_mlx5_queue *queue) {
    if (!wwi_mlx5_try_lock(&queue->ringing)) {
        return;
    }
    uint64_t rung = wwi_load(&queue->rung, 8);
    uint64_t written = wwi_mlx5_first_unwritten(queue, rung);
    if (written != rung) {
        wwi_mlx5_order();
        wwi_store(queue->send_record, 4, wwi_mlx5_send_record(written));
        if (queue->doorbell) {
            wwi_mlx5_ring(queue->doorbell, wwi_mlx5_doorbell(queue->number, written));
        }
        wwi_store(&queue->rung, 8, written);
    }
    wwi_mlx5_unlock(&queue->ringing);
}

/* Requests complete in order and none succeeds after one has failed, so a good completion vouches
 * for all before it. The stride doubles, and only a stride of one can tell which failed first. */
WWI_OUTLINED void wwi_mlx5_reap(wwi_mlx5_queue *queue) {
    if (!wwi_mlx5_try_lock(&queue->polling)) {
        return;
    }
    uint64_t completed = wwi_load(&queue->completed, 8);
    uint32_t under_way = (uint32_t)(wwi_load(&queue->rung, 8) - completed);
    uint32_t done = 0;
    WWI_ROLLED
    while (done < under_way) {
        uint32_t ahead = 2 * done < under_way ? 2 * done : under_way - 1;
        uint64_t index = completed + ahead;
        const uint64_t *words = queue->completions[index & (queue->completion_entries - 1)].words;
        uint64_t last = wwi_acquire(&words[7], 8);
        wwi_mlx5_news news = wwi_mlx5_decode(last, index, queue->completion_entries);
        if (news == WWI_MLX5_FAILED && !done) {
            wwi_mlx5_order();
            wwi_store(&queue->syndrome, 8, wwi_mlx5_syndrome(wwi_load(&words[6], 8), last));
        }
        if (news != WWI_MLX5_DONE) {
            break;
        }
        done = ahead + 1;
    }
    if (done) {
        /* The record goes first, or the places' next requests could overrun the completions. */
        wwi_store(queue->completion_record, 4, wwi_mlx5_completion_record(completed + done));
        wwi_mlx5_order();
        wwi_store(&queue->completed, 8, completed + done);
    }
    wwi_mlx5_unlock(&queue->polling);
}

/* The fault that an error completion stands for. */
WWI_FN uint64_t wwi_mlx5_blame(const ww_pe *pe, uint64_t syndrome, wwi_op op, int peer) {
    wwi_health *health = wwi_state_of(pe)->health;
    wwi_fault fault = WWI_LEFT;
    if (!wwi_acquire(&health->left[peer], 1)) {
        wwi_record(&health->syndrome, syndrome);
        fault = (syndrome & 0xFF) == WWI_MLX5_RETRIES_EXCEEDED ? WWI_DIED : WWI_NETWORK_ERROR;
    }
    return wwi_fault_word(fault, op, pe->number, peer);
}

typedef struct wwi_mlx5_job {
    const ww_pe *pe;
    wwi_op op;
    uint32_t size;
    int peer;
    uint8_t opcode;
    bool wait;
    uint64_t offset;
    uint64_t operand; /* of a put or get: the local offset */
    uint64_t expected;
    /* The rest starts zeroed. */
    wwi_mlx5_queue *queue;
    uint64_t index;
    uint64_t old;
    const uint64_t *counter; /* that is awaited */
    uint64_t target;
    uint64_t progress; /* what the queue had completed at the last look */
    uint64_t doom;
    wwi_patience patience;
} wwi_mlx5_job;

WWI_FN wwi_mlx5_job wwi_mlx5_job_for(const ww_pe *pe, wwi_op op, int peer, uint8_t opcode,
                                     uint64_t offset, uint32_t size, uint64_t operand, bool wait) {
    wwi_mlx5_job job = {pe,   op, size, peer, opcode, wait, offset, operand, 0,
                        NULL, 0,  0,    NULL, 0,      0,    0,      WWI_ZERO};
    return job;
}

/* A fault ends a wait only after one more round of polls. The deadline starts over whenever the
 * queue moves. */
WWI_OUTLINED ww_status wwi_mlx5_look(wwi_mlx5_job *job) {
    uint64_t doom = job->doom;
    if (doom) {
        bool left = doom == wwi_fault_word(WWI_LEFT, job->op, job->pe->number, job->peer);
        return left && wwi_failure(job->pe) == WW_OK ? WW_PENDING : wwi_fail_with(job->pe, doom);
    }
    uint64_t completed = wwi_load(&job->queue->completed, 8);
    if (completed != job->progress) {
        job->progress = completed;
        wwi_renew(&job->patience);
    }
    job->doom = wwi_idle(job->pe, &job->patience, job->op, job->peer);
    uint64_t syndrome = wwi_acquire(&job->queue->syndrome, 8);
    if (syndrome && wwi_acquire(job->counter, 8) < job->target) {
        job->doom = wwi_mlx5_blame(job->pe, syndrome, job->op, job->peer);
    }
    return WW_OK;
}

/* Drives the job's queue until one of its counters reaches `target`. WW_PENDING means that the peer
 * has left, which the caller judges. */
WWI_FN ww_status wwi_mlx5_await(wwi_mlx5_job *job, const uint64_t *counter, uint64_t target) {
    wwi_patience fresh = WWI_ZERO;
    job->counter = counter;
    job->target = target;
    job->doom = 0;
    job->patience = fresh;
    WWI_ROLLED
    for (unsigned polls = 1;; polls++) {
        uint64_t reached = wwi_peek(job->counter, 8);
        if (reached >= job->target) {
            break;
        }
        /* Those that spin would slow the one that holds a lock, above all in its own warp. */
        wwi_nap(polls < 3 ? 0 : 16 * (uint32_t)wwi_least(polls + job->target - reached, 4096));
        if (polls % WWI_MLX5_POLLS_PER_LOOK == 0) {
            WWI_TRY(wwi_mlx5_look(job));
        } else if (job->counter == &job->queue->rung) {
            wwi_mlx5_submit(job->queue);
        } else {
            wwi_mlx5_reap(job->queue);
        }
    }
    wwi_acquire_peeked();
    return WW_OK;
}

/* Whether the answer comes to a landing word, where somebody will read it. */
WWI_PURE bool wwi_mlx5_lands(const wwi_mlx5_job *job) {
    return job->wait && job->op != WWI_PUT && job->op != WWI_GET;
}

WWI_FN uint32_t wwi_mlx5_place(const wwi_mlx5_job *job) {
    return (uint32_t)job->index & (job->queue->window - 1);
}

WWI_FN wwi_mlx5_request wwi_mlx5_request_for(const wwi_mlx5_job *job) {
    const wwi_mlx5 *mlx5 = wwi_state_of(job->pe)->mlx5;
    const wwi_mlx5_queue *queue = job->queue;
    wwi_mlx5_request request = {
        job->opcode, job->size,    queue->remote_key, 0, queue->remote_heap + job->offset,
        0,           job->operand, job->expected};
    if (job->op == WWI_PUT || job->op == WWI_GET) {
        request.local = (uintptr_t)job->pe->base + job->operand;
        request.local_key = mlx5->heap_key;
    } else if (job->op != WWI_PUT_VALUE) {
        request.local = queue->landing_address +
                        (UINT64_C(8) * (job->wait ? wwi_mlx5_place(job) : queue->window));
        request.local_key = mlx5->landing_key;
    }
    return request;
}

WWI_OUTLINED void wwi_mlx5_write(const wwi_mlx5_job *job) {
    wwi_mlx5_entry entry =
        wwi_mlx5_encode(job->queue->number, job->index, wwi_mlx5_request_for(job));
    uint64_t *words = job->queue->requests[job->index & (job->queue->request_entries - 1)].words;
    WWI_UNROLL
    for (int i = 0; i < 8; i += 2) {
        wwi_store_pair(&words[i], entry.words[i], entry.words[i + 1]);
    }
    wwi_mlx5_order();
    wwi_update(&job->queue->written[wwi_mlx5_place(job) / 64], 8, WW_ATOMIC_XOR,
               UINT64_C(1) << (job->index % 64), 0, false);
}

WWI_FN ww_status wwi_mlx5_post(wwi_mlx5_job *job) {
    const wwi_mlx5 *mlx5 = wwi_state_of(job->pe)->mlx5;
    job->queue = &mlx5->queues[((unsigned)job->peer * mlx5->per_peer) +
                               (wwi_mlx5_issuer() % mlx5->per_peer)];
    job->index = wwi_update(&job->queue->reserved, 8, WW_ATOMIC_ADD, 1, 0, true);
    if (job->op == WWI_GET && !job->wait) {
        wwi_mlx5_raise(&job->queue->gets_end, job->index + 1);
    }
    if (job->index >= job->queue->window) {
        WWI_TRY(wwi_mlx5_await(job, &job->queue->completed, job->index + 1 - job->queue->window));
    }
    if (wwi_mlx5_lands(job)) {
        WWI_TRY(wwi_mlx5_await(job, &job->queue->vacant[wwi_mlx5_place(job)], 1));
        wwi_store(&job->queue->vacant[wwi_mlx5_place(job)], 8, 0);
    }
    wwi_mlx5_write(job);
    WWI_TRY(wwi_mlx5_await(job, &job->queue->rung, job->index + 1));
    if (job->wait) {
        WWI_TRY(wwi_mlx5_await(job, &job->queue->completed, job->index + 1));
    }
    if (wwi_mlx5_lands(job)) {
        /* An atomic's reply is in the host's byte order: Linux offers mlx5's atomics only while the
         * adapter's atomic_req_8B_endianness_mode says so (get_atomic_caps in mlx5_ib). */
        job->old = wwi_mlx5_low_bytes(wwi_acquire(&job->queue->landing[wwi_mlx5_place(job)], 8),
                                      job->size);
        wwi_order(false);
        wwi_store(&job->queue->vacant[wwi_mlx5_place(job)], 8, 1);
    }
    return WW_OK;
}

/* What is sent to a PE that has left counts as done, but nothing can be fetched from it. */
WWI_FN ww_status wwi_mlx5_judge(const wwi_mlx5_job *job, ww_status status, bool fetches) {
    if (status != WW_PENDING) {
        return status;
    }
    return fetches ? wwi_fail(job->pe, WWI_LEFT, job->op, job->peer) : WW_OK;
}

WWI_OUTLINED ww_status wwi_mlx5_issue(wwi_mlx5_job *job) {
    ww_status status = wwi_mlx5_post(job);
    return wwi_mlx5_judge(job, status, job->op == WWI_GET || wwi_mlx5_lands(job));
}

/* A put or get of up to 1 GiB between the heaps. With `wait` it is complete on return. */
WWI_FN ww_status wwi_mlx5_move(const ww_pe *pe, wwi_op op, int peer, uint64_t remote_offset,
                               uint64_t local_offset, uint64_t size, bool wait) {
    wwi_mlx5_job job =
        wwi_mlx5_job_for(pe, op, peer, op == WWI_PUT ? WWI_MLX5_OP_WRITE : WWI_MLX5_OP_READ,
                         remote_offset, (uint32_t)size, local_offset, wait);
    return size ? wwi_mlx5_issue(&job) : WW_OK;
}

WWI_FN ww_status wwi_mlx5_store(const ww_pe *pe, int peer, uint64_t offset, uint64_t value,
                                unsigned size) {
    wwi_mlx5_job job =
        wwi_mlx5_job_for(pe, WWI_PUT_VALUE, peer, WWI_MLX5_OP_WRITE, offset, size, value, false);
    return wwi_mlx5_issue(&job);
}

/* Reads 1 to 8 bytes, or updates 8. With no `old` it does not wait. */
WWI_FN ww_status wwi_mlx5_fetch(uint64_t *old, const ww_pe *pe, int peer, uint64_t offset,
                                unsigned size, wwi_mlx5_fetch_kind kind, uint64_t operand,
                                uint64_t expected) {
    wwi_mlx5_job job = wwi_mlx5_job_for(pe, kind == WWI_MLX5_READ ? WWI_GET_VALUE : WWI_ATOMIC,
                                        peer, (uint8_t)kind, offset, size, operand, old != NULL);
    job.expected = expected;
    ww_status status = wwi_mlx5_issue(&job);
    if (old) {
        *old = job.old;
    }
    return status;
}

/* Completes all that this PE has posted: a call that has returned has been rung for. */
WWI_OUTLINED ww_status wwi_mlx5_quiet(const ww_pe *pe) {
    wwi_mlx5_job job = wwi_mlx5_job_for(pe, WWI_QUIET, 0, 0, 0, 0, 0, true);
    WWI_ROLLED
    for (unsigned i = 0; i < (unsigned)job.pe->count * wwi_state_of(job.pe)->mlx5->per_peer; i++) {
        const wwi_mlx5 *mlx5 = wwi_state_of(job.pe)->mlx5;
        job.queue = &mlx5->queues[i];
        uint64_t rung = wwi_load(&job.queue->rung, 8);
        if (wwi_peek(&job.queue->completed, 8) < rung) {
            job.peer = (int)(i / mlx5->per_peer);
            ww_status status = wwi_mlx5_await(&job, &job.queue->completed, rung);
            bool fetches = wwi_load(&job.queue->completed, 8) < wwi_load(&job.queue->gets_end, 8);
            WWI_TRY(wwi_mlx5_judge(&job, status, fetches));
        }
    }
    wwi_acquire_peeked();
    return WW_OK;
}

#endif
