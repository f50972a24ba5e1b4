/* Times the kernels of loads and saves on 1 GiB beside a copy, and checks all that they write
 * against the host. Set-up is not counted. Usage: kernel-bench [--json] [--once] [MODEL] */
#include "base/clock.h"
#include "codec/codec.h"
#include "core/checksum.h"
#include "platform/cuda_driver.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/warpway.h>

#define BYTES (1024 * WW_MIB)
#define TASKS (BYTES / WW_PACK_CHUNK)
/* The weights repeat after this many rows. */
#define ROWS UINT64_C(2048)
#define COLUMNS UINT64_C(4096)
#define PERIOD (ROWS * COLUMNS)
#define SCALES (PERIOD / WW_SCALE_BLOCK / WW_SCALE_BLOCK)

static const char *const names[] = {"", "F32", "F16", "BF16", "FP8"};

static ww_context *context;
static unsigned rounds = 5;
static unsigned launches = 10; /* in a round */
static bool json;
static double copy_rate; /* read plus written */
static bool all_verified = true;
static char *weights[WW_COUNT(names)]; /* one period of each kind, on the host */
static char *source, *stored, *result;

static void check(ww_status status) {
    if (status != WW_OK) {
        fprintf(stderr, "kernel-bench: %s\n", ww_error_message());
        exit(1);
    }
}

static void *on_host(uint64_t size) {
    void *memory = NULL;
    check(ww_host_alloc(&memory, size));
    return memory;
}

static uint32_t crc_of(const void *memory, uint64_t size) {
    uint32_t crc = 0;
    check(ww_memory_crc32c(&crc, context, memory, size));
    return crc;
}

static bool repeats(const char *whole, uint64_t times, const char *period, uint64_t size) {
    uint32_t wanted = crc_of(period, size);
    bool same = true;
    for (uint64_t i = 0; i < times; i++) {
        same &= crc_of(whole + (i * size), size) == wanted;
    }
    return same;
}

static void fill(char *whole, uint64_t bytes, const char *period, uint64_t size) {
    check(ww_memory_copy(context, whole, period, size));
    for (; size < bytes; size *= 2) {
        check(ww_memory_copy(context, whole + size, whole, size));
    }
}

static ww_recast matrix(ww_element from, ww_element to, const void *in, void *out, void *scales,
                        uint64_t rows) {
    return (ww_recast){.source = (uintptr_t)in,
                       .destination = (uintptr_t)out,
                       .scales = (uintptr_t)scales,
                       .source_pitch = COLUMNS * WW_ELEMENT_BYTES(from),
                       .destination_pitch = COLUMNS * WW_ELEMENT_BYTES(to),
                       .scales_pitch = COLUMNS / WW_SCALE_BLOCK * sizeof(float),
                       .rows = rows,
                       .columns = COLUMNS,
                       .from = from,
                       .to = to};
}

static uint64_t read_weights(float *values, const char *path) {
    ww_model *model = NULL;
    check(ww_model_open(&model, path));
    uint64_t count = 0;
    for (size_t i = 0; i < ww_model_tensor_count(model); i++) {
        const ww_tensor *tensor = ww_model_tensor(model, i);
        if (tensor->dtype == WW_DTYPE_BF16 && tensor->bytes / 2 <= PERIOD - count) {
            ww_transform_target target = {i, {.conversion = WW_TO_F32}, values + count, NULL};
            check(ww_model_load_transformed(context, model, &target, 1, NULL));
            count += tensor->bytes / 2;
        }
    }
    ww_model_close(model);
    return count > 0 ? count
                     : (check(ww_fail(WW_ERR_INVALID, "%s has no small BF16 tensor", path)), 0);
}

/* Real weights get noise below BF16's last bit, which F32's and F16's would have. */
static void make_weights(const char *path) {
    float *values = on_host(PERIOD * sizeof *values);
    uint64_t real = path ? read_weights(values, path) : 0;
    for (uint64_t i = PERIOD; i-- > 0;) {
        values[i] =
            (float)(real ? values[i % real] * (1 + ((drand48() - 0.5) / 512))
                         : 0.02 * sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));
    }
    weights[WW_ELEMENT_F32] = (char *)values;
    for (ww_element kind = WW_ELEMENT_F16; kind <= WW_ELEMENT_FP8_BLOCKS; kind++) {
        float scales[SCALES];
        weights[kind] = on_host(PERIOD * WW_ELEMENT_BYTES(kind));
        ww_recast recast = matrix(WW_ELEMENT_F32, kind, values, weights[kind], scales, ROWS);
        check(ww_recast_run(context, false, &recast, 1));
    }
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* The median round's seconds for a launch. With no blocks, the job is a span to be copied. */
static double time_of(ww_gpu_kernel kernel, unsigned blocks, void *job) {
    ww_gpu *gpu = context->gpu;
    void *stream = ww_gpu_queue_stream(gpu, WW_GPU_KERNELS);
    double seconds[8];
    for (unsigned round = 0; round < rounds; round++) {
        double start = ww_now();
        for (unsigned i = 0; i < launches; i++) {
            check(blocks > 0 ? ww_gpu_launch(gpu, kernel, stream, blocks, job)
                             : ww_gpu_copy(gpu, WW_GPU_KERNELS, result, ((ww_span *)job)->start,
                                           ((ww_span *)job)->size));
        }
        /* The library's own wait sleeps, which would be timed too. */
        while (ww_cuda.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY && ww_now() < start + 1) {
        }
        seconds[round] = (ww_now() - start) / launches;
        check(ww_gpu_queue_wait(gpu, WW_GPU_KERNELS));
    }
    qsort(seconds, rounds, sizeof *seconds, ascending);
    return seconds[rounds / 2];
}

static void print_row(const char *name, double seconds, uint64_t other_bytes, bool packs,
                      bool verified) {
    static bool later;
    double traffic = (double)(BYTES + other_bytes) / seconds / 1e9;
    double ratio = (double)other_bytes / BYTES;
    all_verified &= verified;
    if (json) {
        printf("%s\n{\"name\": \"%s\", \"gb_per_second\": %.1f, \"traffic_gb_per_second\": %.1f, "
               "\"share_of_copy\": %.4f",
               later ? "," : "", name, BYTES / seconds / 1e9, traffic, traffic / copy_rate);
        printf(packs ? ", \"ratio\": %.4f}" : "}", ratio);
    } else {
        printf("%-20s %6.0f GB/s  %5.1f%% of the copy's traffic  size x %.4f%s\n", name,
               BYTES / seconds / 1e9, 100 * traffic / copy_rate, ratio, verified ? "" : "  WRONG");
    }
    later = true;
}

static bool packed_as_on_host(const ww_pack_task *tasks, ww_element kind) {
    uint64_t period = PERIOD * WW_ELEMENT_BYTES(kind) / WW_PACK_CHUNK;
    _Alignas(WW_PACK_GROUP) char room[WW_PACK_CHUNK];
    bool same = true;
    for (uint64_t i = 0; i < period; i++) {
        ww_pack_task task = tasks[i];
        task.plain = (uintptr_t)weights[kind] + (i * WW_PACK_CHUNK);
        task.stored = (uintptr_t)room;
        ww_pack_on_host(&task);
        for (uint64_t j = i; j < TASKS; j += period) {
            same &= tasks[j].stored_size == task.stored_size && tasks[j].crc == task.crc;
        }
    }
    return same;
}

static void time_codec(ww_element kind, ww_pack_task *tasks, ww_pack_job job) {
    unsigned width = WW_ELEMENT_BYTES(kind);
    for (uint64_t i = 0; i < TASKS; i++) {
        tasks[i] = (ww_pack_task){.plain = (uintptr_t)source + (i * WW_PACK_CHUNK),
                                  .stored = (uintptr_t)stored + (i * WW_PACK_CHUNK),
                                  .plain_size = WW_PACK_CHUNK,
                                  .width = (uint16_t)width};
    }
    double seconds = time_of(WW_KERNEL_PACK, TASKS, &job);
    uint64_t bytes = 0;
    for (uint64_t i = 0; i < TASKS; i++) {
        bytes += tasks[i].stored_size;
        tasks[i].plain = (uintptr_t)result + (i * WW_PACK_CHUNK);
    }
    char name[32];
    snprintf(name, sizeof name, "pack %s", names[kind]);
    print_row(name, seconds, bytes, true, packed_as_on_host(tasks, kind));

    fill(result, BYTES, "poison!", 8);
    seconds = time_of(WW_KERNEL_UNPACK, TASKS, &job);
    bool sound = repeats(result, BYTES / width / PERIOD, weights[kind], PERIOD * width);
    for (uint64_t i = 0; i < TASKS; i++) {
        sound &= tasks[i].fault == WW_PACK_SOUND;
    }
    snprintf(name, sizeof name, "unpack %s", names[kind]);
    print_row(name, seconds, bytes, true, sound);
}

static void time_recast(ww_element from, ww_element to) {
    uint64_t periods = BYTES / WW_ELEMENT_BYTES(from) / PERIOD;
    uint64_t size = PERIOD * WW_ELEMENT_BYTES(to);
    bool quantises = to == WW_ELEMENT_FP8_BLOCKS;
    ww_recast recast = matrix(from, to, source, result, stored, periods * ROWS);
    if (!quantises) {
        recast.columns *= recast.rows;
        recast.rows = 1;
    }
    ww_recast_job job = {0};
    ww_recast_job_add(&job, &recast);
    fill(result, periods * size, "poison!", 8);
    double seconds = time_of(ww_recast_kernel(&recast), job.ends[0], &job);

    float scales[SCALES];
    char *wanted = on_host(size);
    recast = matrix(from, to, weights[from], wanted, scales, ROWS);
    check(ww_recast_run(context, false, &recast, 1));
    char name[32];
    snprintf(name, sizeof name, quantises ? "quantise %s" : "cast %s to %s", names[from],
             names[to]);
    print_row(name, seconds, periods * size, false,
              repeats(result, periods, wanted, size) &&
                  (!quantises || repeats(stored, periods, (char *)scales, sizeof scales)));
    free(wanted);
}

static void time_crc(void *host, void *view) {
    ww_tile_list tiles = {0};
    check(ww_checksum_cut(&tiles, (ww_span){source, BYTES}));
    ww_crc_job job = {view, (uint32_t)tiles.count};
    memcpy(host, tiles.items, tiles.count * sizeof *tiles.items);
    double seconds = time_of(WW_KERNEL_CRC32C, job.count / WW_CRC_TILES_PER_BLOCK, &job);
    /* Each launch went on from the one before. */
    memcpy(host, tiles.items, tiles.count * sizeof *tiles.items);
    check(ww_checksum_start(context->gpu, job));
    check(ww_gpu_queue_wait(context->gpu, WW_GPU_KERNELS));
    uint64_t size = PERIOD * sizeof(float);
    uint32_t wanted = 0;
    for (uint64_t at = 0, one = crc_of(weights[WW_ELEMENT_F32], size); at < BYTES; at += size) {
        wanted = ww_checksum_join(wanted, (uint32_t)one, size);
    }
    print_row("crc32c", seconds, 0, false,
              ww_checksum_fold(&(const ww_crc_tile *){host}, BYTES) == wanted);
    free(tiles.items);
}

/* Pieces of 4 KiB from pinned memory, whose bound is a copy from there. */
static void time_scatter(ww_scatter_entry *entries, void *entries_view) {
    uint64_t size = PERIOD * sizeof(float);
    ww_scatter_job job = {.entries = entries_view, .count = (uint32_t)(size / (4 * WW_KIB))};
    check(ww_gpu_pin(&job.buffer, context->gpu, weights[WW_ELEMENT_F32], size, false));
    for (uint32_t i = 0; i < job.count; i++) {
        entries[i] =
            (ww_scatter_entry){(uintptr_t)result + (4 * WW_KIB * i), 4 * WW_KIB * i, 4 * WW_KIB};
    }
    copy_rate = (double)size / time_of(0, 0, &(ww_span){weights[WW_ELEMENT_F32], size}) / 1e9;
    fill(result, size, "poison!", 8);
    double seconds = time_of(WW_KERNEL_SCATTER, job.count, &job) * BYTES / (double)size;
    print_row("scatter from the host", seconds, 0, false,
              repeats(result, 1, weights[WW_ELEMENT_F32], size));
}

int main(int count, char **arguments) {
    const char *model = NULL;
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--json") == 0) {
            json = true;
        } else if (strcmp(arguments[i], "--once") == 0) { /* for a profiler */
            rounds = launches = 1;
        } else {
            model = arguments[i];
        }
    }
    check(ww_context_create(&context,
                            &(ww_context_options){sizeof(ww_context_options), .device = "cuda"}));
    check(ww_context_enter(context));
    make_weights(model);
    check(ww_memory_alloc((void **)&source, context, 4 * BYTES));
    stored = source + BYTES;
    result = stored + BYTES;
    ww_pack_task *tasks = on_host(TASKS * sizeof *tasks);
    char *view = NULL;
    check(ww_gpu_pin(&view, context->gpu, tasks, TASKS * sizeof *tasks, false));

    fill(source, BYTES, weights[WW_ELEMENT_F32], PERIOD * sizeof(float));
    copy_rate = 2 * BYTES / time_of(0, 0, &(ww_span){source, BYTES}) / 1e9;
    printf(json ? "{\"copy\": %.1f, \"kernels\": [" : "copy: %.0f GB/s, read plus written\n",
           copy_rate);
    time_crc(tasks, view);
    for (ww_element from = WW_ELEMENT_F32; from <= WW_ELEMENT_FP8_BLOCKS; from++) {
        fill(source, BYTES, weights[from], PERIOD * WW_ELEMENT_BYTES(from));
        time_codec(from, tasks, (ww_pack_job){(ww_pack_task *)view});
        for (ww_element to = WW_ELEMENT_F32; to <= WW_ELEMENT_FP8_BLOCKS; to++) {
            if (to != from && from != WW_ELEMENT_FP8_BLOCKS) {
                time_recast(from, to);
            }
        }
    }
    time_scatter((ww_scatter_entry *)tasks, view);
    printf(json ? "], \"verified\": %s}\n" : "verified: %s\n", all_verified ? "true" : "false");
    return all_verified ? 0 : 1;
}
