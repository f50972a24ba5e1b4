#include "core/courier.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "platform/topology.h"

#include <sys/mman.h>

#define MAILBOX_BYTES (WW_COURIER_BLOCKS * sizeof(ww_mailbox))

static uint64_t finished(const ww_courier *courier, unsigned block) {
    return __atomic_load_n(&courier->mailboxes[block].finished, __ATOMIC_ACQUIRE);
}

static void post(ww_courier *courier, unsigned block, uint64_t signal) {
    __atomic_store_n(&courier->mailboxes[block].posted, signal, __ATOMIC_RELEASE);
}

ww_status ww_courier_open(ww_courier *courier, ww_gpu *gpu, double timeout) {
    const char *fault = ww_gpu_about(gpu)->kernel_fault;
    if (*fault) {
        return ww_fail(WW_ERR_UNAVAILABLE, "gets and puts on a stream need a kernel, but %s",
                       fault);
    }
    ww_mailbox *mailboxes = ww_pages_alloc(MAILBOX_BYTES, -1);
    if (!mailboxes) {
        return ww_fail_memory();
    }
    madvise(mailboxes, MAILBOX_BYTES, MADV_DONTFORK);
    *courier = (ww_courier){.gpu = gpu, .timeout = timeout, .mailboxes = mailboxes};
    ww_status status = ww_gpu_pin(&courier->view, gpu, mailboxes, MAILBOX_BYTES, false);
    if (status != WW_OK) {
        munmap(mailboxes, MAILBOX_BYTES);
        *courier = (ww_courier){0};
    }
    return status;
}

void ww_courier_close(ww_courier *courier) {
    if (courier->mailboxes && !ww_gpu_stuck(courier->gpu)) {
        ww_gpu_unpin(courier->gpu, courier->mailboxes);
        munmap(courier->mailboxes, MAILBOX_BYTES);
    }
}

unsigned ww_courier_blocks(uint64_t bytes) {
    return (unsigned)ww_min((bytes / (256 * WW_KIB)) + 1, WW_COURIER_BLOCKS);
}

ww_status ww_courier_launch(ww_courier *courier, void *stream, uint64_t operation,
                            unsigned blocks) {
    /* The margin lets the host's deadlines, whose messages say more, strike first. */
    ww_courier_job job = {(ww_mailbox *)courier->view, operation * WW_COURIER_STEPS,
                          (uint64_t)((courier->timeout + 0.5) * 1e9)};
    return ww_gpu_launch(courier->gpu, WW_KERNEL_COURIER, stream, blocks, &job);
}

bool ww_courier_started(const ww_courier *courier, uint64_t operation) {
    bool started = false;
    for (unsigned block = 0; block < WW_COURIER_BLOCKS; block++) {
        started |= finished(courier, block) >= operation * WW_COURIER_STEPS;
    }
    return started;
}

bool ww_courier_left(const ww_courier *courier, uint64_t operation, unsigned blocks) {
    bool left = true;
    for (unsigned block = 0; block < blocks; block++) {
        left &= finished(courier, block) >= (operation * WW_COURIER_STEPS) + WW_COURIER_GAVE_UP;
    }
    return left;
}

void ww_courier_begin(ww_courier *courier, uint64_t operation) {
    courier->first_signal = operation * WW_COURIER_STEPS;
    for (unsigned block = 0; block < WW_COURIER_BLOCKS; block++) {
        courier->claimed[block] = courier->first_signal;
    }
}

ww_status ww_courier_check(const ww_courier *courier) {
    for (unsigned block = 0; block < WW_COURIER_BLOCKS; block++) {
        if (finished(courier, block) >= courier->first_signal + WW_COURIER_GAVE_UP) {
            return ww_fail(WW_ERR_TIMEOUT,
                           "the stream went on after waiting %g s (WARPWAY_TIMEOUT_MS) for the "
                           "host; is the storage hung, or was the process suspended?",
                           courier->timeout);
        }
    }
    return WW_OK;
}

void ww_courier_end(ww_courier *courier) {
    for (unsigned block = 0; block < WW_COURIER_BLOCKS; block++) {
        post(courier, block, courier->first_signal + WW_COURIER_END);
    }
}

void ww_courier_beat(ww_courier *courier) {
    for (unsigned block = 0; block < WW_COURIER_BLOCKS; block++) {
        __atomic_add_fetch(&courier->mailboxes[block].heartbeat, 1, __ATOMIC_RELAXED);
    }
}

/* A block that has started needs nothing from the host to finish a job, so only a fault stops it.
 */
static ww_status keep_waiting(ww_courier *courier, ww_wait *wait) {
    if (ww_gpu_stuck(courier->gpu)) {
        return ww_gpu_fail_stuck(courier->gpu);
    }
    if (ww_waited(wait) > courier->timeout) {
        return ww_gpu_give_up(courier->gpu, 0);
    }
    ww_pause(wait->seconds);
    return WW_OK;
}

ww_status ww_courier_post(ww_ticket *ticket, ww_courier *courier, ww_scatter_job job) {
    for (ww_wait wait = {0};;) {
        WW_TRY(ww_courier_check(courier));
        for (unsigned block = 0; block < WW_COURIER_BLOCKS; block++) {
            /* A block is idle when it has started, and finished all that was claimed. */
            uint64_t signal = finished(courier, block);
            if (signal == courier->claimed[block] &&
                atomic_compare_exchange_strong(&courier->claimed[block], &signal, signal + 1)) {
                courier->mailboxes[block].job = job;
                post(courier, block, signal + 1);
                *ticket = (ww_ticket){block, signal + 1};
                return WW_OK;
            }
        }
        WW_TRY(keep_waiting(courier, &wait));
    }
}

ww_status ww_courier_wait(ww_courier *courier, ww_ticket ticket) {
    for (ww_wait wait = {0}; finished(courier, ticket.block) < ticket.signal;) {
        WW_TRY(keep_waiting(courier, &wait));
    }
    return ww_courier_check(courier);
}
