/* Group loads and weights from a peer, with PEs as threads. Only the main thread asserts. */
#include "support.h"

#include "base/clock.h"
#include "core/context.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_PES 4
#define MOST_TARGETS 24
#define PLAIN "plain.safetensors"
#define PACKED "packed.safetensors"

typedef struct specimen {
    const char *name;
    ww_dtype dtype;
    uint32_t rank;
    uint64_t shape[3];
} specimen;

/* Rows that divide no chunk, rows longer than one, several matrices, and odds and ends. */
static const specimen specimens[] = {
    {"embedding", WW_DTYPE_BF16, 2, {700, 517}},
    {"experts", WW_DTYPE_F16, 3, {3, 300, 130}},
    {"wide", WW_DTYPE_F32, 2, {5, 30011}},
    {"square", WW_DTYPE_BF16, 2, {512, 512}},
    {"norm", WW_DTYPE_F32, 1, {517}},
    {"bytes", WW_DTYPE_U8, 2, {333, 301}},
    {"scalar", WW_DTYPE_I64, 0, {0}},
    {"empty", WW_DTYPE_F32, 2, {4, 0}},
};

typedef struct member {
    struct job *job;
    int pe;
    ww_context *context;
    ww_heap *heap;
    ww_team team;
    ww_model *model;
    ww_transform_target targets[MOST_TARGETS];
    size_t count;
    buffer memory;
    ww_peer_tensor tensors[COUNT(specimens)];

    ww_io_options io;
    ww_load_options load;
    ww_group_options options;
    size_t checked;
    uint64_t received[WW_MOST_HEAP_PATHS];
    ww_status (*work)(struct member *me);
    ww_status status;
    char message[1536];
} member;

typedef struct job {
    rig *rig;
    int size;
    ww_meeting *meeting;
    member members[MOST_PES];
} job;

#define FOR_EACH(me, job) for (member *me = (job)->members; me < (job)->members + (job)->size; me++)

static void *run_member(void *argument) {
    member *me = argument;
    me->status = me->work ? me->work(me) : WW_OK;
    snprintf(me->message, sizeof me->message, "%s", me->status ? ww_error_message() : "");
    return NULL;
}

/* Each member does its own `work`, if it has any. */
static void run_all(job *self) {
    pthread_t threads[MOST_PES];
    FOR_EACH(me, self) {
        assert_int_equal(pthread_create(&threads[me->pe], NULL, run_member, me), 0);
    }
    FOR_EACH(me, self) {
        pthread_join(threads[me->pe], NULL);
        me->work = NULL;
    }
}

static void expect(const member *me, ww_status status, const char *words) {
    if (me->status != status || !strstr(me->message, words)) {
        fail_msg("PE %d: wanted status %d \"%s\", got %d \"%s\"", me->pe, status, words, me->status,
                 me->message);
    }
}

static void on_all(job *self, ww_status (*work)(member *me)) {
    FOR_EACH(me, self) {
        me->work = me->work ? me->work : work;
    }
    run_all(self);
}

static void expect_success(job *self) {
    FOR_EACH(me, self) {
        expect(me, WW_OK, "");
    }
}

/* Every message names the culprit and the cause. */
static void expect_failure(job *self, int culprit, ww_status status, const char *words) {
    char name[16];
    snprintf(name, sizeof name, "PE %d: ", culprit);
    FOR_EACH(me, self) {
        expect(me, me->pe == culprit ? status : WW_ERR_PEER, words);
        expect(me, me->status, name);
    }
}

static void clear_options(member *me) {
    ww_report_destroy(me->io.report);
    me->io = (ww_io_options)WW_OPTIONS(ww_io_options);
    assert_ok(ww_report_create(&me->io.report));
    me->load = (ww_load_options){sizeof me->load, WW_SWITCH_UNSET, &me->checked, &me->io};
    me->options = (ww_group_options){sizeof me->options, &me->load, 0, me->received};
    memset(me->received, 0, sizeof me->received);
}

static ww_status join(member *me) {
    ww_heap_options options = {.size = sizeof options, .pe = me->pe, .meeting = me->job->meeting};
    return ww_heap_create(&me->heap, me->context, &options);
}

static job *start(rig *self, int size, uint64_t node_size) {
    static job only;
    only = (job){.rig = self, .size = size};
    assert_ok(ww_meeting_create(&only.meeting, size));
    FOR_EACH(me, &only) {
        ww_context_options options = {.size = sizeof options,
                                      .device = test_device,
                                      .threads = 2,
                                      .chunk_size = 64 * KIB,
                                      .timeout_ms = 20000,
                                      .heap_size = 8 * MIB,
                                      .heap_teams = 3,
                                      .node_size = node_size};
        *me = (member){.job = &only, .pe = (int)(me - only.members), .team = WW_TEAM_WORLD};
        assert_ok(ww_context_create(&me->context, &options));
        me->memory = buffer_new(self, true, 8 * MIB);
        clear_options(me);
    }
    on_all(&only, join);
    expect_success(&only);
    return &only;
}

static void stop(job *self) {
    FOR_EACH(me, self) {
        ww_heap_destroy(me->heap);
    }
    FOR_EACH(me, self) {
        ww_model_close(me->model);
        ww_report_destroy(me->io.report);
        buffer_free(&me->memory);
        ww_context_destroy(me->context);
    }
    ww_meeting_destroy(self->meeting);
}

static uint64_t bytes_of(const specimen *tensor) {
    uint64_t bytes = ww_dtype_bits(tensor->dtype) / 8;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        bytes *= tensor->shape[i];
    }
    return bytes;
}

/* Finite numbers with few exponents, so that they pack. */
static void save_model(const rig *self, const char *path, bool pack, uint64_t seed) {
    ww_save_tensor tensors[COUNT(specimens)];
    for (size_t i = 0; i < COUNT(specimens); i++) {
        const specimen *tensor = &specimens[i];
        uint64_t width = ww_dtype_bits(tensor->dtype) / 8;
        unsigned char *bytes = malloc(bytes_of(tensor) + 1);
        assert_non_null(bytes);
        for (uint64_t at = 0; at < bytes_of(tensor); at++) {
            unsigned char random = (unsigned char)(next_random(&seed) >> 20);
            bytes[at] = at % width == width - 1 ? (random & 0x83) | 0x38 : random;
        }
        tensors[i] = (ww_save_tensor){{tensor->name, strlen(tensor->name)},
                                      tensor->dtype,
                                      tensor->rank,
                                      tensor->shape,
                                      bytes};
    }
    ww_save_options options = {.size = sizeof options, .pack = pack};
    assert_ok(ww_save(self->context, path, tensors, COUNT(tensors), &options));
    for (size_t i = 0; i < COUNT(tensors); i++) {
        free((void *)tensors[i].data);
    }
}

static void open_model(member *me, const char *path) {
    ww_model_close(me->model);
    assert_ok(ww_model_open(&me->model, path));
}

static char *place(char **next, uint64_t size, uint64_t alignment) {
    char *start = *next + (alignment - ((uintptr_t)*next % alignment));
    *next = start + size;
    return start;
}

/* With gaps between them, and no better aligned than they must be. Returns the bytes used. */
static uint64_t lay_out(ww_transform_target *targets, const member *me, const buffer *memory) {
    char *next = (char *)memory->start;
    for (size_t i = 0; i < me->count; i++) {
        ww_form form;
        ww_transform_target *target = &targets[i];
        *target = me->targets[i];
        assert_ok(ww_transform_describe(&form, ww_model_tensor(me->model, target->tensor),
                                        &target->transform));
        target->destination = place(&next, form.bytes, target->transform.conversion ? 4 : 1);
        target->scales = (float *)place(&next, form.scale_count * 4, 4);
    }
    uint64_t used = (uint64_t)(next - (char *)memory->start);
    assert_true(used < memory->size);
    return used;
}

static void prepare(member *me) {
    clear_options(me);
    buffer_clear(&me->memory);
    lay_out(me->targets, me, &me->memory);
}

/* Whole, or for a dimension from 0 this member's share of each matrix. */
static void want_all(member *me, int dimension) {
    me->count = ww_model_tensor_count(me->model);
    for (size_t i = 0; i < me->count; i++) {
        const ww_tensor *tensor = ww_model_tensor(me->model, i);
        me->targets[i] = (ww_transform_target){.tensor = i};
        if (dimension >= 0 && tensor->rank >= 2) {
            uint64_t size = tensor->shape[dimension];
            uint64_t first = size * (uint64_t)me->pe / (uint64_t)me->job->size;
            uint64_t past = size * (uint64_t)(me->pe + 1) / (uint64_t)me->job->size;
            me->targets[i].transform =
                (ww_transform){WW_KEEP_DTYPE, true, (uint32_t)dimension, first, past - first};
        }
    }
    prepare(me);
}

static void want_at_random(member *me, uint64_t *seed) {
    me->count = next_random(seed) % 6;
    for (size_t i = 0; i < me->count; i++) {
        size_t index = next_random(seed) % ww_model_tensor_count(me->model);
        /* Often the same one again. */
        index = i > 0 && next_random(seed) % 3 == 0 ? me->targets[i - 1].tensor : index;
        const ww_tensor *tensor = ww_model_tensor(me->model, index);
        ww_transform transform = {0};
        if (tensor->rank > 0 && next_random(seed) % 3 > 0) {
            transform.sliced = true;
            transform.dimension = (uint32_t)(next_random(seed) % tensor->rank);
            uint64_t size = tensor->shape[transform.dimension];
            transform.start = next_random(seed) % (size + 1);
            transform.length = next_random(seed) % (size - transform.start + 1);
        }
        if (tensor->dtype != WW_DTYPE_U8 && tensor->dtype != WW_DTYPE_I64) {
            uint64_t choice = next_random(seed) % (tensor->rank >= 2 ? 7 : 4);
            transform.conversion = choice < 4 ? (ww_conversion)choice : WW_TO_FP8_BLOCKS;
        }
        me->targets[i] = (ww_transform_target){.tensor = index, .transform = transform};
    }
    prepare(me);
}

static ww_status load(member *me) {
    return me->team == WW_TEAM_NONE
               ? WW_OK
               : ww_group_load(me->heap, me->team, me->model, me->targets, me->count, &me->options);
}

/* The gaps between the targets too. */
static void assert_as_alone(member *me, const char *what) {
    ww_transform_target targets[MOST_TARGETS];
    uint64_t used = lay_out(targets, me, &me->memory);
    buffer alone = buffer_new(me->job->rig, true, used + KIB);
    lay_out(targets, me, &alone);
    assert_ok(ww_model_load_transformed(alone.context, me->model, targets, me->count, NULL));
    const unsigned char *wanted = buffer_read(&alone);
    const unsigned char *got = buffer_read(&me->memory);
    for (size_t i = me->count; memcmp(got, wanted, alone.size) != 0 && i-- > 0;) {
        uint64_t at = (uint64_t)((unsigned char *)targets[i].destination - alone.start);
        const ww_transform *how = &targets[i].transform;
        if (i == 0 || memcmp(got + at, wanted + at, alone.size - at) != 0) {
            fail_msg(
                "%s: PE %d of %d differs at or after target %zu: %s, conversion %d, sliced %d, "
                "dimension %u, %" PRIu64 " from %" PRIu64,
                what, me->pe, me->job->size, i,
                ww_model_tensor(me->model, targets[i].tensor)->name.text, how->conversion,
                how->sliced, how->dimension, how->length, how->start);
        }
    }
    assert_memory_equal(got, wanted, alone.size);
    buffer_free(&alone);
}

static void load_and_compare(job *self, const char *what) {
    on_all(self, load);
    expect_success(self);
    FOR_EACH(me, self) {
        assert_as_alone(me, what);
    }
}

static job *start_with_model(rig *self, int size, uint64_t node_size) {
    save_model(self, PLAIN, false, 1);
    job *made = start(self, size, node_size);
    FOR_EACH(me, made) {
        open_model(me, PLAIN);
        want_all(me, -1);
    }
    return made;
}

static void load_everything(job *self) {
    FOR_EACH(me, self) {
        open_model(me, PLAIN);
        want_all(me, -1);
    }
    load_and_compare(self, "after a failure");
}

static void random_mixes_equal_loading_alone(void **state) {
    static const int shapes[][2] = {{1, 0}, {2, 0}, {3, 0}, {4, 0}, {2, 1}, {3, 2}, {4, 2}};
    const char *more = getenv("WARPWAY_TEST_MIXES");
    save_model(*state, PLAIN, false, 1);
    save_model(*state, PACKED, true, 1);
    uint64_t seed = 7;
    for (size_t shape = 0; shape < COUNT(shapes); shape++) {
        job *self = start(*state, shapes[shape][0], (uint64_t)shapes[shape][1]);
        for (long mix = 0; mix < (more ? strtol(more, NULL, 10) : 6); mix++) {
            char what[64];
            snprintf(what, sizeof what, "node size %d, mix %ld", shapes[shape][1], mix);
            FOR_EACH(me, self) {
                open_model(me, next_random(&seed) % 2 ? PACKED : PLAIN);
                want_at_random(me, &seed);
                /* The bands of quantised targets, and parts of a few chunks. */
                uint64_t room = 200 * KIB;
                for (size_t i = 0; i < me->count; i++) {
                    room += me->targets[i].transform.conversion == WW_TO_FP8_BLOCKS ? 600 * KIB : 0;
                }
                me->options.room = mix % 3 > 0 ? room : 0;
            }
            load_and_compare(self, what);
        }
        stop(self);
    }
}

/* Parts are of one or two chunks here, so each band takes several rounds. */
static void bands_may_straddle_rounds(void **state) {
    for (uint64_t node_size = 0; node_size < 2; node_size++) {
        job *self = start_with_model(*state, 2, node_size);
        for (int dimension = -1; dimension < 2; dimension++) {
            FOR_EACH(me, self) {
                want_all(me, dimension);
                for (size_t i = 0; i < me->count && me->pe == 0; i++) {
                    const ww_tensor *tensor = ww_model_tensor(me->model, i);
                    bool suits = tensor->rank >= 2 && tensor->dtype != WW_DTYPE_U8;
                    me->targets[i].transform.conversion = suits ? WW_TO_FP8_BLOCKS : WW_KEEP_DTYPE;
                }
                prepare(me);
                me->options.room = me->pe == 1 ? (128 + (64 * node_size)) * KIB : 0;
            }
            load_and_compare(self, "small parts");
        }
        stop(self);
    }
}

static uint64_t read_by(const member *me) {
    uint64_t bytes = 0;
    for (ww_path path = 0; ww_path_name(path); path++) {
        bytes += ww_report_bytes(me->io.report, path);
    }
    return bytes;
}

/* By the kernel's count, for all threads. 0 where it keeps none. */
static uint64_t read_by_process(void) {
    char line[64] = "";
    FILE *file = fopen("/proc/self/io", "r");
    bool found = file && fgets(line, sizeof line, file) && strncmp(line, "rchar:", 6) == 0;
    if (file) {
        fclose(file);
    }
    return found ? strtoull(line + 6, NULL, 10) : 0;
}

static void storage_is_read_once_in_even_shares(void **state) {
    save_model(*state, PACKED, true, 1);
    job *self = start_with_model(*state, 4, 0);
    load_and_compare(self, "first");
    for (int turn = 0; turn < 6; turn++) {
        FOR_EACH(me, self) {
            open_model(me, turn < 3 ? PLAIN : PACKED);
            want_all(me, (turn % 3) - 1);
            me->io.via = "staged";
        }
        uint64_t before = read_by_process();
        on_all(self, load);
        uint64_t counted_by_kernel = read_by_process() - before;
        expect_success(self);
        uint64_t file = ww_model_shard(self->members->model, 0)->bytes;
        uint64_t reported = 0;
        FOR_EACH(me, self) {
            assert_as_alone(me, "shares");
            assert_in_range(read_by(me), file / 6, file / 3);
            assert_int_equal(me->checked, me->count);
            assert_true(me->received[WW_HEAP_PEER] > 0);
            reported += read_by(me);
        }
        assert_in_range(reported, file * 98 / 100, file);
        if (before > 0) {
            assert_in_range(counted_by_kernel, reported, file * 105 / 100);
        }
    }
    stop(self);
}

static void only_what_is_wanted_is_read(void **state) {
    job *self = start_with_model(*state, 3, 0);
    size_t square = 0;
    assert_ok(ww_model_find(&square, self->members->model, "square"));
    FOR_EACH(me, self) {
        me->count = me->pe > 0;
        me->targets[0] = (ww_transform_target){
            .tensor = square, .transform = {WW_KEEP_DTYPE, true, 0, 192 * (uint64_t)me->pe, 96}};
        prepare(me);
    }
    load_and_compare(self, "two slices");
    FOR_EACH(me, self) {
        assert_int_equal(read_by(me), 64 * KIB);
        assert_int_equal(me->checked, 0);
    }
    stop(self);
}

static ww_heap_path network_path(const ww_heap *heap) {
    static const ww_heap_path paths[] = {WW_HEAP_MLX5, WW_HEAP_VERBS, WW_HEAP_VERBS_STAGED};
    for (size_t i = 0; i < COUNT(paths); i++) {
        if (!ww_heap_obstacle(heap, paths[i])) {
            return paths[i];
        }
    }
    return WW_HEAP_UCX;
}

static void the_report_names_the_heap_paths(void **state) {
    job *self = start_with_model(*state, 4, 2);
    load_and_compare(self, "two nodes");
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT(specimens); i++) {
        total += bytes_of(&specimens[i]);
    }
    FOR_EACH(me, self) {
        ww_heap_path path = network_path(me->heap);
        uint64_t counted_by_heap = 0;
        assert_ok(ww_heap_count(NULL, &counted_by_heap, me->heap, path));
        assert_int_equal(me->received[WW_HEAP_PEER], read_by(&self->members[me->pe ^ 1]));
        assert_int_equal(read_by(me) + me->received[WW_HEAP_PEER] + me->received[path], total);
        assert_in_range(counted_by_heap, me->received[path], me->received[path] + (4 * KIB));
    }
    stop(self);
}

static ww_status split_off_the_odd(member *me) {
    return ww_team_split(&me->team, me->heap, WW_TEAM_WORLD, 1, 2, 2);
}

static ww_status allocate(member *me) {
    void *memory = NULL;
    ww_status status = ww_heap_alloc(&memory, me->heap, (8 * MIB) - (100 * KIB), 0);
    return status == WW_OK && memory != ww_heap_pe(me->heap).base ? WW_ERR_INVALID : status;
}

static void a_team_loads_without_the_rest(void **state) {
    job *self = start_with_model(*state, 4, 0);
    on_all(self, split_off_the_odd);
    expect_success(self);
    FOR_EACH(me, self) {
        me->count = me->pe % 2 ? me->count : 0;
    }
    load_and_compare(self, "a team");
    assert_int_equal(read_by(&self->members[2]), 0);
    FOR_EACH(me, self) {
        me->team = WW_TEAM_WORLD;
    }
    load_everything(self);
    on_all(self, allocate);
    expect_success(self);
    on_all(self, load);
    FOR_EACH(me, self) {
        expect(me, me->status == WW_ERR_PEER ? WW_ERR_PEER : WW_ERR_NO_MEMORY,
               "needs 131 kB of the heap, but its largest gap is 102 kB; raise WARPWAY_HEAP_SIZE");
    }
    stop(self);
}

static ww_status decline(member *me) {
    ww_group_decline(me->heap, me->team, "its file is missing");
    return WW_OK;
}

static bool cancel_midway(void *user, uint64_t done, uint64_t total) {
    (void)user;
    (void)total;
    return done == 0;
}

static void flip_a_byte(const char *path, off_t offset) {
    unsigned char byte = 0;
    int file = open(path, O_RDWR);
    assert_int_equal(pread(file, &byte, 1, offset), 1);
    byte ^= 1;
    assert_int_equal(pwrite(file, &byte, 1, offset), 1);
    close(file);
}

static void fail_by_calls(job *self) {
    member *last = &self->members[2];
    last->targets[3].transform = (ww_transform){.sliced = true, .dimension = 9};
    on_all(self, load);
    expect_failure(self, 2, WW_ERR_INVALID, "has no dimension 9");
    load_everything(self);

    last->work = decline;
    on_all(self, load);
    expect(&self->members[0], WW_ERR_PEER, "PE 2: its file is missing");
    expect(&self->members[1], WW_ERR_PEER, "PE 2: its file is missing");

    clear_options(last);
    last->options.room = (128 * KIB) + (last->context->settings.node_size ? 64 * KIB : 0);
    last->io.progress = cancel_midway;
    last->io.via = "staged";
    inject((fault_plan){.kind = FAULT_SLOW});
    on_all(self, load);
    inject((fault_plan){0});
    expect_failure(self, 2, WW_ERR_CANCELED, "canceled");
    assert_true(read_by(last) < 512 * KIB);
    load_everything(self);
}

static void fail_by_files(job *self) {
    member *last = &self->members[2];
    save_model(self->rig, "other", false, 2);
    open_model(last, "other");
    on_all(self, load);
    FOR_EACH(me, self) {
        expect(me, WW_ERR_INVALID, "PE 0 and PE 2 opened different models");
    }

    save_model(self->rig, "own", true, 1);
    flip_a_byte("own", (off_t)(ww_model_shard(last->model, 0)->bytes * 6 / 10));
    open_model(last, "own");
    on_all(self, load);
    expect_failure(self, 2, WW_ERR_CHECKSUM, "own: tensor");

    save_model(self->rig, "own", false, 1);
    flip_a_byte("own", (off_t)(ww_model_shard(self->members->model, 0)->bytes * 9 / 10));
    open_model(last, "own");
    FOR_EACH(me, self) {
        want_all(me, 1);
        me->load.verify = me->pe == 1 ? WW_SWITCH_ON : WW_SWITCH_OFF;
    }
    on_all(self, load);
    FOR_EACH(me, self) {
        expect(me, WW_ERR_CHECKSUM, "does not match its checksum");
        expect(me, WW_ERR_CHECKSUM, "PE 2: ");
        me->load.verify = WW_SWITCH_OFF;
    }
    on_all(self, load);
    expect_success(self);

    assert_int_equal(truncate("own", 100000), 0);
    on_all(self, load);
    expect_failure(self, 2, WW_ERR_TRUNCATED, "own: ");
    load_everything(self);
}

static void all_fail_together_and_can_go_on(void **state) {
    for (uint64_t node_size = 0; node_size < 3; node_size += 2) {
        job *self = start_with_model(*state, 3, node_size);
        fail_by_calls(self);
        fail_by_files(self);
        stop(self);
    }
}

/* Once the job has started, which may take longer. */
static void hurry(job *self, uint64_t timeout_ms) {
    load_and_compare(self, "first");
    FOR_EACH(me, self) {
        me->context->settings.timeout_ms = timeout_ms;
        want_all(me, -1);
    }
}

/* The others read in one call, and this PE in about 40. */
static void a_slow_disk_is_no_hang(void **state) {
    job *self = start_with_model(*state, 2, 0);
    hurry(self, 300);
    member *slow = &self->members[1];
    slow->io.via = "staged";
    slow->context->settings.threads = 1;
    slow->context->settings.chunk_size = 32 * KIB;
    self->members->io.via = "staged";
    inject((fault_plan){.kind = FAULT_SLOW});
    on_all(self, load);
    inject((fault_plan){0});
    expect_success(self);
    assert_true(ww_report_seconds(self->members->io.report) > 0.6);
    FOR_EACH(me, self) {
        assert_as_alone(me, "a slow disk");
    }
    stop(self);
}

static void a_hung_disk_is_named(void **state) {
    job *self = start_with_model(*state, 2, 0);
    hurry(self, 300);
    self->members[0].io.via = "staged";
    self->members[1].io.via = "direct";
    inject((fault_plan){.kind = FAULT_HANG});
    on_all(self, load);
    inject((fault_plan){0});
    bool has_direct = self->members[1].status != WW_ERR_UNAVAILABLE;
    expect_failure(self, 1, has_direct ? WW_ERR_TIMEOUT : WW_ERR_UNAVAILABLE, "");
    stop(self);
    if (!has_direct) {
        skip();
    }
}

static ww_status stay_away(member *me) {
    (void)me;
    return WW_OK;
}

static ww_status leave(member *me) {
    ww_heap_depart(me->heap);
    return WW_OK;
}

static void an_absent_member_is_named(void **state) {
    for (int leaves = 0; leaves < 2; leaves++) {
        job *self = start_with_model(*state, 3, 0);
        hurry(self, leaves ? 20000 : 100);
        self->members[1].work = leaves ? leave : stay_away;
        on_all(self, load);
        for (int pe = 0; pe < 3; pe += 2) {
            expect(&self->members[pe], leaves ? WW_ERR_PEER : WW_ERR_TIMEOUT,
                   leaves ? "PE 1 has left" : "for PE 1 in vain");
        }
        stop(self);
    }
}

/* PE 2 holds the weights, PE 0 wants them, and PE 1 does nothing. */
static ww_status send(member *me) {
    return ww_peer_send(me->heap, 2 - me->pe, me->tensors, COUNT(me->tensors), &me->options);
}

static ww_status receive(member *me) {
    ww_offer *offer = NULL;
    ww_status status = ww_offer_await(&offer, me->heap, 2, &me->options);
    if (status == WW_OK &&
        (ww_offer_tensor_count(offer) != COUNT(specimens) ||
         ww_offer_tensor(offer, 1)->bytes != ww_model_tensor(me->model, 1)->bytes)) {
        ww_offer_decline(offer, "the offer is wrong");
        return WW_ERR_FORMAT;
    }
    return status == WW_OK ? ww_offer_accept(offer, me->tensors, me->count) : status;
}

static void describe_targets(member *me) {
    for (size_t i = 0; i < me->count; i++) {
        const ww_tensor *tensor = ww_model_tensor(me->model, me->targets[i].tensor);
        me->tensors[i] = (ww_peer_tensor){tensor->name, tensor->dtype, tensor->rank, tensor->shape,
                                          me->targets[i].destination};
    }
}

static job *start_with_holder(rig *self, uint64_t node_size) {
    job *made = start_with_model(self, 3, node_size);
    member *holder = &made->members[2];
    assert_ok(ww_model_load_transformed(self->context, holder->model, holder->targets,
                                        holder->count, NULL));
    describe_targets(holder);
    describe_targets(made->members);
    return made;
}

static void transfer(job *self) {
    self->members[0].work = self->members[0].work ? self->members[0].work : receive;
    self->members[2].work = send;
    run_all(self);
}

static void weights_come_from_a_peer(void **state) {
    for (uint64_t node_size = 0; node_size < 2; node_size++) {
        job *self = start_with_holder(*state, node_size);
        member *me = self->members;
        for (size_t count = COUNT(specimens); count > 0; count /= 3) {
            uint64_t bytes = 0;
            me->count = count;
            for (size_t i = 0; i < count; i++) {
                me->targets[i].tensor = COUNT(specimens) - 1 - i;
                bytes += ww_model_tensor(me->model, me->targets[i].tensor)->bytes;
            }
            prepare(me);
            describe_targets(me);
            me->options.room = 300 * KIB;
            transfer(self);
            expect_success(self);
            assert_as_alone(me, "from a peer");
            assert_int_equal(me->received[node_size ? network_path(me->heap) : WW_HEAP_PEER],
                             bytes);
            assert_int_equal(me->checked, count);
            assert_int_equal(read_by(me), 0);
        }
        load_everything(self);
        stop(self);
    }
}

/* Once it has been called, the next call is always due. */
static bool dawdle(void *user, uint64_t done, uint64_t total) {
    (void)user, (void)done, (void)total;
    usleep(55000);
    return true;
}

static ww_status send_to_both(member *me) {
    usleep(100000);
    ww_status status = send(me);
    return status == WW_OK ? ww_peer_send(me->heap, 1, me->tensors, COUNT(me->tensors), NULL)
                           : status;
}

static void a_receiver_waits_its_turn(void **state) {
    job *self = start_with_holder(*state, 0);
    load_and_compare(self, "first");
    prepare(&self->members[1]);
    describe_targets(&self->members[1]);
    FOR_EACH(me, self) {
        me->context->settings.timeout_ms = 400;
    }
    self->members[0].io.progress = dawdle;
    self->members[0].options.room = MIB;
    self->members[2].work = send_to_both;
    on_all(self, receive);
    expect_success(self);
    assert_true(ww_report_seconds(self->members[1].io.report) > 0.5);
    assert_as_alone(&self->members[1], "the second receiver");
    stop(self);
}

static void expect_refusal(job *self, ww_status status, const char *words) {
    transfer(self);
    expect(&self->members[0], status, words);
    expect(&self->members[2], WW_ERR_PEER, words);
    assert_true(status == WW_ERR_CHECKSUM ||
                is_guard(buffer_read(&self->members->memory), self->members->memory.size));
    describe_targets(self->members);
}

static void both_sides_must_agree(void **state) {
    job *self = start_with_holder(*state, 0);
    size_t square = 0;
    size_t embedding = 0;
    assert_ok(ww_model_find(&square, self->members->model, "square"));
    assert_ok(ww_model_find(&embedding, self->members->model, "embedding"));
    ww_peer_tensor *tensors = self->members->tensors;
    tensors[square].name = (ww_string){"round", 5};
    expect_refusal(self, WW_ERR_NOT_FOUND, "PE 0: PE 2 offers no tensor named \"round\"");
    tensors[square].dtype = WW_DTYPE_F16;
    expect_refusal(self, WW_ERR_INVALID, "is BF16 [512, 512] on PE 2, but its target is F16 [512,");
    tensors[square].shape = (uint64_t[]){256, 1024};
    expect_refusal(self, WW_ERR_INVALID, "but its target is BF16 [256, 1024]");
    tensors[square] = tensors[embedding];
    expect_refusal(self, WW_ERR_INVALID, "\"embedding\" is asked for twice");
    tensors[square].data = NULL;
    expect_refusal(self, WW_ERR_INVALID, "\"square\": its memory is NULL");
    /* In different rounds, so that each is right when it arrives. */
    tensors[square].data = tensors[embedding].data;
    self->members->options.room = 128 * KIB;
    expect_refusal(self, WW_ERR_CHECKSUM, "differs from PE 2's");

    self->members->work = send;
    transfer(self);
    expect(&self->members[0], WW_ERR_INVALID, "PE 0 sends tensors, and PE 2 sends tensors");
    expect(&self->members[2], WW_ERR_INVALID, "PE 0 sends tensors, and PE 2 sends tensors");
    assert_status(ww_peer_send(self->members->heap, 0, NULL, 0, NULL), WW_ERR_INVALID, "no peer 0");
    stop(self);
}

int main(int argc, char **argv) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("UCX_NET_DEVICES", "lo", 0);
    support_start(argc, argv);
    if (fake) {
        puts("SKIPPED: the double has no heaps");
        return 0;
    }
    const struct CMUnitTest tests[] = {
        RIG_TEST(random_mixes_equal_loading_alone),
        RIG_TEST(bands_may_straddle_rounds),
        RIG_TEST(storage_is_read_once_in_even_shares),
        RIG_TEST(only_what_is_wanted_is_read),
        RIG_TEST(the_report_names_the_heap_paths),
        RIG_TEST(a_team_loads_without_the_rest),
        RIG_TEST(all_fail_together_and_can_go_on),
        RIG_TEST(a_slow_disk_is_no_hang),
        RIG_TEST(a_hung_disk_is_named),
        RIG_TEST(an_absent_member_is_named),
        RIG_TEST(weights_come_from_a_peer),
        RIG_TEST(a_receiver_waits_its_turn),
        RIG_TEST(both_sides_must_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
