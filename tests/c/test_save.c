/* Saving, and what each failure and crash leaves behind. */
#include "../doubles/steps.h"
#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define TENSORS 4
#define MOST_BYTES 5001
#define TEXT(literal) {literal, sizeof(literal) - 1}
#define MISSING (-1)

/* Edition n of the model is cut from the pattern at an offset of its own. */
typedef struct edition {
    unsigned char bytes[TENSORS][MOST_BYTES];
    ww_save_tensor tensors[TENSORS];
} edition;

static const char *const names[TENSORS] = {"odd", "half", "wide", "last"};
static const uint64_t sizes[TENSORS] = {MOST_BYTES, 3000, 4000, 7};

static uint64_t origin(int number, size_t tensor) {
    return (((uint64_t)number * TENSORS) + tensor) * MIB;
}

static void make_edition(edition *made, int number) {
    static const ww_dtype dtypes[TENSORS] = {WW_DTYPE_U8, WW_DTYPE_BF16, WW_DTYPE_F64, WW_DTYPE_I8};
    static const uint64_t lengths[TENSORS] = {MOST_BYTES, 1500, 500, 7};
    for (size_t t = 0; t < TENSORS; t++) {
        for (uint64_t i = 0; i < sizes[t]; i++) {
            made->bytes[t][i] = pattern_at(origin(number, t) + i);
        }
        made->tensors[t] = (ww_save_tensor){
            {names[t], strlen(names[t])}, dtypes[t], 1, &lengths[t], made->bytes[t]};
    }
}

/* The staged path writes with the calls that count as steps. */
static ww_status save_edition(ww_context *context, const char *path, int number,
                              uint64_t shard_size) {
    edition made;
    make_edition(&made, number);
    ww_io_options io = {.size = sizeof io, .via = "staged"};
    ww_save_options options = {.size = sizeof options, .shard_size = shard_size, .io = &io};
    return ww_save(context, path, made.tensors, TENSORS, &options);
}

/* With the last tensor first, so that the chunks must be sorted too. */
static ww_status pack_edition(ww_context *context, const char *path, int number) {
    edition made;
    make_edition(&made, number);
    ww_io_options io = {.size = sizeof io, .via = "staged"};
    ww_save_options options = {.size = sizeof options, .pack = true};
    ww_draft *draft = NULL;
    ww_status status = ww_draft_create(&draft, context, path, made.tensors, TENSORS, &options);
    for (size_t t = TENSORS; t-- > 0 && status == WW_OK;) {
        status = ww_draft_write(draft, context, &(ww_source){t, made.bytes[t], sizes[t]}, 1, &io);
    }
    status = status == WW_OK ? ww_draft_commit(draft, &io) : status;
    ww_draft_destroy(draft);
    return status;
}

/* Fails unless the path holds one whole edition, or no model at all. */
static int edition_at(ww_context *context, const char *path) {
    ww_model *model = NULL;
    ww_status status = ww_model_open(&model, path);
    if (status == WW_ERR_NOT_FOUND && !strstr(ww_error_message(), "download")) {
        return MISSING;
    }
    assert_ok(status);
    unsigned char bytes[TENSORS][MOST_BYTES];
    ww_target targets[TENSORS];
    for (size_t t = 0; t < TENSORS; t++) {
        targets[t] = (ww_target){0, bytes[t], 0, sizes[t]};
        assert_ok(ww_model_find(&targets[t].tensor, model, names[t]));
    }
    size_t checked = 0;
    ww_load_options options = {.size = sizeof options, .checked = &checked};
    assert_ok(ww_model_load_into(context, model, targets, TENSORS, &options));
    assert_int_equal(checked, TENSORS);
    ww_model_close(model);
    int number = 0;
    while (number < 100 && !is_pattern(bytes[0], origin(number, 0), sizes[0])) {
        number++;
    }
    for (size_t t = 0; t < TENSORS; t++) {
        assert_true(is_pattern(bytes[t], origin(number, t), sizes[t]));
    }
    return number;
}

/* Sorted, with a space after each name. */
static const char *listing(const char *folder) {
    static char text[4096];
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    size_t used = 0;
    text[0] = '\0';
    for (int i = 0; i < count; i++) {
        if (i >= 2 && used < sizeof text) {
            used += (size_t)snprintf(text + used, sizeof text - used, "%s ", entries[i]->d_name);
        }
        free(entries[i]);
    }
    free((void *)entries);
    return text;
}

static void remove_folder(const char *folder) {
    char copy[4096];
    snprintf(copy, sizeof copy, "%s", listing(folder));
    char *rest = copy;
    for (const char *name = NULL; (name = strtok_r(rest, " ", &rest));) {
        char path[512];
        snprintf(path, sizeof path, "%s/%s", folder, name);
        assert_int_equal(unlink(path), 0);
    }
    rmdir(folder);
}

typedef struct scenario {
    const char *old_path; /* NULL if there is nothing, not even the folder */
    uint64_t old_shard_size;
    const char *path;
    uint64_t shard_size;
    bool no_links;
    bool pack;
    const char *files; /* afterwards */
} scenario;

#define TWO_SHARDS                                                                                 \
    "model-00001-of-00002.safetensors model-00002-of-00002.safetensors "                           \
    "model.safetensors.index.json "

static const scenario scenarios[] = {
    {"d/m.safetensors", 0, "d/m.safetensors", 0, false, false, "config.json m.safetensors "},
    {"d", 7500, "d", 7500, false, false, "config.json " TWO_SHARDS},
    {"d", 1, "d", 7500, true, false, "config.json " TWO_SHARDS},
    {"d/model.safetensors", 0, "d", 7500, false, false, "config.json " TWO_SHARDS},
    {NULL, 0, "d", 7500, false, false, TWO_SHARDS},
    {"d/m.safetensors", 0, "d/m.safetensors", 0, false, true, "config.json m.safetensors "},
};

static ww_status save_scene(ww_context *context, const scenario *scene, int number) {
    return scene->pack ? pack_edition(context, scene->path, number)
                       : save_edition(context, scene->path, number, scene->shard_size);
}

/* Puts edition 1 in place if the scenario has an old one, and returns what is there. */
static int set_stage(const rig *self, const scenario *scene, step_plan plan) {
    plan_steps((step_plan){.no_flushes = true});
    remove_folder("d");
    if (scene->old_path) {
        assert_int_equal(mkdir("d", 0777), 0);
        write_pattern("d/config.json", 0, 10);
        assert_ok(save_edition(self->context, scene->old_path, 1, scene->old_shard_size));
    }
    plan.no_flushes = true;
    plan.no_links = scene->no_links;
    plan_steps(plan);
    return scene->old_path ? 1 : MISSING;
}

static int count_steps(const rig *self, const scenario *scene) {
    set_stage(self, scene, (step_plan){0});
    assert_ok(save_scene(self->context, scene, 2));
    assert_in_range(steps.count, 6, 100);
    return steps.count;
}

static void assert_next_save_clears_up(const rig *self, const scenario *scene) {
    plan_steps((step_plan){.no_flushes = true, .no_links = scene->no_links});
    assert_ok(save_scene(self->context, scene, 9));
    assert_int_equal(edition_at(self->context, scene->path), 9);
    assert_string_equal(listing("d"), scene->files);
}

static void nothing_is_relied_on_before_it_is_flushed(void **state) {
    rig *self = *state;
    for (const scenario *scene = scenarios; scene < scenarios + COUNT(scenarios); scene++) {
        count_steps(self, scene);
        assert_int_equal(steps.premature, 0);
        assert_false(steps.unflushed_rename);
        assert_string_equal(listing("d"), scene->files);
    }
}

static void die(void) {
    kill(getpid(), SIGKILL);
}

/* Returns whether the planned step came. */
static bool save_in_child(const scenario *scene, int number) {
    pid_t child = fork();
    if (child == 0) {
        ww_context *context = NULL;
        ww_context_options options = {.size = sizeof options, .device = "cpu"};
        _exit(ww_context_create(&context, &options) || save_scene(context, scene, number));
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

static void a_kill_at_any_step_leaves_one_whole_checkpoint(void **state) {
    rig *self = *state;
    if (on_gpu) {
        skip(); /* a child cannot use it, and the steps are the same */
    }
    for (const scenario *scene = scenarios; scene < scenarios + COUNT(scenarios); scene++) {
        bool committed = false;
        for (int step = 1, last = count_steps(self, scene); step <= last; step++) {
            int old = set_stage(self, scene, (step_plan){.at = step, .run = die});
            assert_true(save_in_child(scene, 2));
            int found = edition_at(self->context, scene->path);
            assert_true(found == 2 || (found == old && !committed));
            committed = found == 2;
            /* Again, among the wreckage. */
            plan_steps((step_plan){.at = 1 + ((step * 7) % last), .run = die, .no_flushes = true});
            save_in_child(scene, 3);
            int then = edition_at(self->context, scene->path);
            assert_true(then == found || then == 3);
            assert_next_save_clears_up(self, scene);
        }
        assert_true(committed);
    }
}

static void fail_one_step(const rig *self, const scenario *scene, step_plan plan) {
    int old = set_stage(self, scene, plan);
    char before[4096];
    snprintf(before, sizeof before, "%s", listing("d"));
    ww_status status = save_scene(self->context, scene, 2);
    bool refused = status != WW_OK && strstr(ww_error_message(), "not saved, and unchanged");
    if (status != WW_OK) {
        assert_status(status, WW_ERR_IO, strerror(plan.error));
        assert_int_equal(ww_error_native(), plan.error);
        assert_true(refused || strstr(ww_error_message(), "holds the new checkpoint"));
    }
    assert_int_equal(edition_at(self->context, scene->path), refused ? old : 2);
    if (refused && !plan.lasting) {
        assert_string_equal(listing("d"), before);
    }
    assert_next_save_clears_up(self, scene);
}

static void a_failure_at_any_step_says_which_checkpoint_is_there(void **state) {
    rig *self = *state;
    for (const scenario *scene = scenarios; scene < scenarios + COUNT(scenarios); scene++) {
        for (int step = 1, last = count_steps(self, scene); step <= last; step++) {
            fail_one_step(self, scene, (step_plan){.at = step, .error = ENOSPC});
            fail_one_step(self, scene, (step_plan){.at = step, .error = EIO, .lasting = true});
        }
    }
}

static const scenario *rivals_scene;
static ww_context *rivals_context;
static ww_status rivals_status;

static void let_rival_save(void) {
    rivals_status = save_edition(rivals_context, rivals_scene->path, 3, rivals_scene->shard_size);
}

static void another_save_at_any_step_neither_harms_nor_mixes(void **state) {
    rig *self = *state;
    ww_context_options options = {.size = sizeof options, .device = "cpu", .timeout_ms = 10};
    assert_ok(ww_context_create(&rivals_context, &options));
    for (rivals_scene = scenarios; rivals_scene < scenarios + 2; rivals_scene++) {
        int overtaken = 0;
        for (int step = 1, last = count_steps(self, rivals_scene); step <= last; step++) {
            set_stage(self, rivals_scene, (step_plan){.at = step, .run = let_rival_save});
            assert_ok(save_edition(self->context, rivals_scene->path, 2, rivals_scene->shard_size));
            /* It cannot get the folder's lock from the save that is calling it. */
            assert_true(rivals_status == WW_OK ||
                        (rivals_status == WW_ERR_TIMEOUT && rivals_scene->shard_size));
            int found = edition_at(self->context, rivals_scene->path);
            assert_true(found == 2 || (found == 3 && rivals_status == WW_OK));
            overtaken += found == 2 && rivals_status == WW_OK;
            assert_string_equal(listing("d"), rivals_scene->files);
        }
        assert_true(overtaken >= 4);
    }
    ww_context_destroy(rivals_context);
}

static atomic_bool saves_ended;

static void *save_many_times(void *context) {
    ww_status status = WW_OK;
    for (int number = 2; number < 100 && status == WW_OK; number++) {
        status = save_edition(context, "d", number, 1);
    }
    saves_ended = true;
    return status == WW_OK ? context : NULL;
}

static void a_reader_that_races_saves_gets_one_checkpoint(void **state) {
    rig *self = *state;
    plan_steps((step_plan){.no_flushes = true});
    assert_ok(save_edition(self->context, "d", 1, 1));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, save_many_times, self->context), 0);
    int wrong = 0;
    while (!saves_ended) {
        ww_model *model = NULL;
        ww_status status = ww_model_open(&model, "d");
        wrong += status == WW_OK ? ww_model_verify(self->context, model, NULL, NULL, NULL) != WW_OK
                                 : !strstr(ww_error_message(), "load it between saves");
        ww_model_close(model);
    }
    void *result = NULL;
    pthread_join(thread, &result);
    assert_non_null(result);
    assert_int_equal(wrong, 0);
}

/* Moves every other tensor to the device. */
static buffer spread(const rig *self, edition *made) {
    buffer memory = buffer_new(self, true, sizeof made->bytes);
    assert_ok(ww_memory_copy(self->context, memory.start, made->bytes, sizeof made->bytes));
    for (size_t t = 0; t < TENSORS; t += 2) {
        made->tensors[t].data = memory.start + (t * MOST_BYTES);
    }
    return memory;
}

static uint64_t bytes_reported(const rig *self) {
    uint64_t bytes = 0;
    for (ww_path path = 0; ww_path_name(path); path++) {
        bytes += ww_report_bytes(self->options.report, path);
    }
    return bytes;
}

static void data_is_aligned_and_metadata_is_the_callers(void **state) {
    rig *self = *state;
    edition made;
    make_edition(&made, 5);
    buffer memory = spread(self, &made);
    const ww_metadata metadata[] = {{TEXT("warpway.crc32c"), TEXT("stale")},
                                    {TEXT("a\0b"), TEXT("\"\n")}};
    ww_save_options options = {sizeof options, 0, metadata, 2, "pt", &self->options, false};
    assert_ok(ww_save(self->context, "m", made.tensors, TENSORS, &options));
    assert_int_equal(bytes_reported(self), 12008);
    assert_int_equal(edition_at(self->context, "m"), 5);
    ww_model *model = NULL;
    assert_ok(ww_model_open(&model, "m"));
    assert_int_equal(ww_model_tensor(model, 0)->offset, 4096);
    for (size_t t = 0; t < TENSORS; t++) {
        const ww_tensor *tensor = ww_model_tensor(model, t);
        assert_int_equal(tensor->offset % (ww_dtype_bits(tensor->dtype) / 8), 0);
    }
    const ww_shard *shard = ww_model_shard(model, 0);
    assert_true(shard->has_checksums && shard->metadata_count == 1);
    assert_memory_equal(shard->metadata[0].key.text, "a\0b", 4);
    ww_model_close(model);
    buffer_free(&memory);
}

static atomic_bool held;

static void hold(void) {
    while (held) {
        usleep(1000);
    }
}

static void an_asynchronous_save_returns_before_any_step(void **state) {
    rig *self = *state;
    edition made;
    make_edition(&made, 1);
    buffer memory = spread(self, &made);
    held = true;
    plan_steps((step_plan){.at = 1, .run = hold});
    ww_saving *saving = NULL;
    ww_save_options options = {.size = sizeof options, .io = &self->options};
    assert_ok(ww_save_start(&saving, self->context, "m", made.tensors, TENSORS, &options));
    buffer_clear(&memory);
    memset(&made, 0, sizeof made);
    ww_status polled = ww_saving_wait(saving, 0);
    ww_status waited = ww_saving_wait(saving, 0.01);
    size_t files = strlen(listing("."));
    held = false;
    assert_true(polled == WW_PENDING && waited == WW_PENDING && files == 0);
    assert_ok(ww_saving_wait(saving, WW_FOREVER));
    assert_ok(ww_saving_wait(saving, 0));
    ww_saving_destroy(saving);
    assert_int_equal(bytes_reported(self), 12008);
    assert_int_equal(edition_at(self->context, "m"), 1);
    buffer_free(&memory);
}

static void what_exceeds_the_budget_is_written_first(void **state) {
    rig *self = *state;
    const uint64_t budgets[] = {1, 7, 3000, 5008, 12007, 12008};
    for (size_t i = 0; i < COUNT(budgets); i++) {
        rig_reopen(self, (ww_context_options){.snapshot_size = budgets[i]});
        rig_clear_report(self);
        edition made;
        make_edition(&made, (int)i);
        buffer memory = spread(self, &made);
        ww_saving *saving = NULL;
        ww_save_options options = {
            .size = sizeof options, .shard_size = 7500, .io = &self->options};
        assert_ok(ww_save_start(&saving, self->context, "d", made.tensors, TENSORS, &options));
        assert_int_equal(bytes_reported(self), 12008 - budgets[i]);
        buffer_clear(&memory);
        memset(&made, 0, sizeof made);
        ww_saving_destroy(saving);
        assert_int_equal(edition_at(self->context, "d"), i);
        buffer_free(&memory);
    }
}

static void saves_land_in_order_and_failures_surface(void **state) {
    rig *self = *state;
    const char *const paths[] = {"m", "absent/m", "m"};
    ww_saving *savings[3] = {0};
    edition made;
    for (int i = 0; i < 3; i++) {
        make_edition(&made, i);
        assert_ok(ww_save_start(&savings[i], self->context, paths[i], made.tensors, TENSORS, NULL));
    }
    assert_ok(save_edition(self->context, "m", 7, 0));
    for (int i = 0; i < 3; i++) {
        assert_status(ww_saving_wait(savings[i], WW_FOREVER), i == 1 ? WW_ERR_NOT_FOUND : WW_OK,
                      "absent/m: not saved");
        ww_saving_destroy(savings[i]);
    }
    assert_int_equal(edition_at(self->context, "m"), 7);
}

static void a_draft_takes_parts_from_several_contexts(void **state) {
    rig *self = *state;
    ww_context *host = NULL;
    assert_ok(ww_context_create(
        &host, &(ww_context_options){.size = sizeof(ww_context_options), .device = "cpu"}));
    edition made;
    make_edition(&made, 4);
    buffer memory = spread(self, &made);
    ww_draft *draft = NULL;
    assert_ok(ww_draft_create(&draft, host, "m", made.tensors, TENSORS, NULL));
    for (size_t part = 0; part < 3; part++) {
        ww_source sources[TENSORS];
        for (size_t t = 0; t < TENSORS; t++) {
            uint64_t begin = sizes[t] * part / 3;
            sources[t] = (ww_source){t, (const char *)made.tensors[t].data + begin,
                                     (sizes[t] * (part + 1) / 3) - begin};
        }
        assert_ok((part == 1 ? ww_draft_write : ww_draft_snapshot)(draft, self->context, sources,
                                                                   TENSORS, NULL));
    }
    buffer_clear(&memory);
    assert_ok(ww_draft_commit(draft, NULL));
    assert_status(ww_draft_commit(draft, NULL), WW_ERR_INVALID, "has ended");
    ww_draft_destroy(draft);

    assert_ok(ww_draft_create(&draft, host, "m", made.tensors, TENSORS, NULL));
    assert_ok(ww_draft_write(draft, host, &(ww_source){2, made.bytes, 9}, 1, NULL));
    assert_status(ww_draft_commit(draft, NULL), WW_ERR_INVALID, "\"wide\" was given 9 of its 4000");
    ww_draft_destroy(draft);
    assert_ok(ww_draft_create(&draft, host, "m", made.tensors, TENSORS, NULL));
    assert_status(ww_draft_write(draft, host, &(ww_source){3, made.bytes, 8}, 1, NULL),
                  WW_ERR_INVALID, "\"last\": 8 bytes were given where 7 are left");
    ww_draft_destroy(draft);
    assert_int_equal(edition_at(self->context, "m"), 4);
    assert_string_equal(listing("."), "m ");
    ww_context_destroy(host);
    buffer_free(&memory);
}

static bool cancel(void *user, uint64_t done, uint64_t total) {
    *(uint64_t *)user = total;
    return done < total;
}

static void a_canceled_save_leaves_the_old_checkpoint(void **state) {
    rig *self = *state;
    assert_ok(save_edition(self->context, "m", 1, 0));
    edition made;
    make_edition(&made, 2);
    uint64_t total = 0;
    ww_io_options io = {.size = sizeof io, .progress = cancel, .progress_user = &total};
    ww_save_options options = {.size = sizeof options, .io = &io};
    assert_status(ww_save(self->context, "m", made.tensors, TENSORS, &options), WW_ERR_CANCELED,
                  "m: not saved");
    assert_int_equal(total, 12008);
    assert_int_equal(edition_at(self->context, "m"), 1);
    assert_string_equal(listing("."), "m ");
}

static void bad_descriptions_are_refused_before_any_step(void **state) {
    rig *self = *state;
    static const uint64_t shape[65] = {3, UINT64_MAX / 2};
    const struct {
        ww_save_tensor tensor;
        const char *words;
    } cases[] = {
        {{TEXT("a"), WW_DTYPE_U8, 1, shape, "123"}, "two tensors are named \"a\""},
        {{TEXT("__metadata__"), WW_DTYPE_U8, 1, shape, "123"}, "reserves the name"},
        {{TEXT("\xC0\x80"), WW_DTYPE_U8, 1, shape, "123"}, "\"\\xc0\\x80\" is not valid UTF-8"},
        {{{NULL, 1}, WW_DTYPE_U8, 1, shape, "123"}, "a tensor's name is NULL"},
        {{TEXT("b"), WW_DTYPE_U8, 1, shape, NULL}, "\"b\": the data is NULL"},
        {{TEXT("b"), WW_DTYPE_U8, 1, NULL, "123"}, "shape of tensor \"b\" is NULL"},
        {{TEXT("b"), WW_DTYPE_F4, 1, shape, "123"}, "not a whole number of bytes"},
        {{TEXT("b"), WW_DTYPE_U8, 3, shape, "123"}, "overflows"},
        {{TEXT("b"), WW_DTYPE_U8, 65, shape, "123"}, "more than 64 dimensions"},
        // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
        {{TEXT("b"), WW_DTYPE_Q2_0 + 1, 1, shape, "123"}, "unknown dtype"},
        {{TEXT("b"), WW_DTYPE_Q4_0, 1, shape, "123"}, "is Q4_0, which safetensors lacks"},
    };
    plan_steps((step_plan){0});
    ww_save_tensor tensors[2] = {cases[0].tensor};
    for (size_t i = 0; i < COUNT(cases); i++) {
        tensors[1] = cases[i].tensor;
        assert_status(ww_save(self->context, "m", tensors, 2, NULL), WW_ERR_INVALID,
                      cases[i].words);
    }
    ww_metadata metadata[] = {{TEXT("k"), TEXT("1")}, {TEXT("k"), TEXT("2")}};
    ww_save_options options = {sizeof options, 5, metadata, 2, NULL, NULL, false};
    assert_status(ww_save(self->context, "m", tensors, 1, &options), WW_ERR_INVALID, "\"k\" twice");
    assert_status(ww_save(self->context, "m", NULL, 0, &options), WW_ERR_INVALID, "no tensors");
    /* Each of these takes six bytes in JSON. */
    metadata[1] = (ww_metadata){TEXT("long"), {calloc(17000000, 1), 17000000}};
    assert_status(ww_save(self->context, "m", tensors, 1, &options), WW_ERR_INVALID,
                  "safetensors allows 100000000");
    free((void *)metadata[1].value.text);
    assert_int_equal(steps.count, 0);
}

static void more_shards_than_descriptors(void **state) {
    rig *self = *state;
    enum {
        SHARDS = 300
    };
    static char labels[SHARDS][8];
    static ww_save_tensor tensors[SHARDS];
    for (int i = 0; i < SHARDS; i++) {
        size_t size = (size_t)snprintf(labels[i], sizeof labels[i], "t%d", i);
        tensors[i] = (ww_save_tensor){{labels[i], size}, WW_DTYPE_U64, 0, NULL, labels[i]};
    }
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, limit.rlim_max});
    plan_steps((step_plan){.no_flushes = true});
    ww_save_options options = {.size = sizeof options, .shard_size = 8};
    ww_status status = ww_save(self->context, "d", tensors, SHARDS, &options);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_ok(status);
    ww_model *model = NULL;
    size_t checked = 0;
    assert_ok(ww_model_open(&model, "d"));
    assert_ok(ww_model_verify(self->context, model, NULL, NULL,
                              &(ww_load_options){sizeof(ww_load_options), 0, &checked, NULL}));
    assert_true(checked == SHARDS && ww_model_shard_count(model) == SHARDS);
    ww_model_close(model);
}

static void a_flipped_bit_names_the_tensor(void **state) {
    rig *self = *state;
    assert_ok(save_edition(self->context, "m", 1, 0));
    flip_bit("m", 4096 + 4000 + 2999, 7);
    ww_model *model = NULL;
    ww_weights *weights = NULL;
    assert_ok(ww_model_open(&model, "m"));
    assert_status(ww_model_load(&weights, self->context, model, NULL, 0, NULL), WW_ERR_CHECKSUM,
                  "m: tensor \"half\" does not match its checksum");
    assert_status(ww_model_verify(self->context, model, NULL, NULL, NULL), WW_ERR_CHECKSUM,
                  "\"half\"");
    assert_status(ww_model_convert(self->context, model, "n", NULL), WW_ERR_CHECKSUM, "\"half\"");
    assert_string_equal(listing("."), "m ");
    size_t checked = 9;
    unsigned char part[2999];
    ww_load_options options = {.size = sizeof options, .checked = &checked};
    assert_ok(
        ww_model_load_into(self->context, model, &(ww_target){1, part, 1, 2999}, 1, &options));
    assert_int_equal(checked, 0);
    options.verify = WW_SWITCH_OFF;
    assert_ok(ww_model_load(&weights, self->context, model, NULL, 0, &options));
    ww_weights_free(weights);
    ww_model_close(model);
}

static void no_flipped_bit_of_a_header_goes_unnoticed(void **state) {
    rig *self = *state;
    const ww_save_tensor tensors[] = {
        {TEXT("none"), WW_DTYPE_F32, 2, (const uint64_t[]){0, 4}, NULL},
        {TEXT("some"), WW_DTYPE_U8, 1, (const uint64_t[]){3}, "123"}};
    const ww_metadata step = {TEXT("step"), TEXT("1000")};
    ww_save_options options = {sizeof options, 100, &step, 1, "pt", NULL, false};
    assert_ok(ww_save(self->context, "d", tensors, COUNT(tensors), &options));
    assert_int_equal(rename("d/model-00001-of-00001.safetensors", "m"), 0);
    remove_folder("d");
    char header[4097] = {0};
    int descriptor = open("m", O_RDONLY);
    assert_int_equal(pread(descriptor, header, 4096, 0), 4096);
    close(descriptor);
    uint64_t end = (uint64_t)(strrchr(header + 8, '}') + 1 - header);
    for (uint64_t bit = 0; bit < 8 * end; bit += on_gpu ? 11 : 1) {
        flip_bit("m", bit / 8, (int)(bit % 8));
        ww_model *model = NULL;
        if (ww_model_open(&model, "m") == WW_OK) {
            assert_status(ww_model_verify(self->context, model, NULL, NULL, NULL), WW_ERR_CHECKSUM,
                          "--no-verify");
        }
        ww_model_close(model);
        flip_bit("m", bit / 8, (int)(bit % 8));
    }
}

static int tear_down(void **state) {
    plan_steps((step_plan){0});
    return rig_tear_down(state);
}

#define SAVE_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, tear_down)

int main(int argc, char **argv) {
    support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        SAVE_TEST(data_is_aligned_and_metadata_is_the_callers),
        SAVE_TEST(bad_descriptions_are_refused_before_any_step),
        SAVE_TEST(nothing_is_relied_on_before_it_is_flushed),
        SAVE_TEST(a_kill_at_any_step_leaves_one_whole_checkpoint),
        SAVE_TEST(a_failure_at_any_step_says_which_checkpoint_is_there),
        SAVE_TEST(another_save_at_any_step_neither_harms_nor_mixes),
        SAVE_TEST(a_reader_that_races_saves_gets_one_checkpoint),
        SAVE_TEST(an_asynchronous_save_returns_before_any_step),
        SAVE_TEST(what_exceeds_the_budget_is_written_first),
        SAVE_TEST(saves_land_in_order_and_failures_surface),
        SAVE_TEST(a_draft_takes_parts_from_several_contexts),
        SAVE_TEST(a_canceled_save_leaves_the_old_checkpoint),
        SAVE_TEST(more_shards_than_descriptors),
        SAVE_TEST(a_flipped_bit_names_the_tensor),
        SAVE_TEST(no_flipped_bit_of_a_header_goes_unnoticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
