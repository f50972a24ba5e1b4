#include "fake_kernels.h"

#include "base/clock.h"

#include <isa-l/crc.h>
#include <string.h>

static void copy_entries(ww_scatter_job job) {
    for (uint32_t i = 0; i < job.count; i++) {
        INSIST(fake_cuda_knows((uintptr_t)&job.entries[i], sizeof(ww_scatter_entry)));
        ww_scatter_entry entry = job.entries[i];
        uintptr_t place = (uintptr_t)job.buffer + entry.offset;
        INSIST(fake_cuda_knows(entry.memory, entry.size) && fake_cuda_knows(place, entry.size));
        fake_cuda_move(job.gather ? place : entry.memory, job.gather ? entry.memory : place,
                       entry.size);
    }
}

static void scatter(const void *arguments) {
    const fake_launch *launch = arguments;
    INSIST(launch->blocks == launch->job.scatter.count);
    copy_entries(launch->job.scatter);
}

static void run_block(ww_mailbox *mailbox, ww_courier_job job) {
    INSIST(fake_cuda_knows((uintptr_t)mailbox, sizeof *mailbox));
    uint64_t signal = job.first_signal;
    uint64_t heartbeat = 0;
    for (ww_wait wait = {0}; signal < job.first_signal + WW_COURIER_GAVE_UP;) {
        __atomic_store_n(&mailbox->finished, signal, __ATOMIC_RELEASE);
        uint64_t posted = __atomic_load_n(&mailbox->posted, __ATOMIC_ACQUIRE);
        uint64_t latest = __atomic_load_n(&mailbox->heartbeat, __ATOMIC_RELAXED);
        if (posted >= job.first_signal + WW_COURIER_END) {
            signal = job.first_signal + WW_COURIER_END;
        } else if (posted > signal) {
            INSIST(posted == ++signal);
            copy_entries(mailbox->job);
            wait = (ww_wait){0};
        } else if (latest != heartbeat) {
            heartbeat = latest;
            wait = (ww_wait){0};
        } else if (ww_waited(&wait) * 1e9 > (double)job.patience_ns) {
            signal = job.first_signal + WW_COURIER_GAVE_UP;
        } else {
            ww_pause(wait.seconds);
        }
    }
    __atomic_store_n(&mailbox->finished, signal, __ATOMIC_RELEASE);
}

/* As on a GPU that has room for only one block, and starts with the last. */
static void courier(const void *arguments) {
    const fake_launch *launch = arguments;
    for (unsigned block = launch->blocks; block-- > 0;) {
        run_block(&launch->job.courier.mailboxes[block], launch->job.courier);
    }
}

static void crc32c(const void *arguments) {
    const fake_launch *launch = arguments;
    ww_crc_job job = launch->job.crc;
    INSIST(launch->blocks * WW_CRC_TILES_PER_BLOCK >= job.count);
    for (ww_crc_tile *tile = job.tiles; tile < job.tiles + job.count; tile++) {
        INSIST(fake_cuda_knows((uintptr_t)tile, sizeof *tile) &&
               fake_cuda_knows(tile->start, tile->size));
        tile->state = crc32_iscsi((unsigned char *)fake_cuda_reach(tile->start), (int)tile->size,
                                  tile->state);
    }
}

const fake_kernel *fake_kernel_find(const char *name) {
    static const fake_kernel kernels[] = {{"ww_scatter", scatter, sizeof(ww_scatter_job), false},
                                          {"ww_courier", courier, sizeof(ww_courier_job), true},
                                          {"ww_crc32c", crc32c, sizeof(ww_crc_job), false},
                                          {0}};
    const fake_kernel *found = kernels;
    while (found->name && strcmp(found->name, name) != 0) {
        found++;
    }
    INSIST(found->name);
    return found;
}
