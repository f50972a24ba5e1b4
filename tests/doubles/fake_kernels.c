#include "fake_kernels.h"

#include "base/clock.h"
#include "codec/codec.h"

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

static uint64_t reach(uint64_t address, uint64_t size) {
    INSIST(fake_cuda_knows(address, size));
    return (uintptr_t)fake_cuda_reach(address);
}

static void run_tasks(const fake_launch *launch, bool packing) {
    for (unsigned i = 0; i < launch->blocks; i++) {
        ww_pack_task *given = &launch->job.pack.tasks[i];
        INSIST(fake_cuda_knows((uintptr_t)given, sizeof *given));
        INSIST(given->stored % WW_PACK_GROUP == 0 &&
               given->plain % (packing ? given->width : WW_PACK_GROUP) == 0);
        ww_pack_task task = *given;
        task.plain = reach(task.plain, task.plain_size);
        task.stored = reach(task.stored, packing ? ww_round_up(task.plain_size, WW_PACK_GROUP)
                                                 : task.stored_size);
        (packing ? ww_pack_on_host : ww_unpack_on_host)(&task);
        task.plain = given->plain;
        task.stored = given->stored;
        *given = task;
    }
}

static void pack(const void *launch) {
    run_tasks(launch, true);
}

static void unpack(const void *launch) {
    run_tasks(launch, false);
}

static uint64_t reach_rows(uint64_t address, uint64_t pitch, uint64_t rows, uint64_t columns,
                           unsigned width) {
    INSIST(address % width == 0);
    return reach(address, ((rows - 1) * pitch) + (columns * width));
}

static void recast(const void *arguments) {
    const fake_launch *launch = arguments;
    const ww_recast_job *job = &launch->job.recast;
    INSIST(launch->blocks == job->ends[job->count - 1]);
    for (uint32_t i = 0; i < job->count; i++) {
        ww_recast one = job->recasts[i];
        one.source = reach_rows(one.source, one.source_pitch, one.rows, one.columns,
                                WW_ELEMENT_BYTES(one.from));
        one.destination = reach_rows(one.destination, one.destination_pitch, one.rows, one.columns,
                                     WW_ELEMENT_BYTES(one.to));
        if (one.to == WW_ELEMENT_FP8_BLOCKS) {
            one.scales = reach_rows(one.scales, one.scales_pitch, ww_divide_up(one.rows, 128),
                                    ww_divide_up(one.columns, 128), sizeof(float));
        }
        ww_recast_on_host(&one);
    }
}

const fake_kernel *fake_kernel_find(const char *name) {
    static const fake_kernel kernels[] = {
        {"ww_scatter", scatter, sizeof(ww_scatter_job), false},
        {"ww_courier", courier, sizeof(ww_courier_job), true},
        {"ww_crc32c", crc32c, sizeof(ww_crc_job), false},
        {"ww_pack", pack, sizeof(ww_pack_job), false},
        {"ww_unpack", unpack, sizeof(ww_pack_job), false},
        {"ww_cast", recast, sizeof(ww_recast_job), false},
        {"ww_quantise_halves", recast, sizeof(ww_recast_job), false},
        {"ww_quantise_floats", recast, sizeof(ww_recast_job), false},
        {0}};
    const fake_kernel *found = kernels;
    while (found->name && strcmp(found->name, name) != 0) {
        found++;
    }
    INSIST(found->name);
    return found;
}
