/* RDMA that the issuer posts to an mlx5 adapter by itself. Any number of threads may call at once,
 * each with good arguments and with its group's writes fenced.
 *
 * A thread takes a number, waits for its place in the ring, writes its request and marks it. Then
 * one of the threads that wait rings for all that are marked; likewise one reads completions for
 * all. Nobody waits while holding a lock, and nobody serves others once its own wait is over. */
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
WWI_FN void wwi_mlx5_submit(wwi_mlx5_queue *queue) {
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
WWI_FN void wwi_mlx5_reap(wwi_mlx5_queue *queue) {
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

/* Drives the queue until one of its counters reaches `target`. WW_PENDING means that the peer has
 * left, which the caller judges. */
WWI_OUTLINED ww_status wwi_mlx5_await(ww_pe pe, wwi_mlx5_queue *queue, const uint64_t *counter,
                                      uint64_t target, wwi_op op, int peer) {
    wwi_patience patience = WWI_ZERO;
    uint64_t doom = 0;
    uint64_t syndrome = 0;
    WWI_ROLLED
    for (unsigned polls = 1; wwi_peek(counter, 8) < target; polls++) {
        if (polls % WWI_MLX5_POLLS_PER_LOOK != 0) {
            counter == &queue->rung ? wwi_mlx5_submit(queue) : wwi_mlx5_reap(queue);
        } else if (!doom && !syndrome) {
            doom = wwi_idle(&pe, &patience, op, peer);
            syndrome = wwi_acquire(&queue->syndrome, 8);
        } else {
            doom = syndrome ? wwi_mlx5_blame(&pe, syndrome, op, peer) : doom;
            bool left = doom == wwi_fault_word(WWI_LEFT, op, pe.number, peer);
            return left && wwi_failure(&pe) == WW_OK ? WW_PENDING : wwi_fail_with(&pe, doom);
        }
    }
    wwi_acquire_peeked();
    return WW_OK;
}

WWI_FN void wwi_mlx5_write(wwi_mlx5_queue *queue, uint64_t index, wwi_mlx5_request request) {
    wwi_mlx5_entry entry = wwi_mlx5_encode(queue->number, index, request);
    uint64_t *words = queue->requests[index & (queue->request_entries - 1)].words;
    WWI_UNROLL
    for (int i = 0; i < 8; i += 2) {
        wwi_store_pair(&words[i], entry.words[i], entry.words[i + 1]);
    }
    wwi_mlx5_order();
    wwi_update(&queue->written[(index & (queue->window - 1)) / 64], 8, WW_ATOMIC_XOR,
               UINT64_C(1) << (index % 64), 0, false);
}

typedef struct wwi_mlx5_job {
    wwi_op op;
    uint32_t size;
    uint16_t peer;
    uint8_t opcode;
    bool wait;
    uint64_t offset;
    uint64_t operand; /* of a put or get: the local offset */
    uint64_t expected;
} wwi_mlx5_job;

typedef struct wwi_mlx5_reply {
    ww_status status;
    uint64_t old;
} wwi_mlx5_reply;

/* Whether the answer comes to a landing word, where somebody will read it. */
WWI_PURE bool wwi_mlx5_lands(wwi_mlx5_job job) {
    return job.wait && job.op != WWI_PUT && job.op != WWI_GET;
}

WWI_FN wwi_mlx5_request wwi_mlx5_request_for(const ww_pe *pe, const wwi_mlx5_queue *queue,
                                             wwi_mlx5_job job, uint32_t place) {
    const wwi_mlx5 *mlx5 = wwi_state_of(pe)->mlx5;
    wwi_mlx5_request request = {
        job.opcode, job.size,    queue->remote_key, 0, queue->remote_heap + job.offset,
        0,          job.operand, job.expected};
    if (job.op == WWI_PUT || job.op == WWI_GET) {
        request.local = (uintptr_t)pe->base + job.operand;
        request.local_key = mlx5->heap_key;
    } else if (job.op != WWI_PUT_VALUE) {
        request.local = queue->landing_address + (UINT64_C(8) * (job.wait ? place : queue->window));
        request.local_key = mlx5->landing_key;
    }
    return request;
}

WWI_FN ww_status wwi_mlx5_post(uint64_t *old, const ww_pe *pe, wwi_mlx5_job job) {
    const wwi_mlx5 *mlx5 = wwi_state_of(pe)->mlx5;
    wwi_mlx5_queue *queue =
        &mlx5->queues[(job.peer * mlx5->per_peer) + (wwi_mlx5_issuer() % mlx5->per_peer)];
    uint64_t index = wwi_update(&queue->reserved, 8, WW_ATOMIC_ADD, 1, 0, true);
    uint32_t place = (uint32_t)index & (queue->window - 1);
    if (job.op == WWI_GET && !job.wait) {
        wwi_mlx5_raise(&queue->gets_end, index + 1);
    }
    if (index >= queue->window) {
        WWI_TRY(wwi_mlx5_await(*pe, queue, &queue->completed, index + 1 - queue->window, job.op,
                               job.peer));
    }
    if (wwi_mlx5_lands(job)) {
        WWI_TRY(wwi_mlx5_await(*pe, queue, &queue->vacant[place], 1, job.op, job.peer));
        wwi_store(&queue->vacant[place], 8, 0);
    }
    wwi_mlx5_write(queue, index, wwi_mlx5_request_for(pe, queue, job, place));
    WWI_TRY(wwi_mlx5_await(*pe, queue, &queue->rung, index + 1, job.op, job.peer));
    if (job.wait) {
        WWI_TRY(wwi_mlx5_await(*pe, queue, &queue->completed, index + 1, job.op, job.peer));
    }
    if (wwi_mlx5_lands(job)) {
        /* An atomic's reply is in the host's byte order: Linux offers mlx5's atomics only once it
         * has put the adapter in that mode. */
        *old = wwi_mlx5_low_bytes(wwi_acquire(&queue->landing[place], 8), job.size);
        wwi_order(false);
        wwi_store(&queue->vacant[place], 8, 1);
    }
    return WW_OK;
}

/* What is sent to a PE that has left counts as done, but nothing can be fetched from it. */
WWI_FN ww_status wwi_mlx5_judge(const ww_pe *pe, ww_status status, bool fetches, wwi_op op,
                                int peer) {
    if (status != WW_PENDING) {
        return status;
    }
    return fetches ? wwi_fail(pe, WWI_LEFT, op, peer) : WW_OK;
}

WWI_OUTLINED wwi_mlx5_reply wwi_mlx5_issue(ww_pe pe, wwi_mlx5_job job) {
    wwi_mlx5_reply reply = {WW_OK, 0};
    reply.status = wwi_mlx5_judge(&pe, wwi_mlx5_post(&reply.old, &pe, job),
                                  job.op == WWI_GET || wwi_mlx5_lands(job), job.op, job.peer);
    return reply;
}

/* A put or get of up to 1 GiB between the heaps. With `wait` it is complete on return. */
WWI_FN ww_status wwi_mlx5_move(const ww_pe *pe, wwi_op op, int peer, uint64_t remote_offset,
                               uint64_t local_offset, uint64_t size, bool wait) {
    uint8_t opcode = op == WWI_PUT ? WWI_MLX5_OP_WRITE : WWI_MLX5_OP_READ;
    wwi_mlx5_job job = {op,   (uint32_t)size, (uint16_t)peer, opcode,
                        wait, remote_offset,  local_offset,   0};
    return size ? wwi_mlx5_issue(*pe, job).status : WW_OK;
}

WWI_FN ww_status wwi_mlx5_store(const ww_pe *pe, int peer, uint64_t offset, uint64_t value,
                                unsigned size) {
    wwi_mlx5_job job = {WWI_PUT_VALUE, size,   (uint16_t)peer, WWI_MLX5_OP_WRITE,
                        false,         offset, value,          0};
    return wwi_mlx5_issue(*pe, job).status;
}

/* Reads 1 to 8 bytes, or updates 8. With no `old` it does not wait. */
WWI_FN ww_status wwi_mlx5_fetch(uint64_t *old, const ww_pe *pe, int peer, uint64_t offset,
                                unsigned size, wwi_mlx5_fetch_kind kind, uint64_t operand,
                                uint64_t expected) {
    wwi_op op = kind == WWI_MLX5_READ ? WWI_GET_VALUE : WWI_ATOMIC;
    wwi_mlx5_job job = {op,          size,   (uint16_t)peer, (uint8_t)kind,
                        old != NULL, offset, operand,        expected};
    wwi_mlx5_reply reply = wwi_mlx5_issue(*pe, job);
    if (old) {
        *old = reply.old;
    }
    return reply.status;
}

/* Completes all that this PE has posted: a call that has returned has been rung for. */
WWI_FN ww_status wwi_mlx5_quiet(const ww_pe *pe) {
    const wwi_mlx5 *mlx5 = wwi_state_of(pe)->mlx5;
    WWI_ROLLED
    for (unsigned i = 0; i < (unsigned)pe->count * mlx5->per_peer; i++) {
        wwi_mlx5_queue *queue = &mlx5->queues[i];
        uint64_t rung = wwi_load(&queue->rung, 8);
        if (wwi_peek(&queue->completed, 8) < rung) {
            int peer = (int)(i / mlx5->per_peer);
            ww_status status = wwi_mlx5_await(*pe, queue, &queue->completed, rung, WWI_QUIET, peer);
            bool fetches = wwi_load(&queue->completed, 8) < wwi_load(&queue->gets_end, 8);
            WWI_TRY(wwi_mlx5_judge(pe, status, fetches, WWI_QUIET, peer));
        }
    }
    wwi_acquire_peeked();
    return WW_OK;
}

#endif
