/* Stands in a caller's stream for one get or put, and makes the copies that the host posts to it.
 *
 * The host thus serves the stream without a CUDA call, which could wait for this very stream.
 * Blocks never wait for each other, so it also works when the GPU has room for only some of them.
 */
#pragma once

#include "kernels/scatter.cuh"

static __device__ uint64_t nanoseconds() {
    uint64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Returns the signal after `last`, or the one that says why there is none. */
static __device__ uint64_t await_signal(volatile ww_mailbox *mailbox, const ww_courier_job &job,
                                        uint64_t last) {
    uint64_t heartbeat = mailbox->heartbeat;
    uint64_t since = nanoseconds();
    uint64_t posted = 0;
    while ((posted = mailbox->posted) <= last) {
        if ((int64_t)(nanoseconds() - since) > (int64_t)job.patience_ns) {
            uint64_t latest = mailbox->heartbeat;
            if (latest == heartbeat) {
                return job.first_signal + WW_COURIER_GAVE_UP;
            }
            heartbeat = latest;
            since = nanoseconds();
        }
    }
    /* The host may have ended later operations as well. */
    return min(posted, job.first_signal + WW_COURIER_END);
}

extern "C" __global__ void __launch_bounds__(WW_COURIER_THREADS) ww_courier(ww_courier_job job) {
    __shared__ uint64_t signal;
    __shared__ ww_scatter_job copies;
    volatile ww_mailbox *mailbox = job.mailboxes + blockIdx.x;
    for (uint64_t last = job.first_signal;; last++) {
        if (threadIdx.x == 0) {
            mailbox->finished = last;
            signal = await_signal(mailbox, job, last);
            /* Pairs with the host's release of `posted`: the job and its bytes came before. */
            __threadfence_system();
            copies = {mailbox->job.buffer, mailbox->job.entries, mailbox->job.count,
                      mailbox->job.gather};
        }
        __syncthreads();
        if (signal >= job.first_signal + WW_COURIER_GAVE_UP) {
            break;
        }
        for (uint32_t i = 0; i < copies.count; i++) {
            copy_entry(copies, i);
            __syncthreads();
        }
        /* Every thread's copies are complete before the host hears of them. */
        __threadfence_system();
        __syncthreads();
    }
    if (threadIdx.x == 0) {
        mailbox->finished = signal;
    }
}
