/* What a crash, a failure or a rival at each step of a save leaves behind. */
#include "edition.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* With the last tensor first, so that the chunks must be sorted too. */
static ww_status pack_edition(ww_context *context, const char *path, int number) {
    edition made;
    make_edition(&made, number);
    ww_io_options io = {.size = sizeof io, .via = "staged"};
    ww_save_options options = {.size = sizeof options, .pack = true};
    ww_draft *draft = NULL;
    ww_status status = ww_draft_create(&draft, context, path, made.tensors, TENSORS, &options);
    for (size_t t = TENSORS; t-- > 0 && status == WW_OK;) {
        status = ww_draft_write(draft, context, &(ww_source){t, made.bytes[t], edition_sizes[t]}, 1,
                                &io);
    }
    status = status == WW_OK ? ww_draft_commit(draft, &io) : status;
    ww_draft_destroy(draft);
    return status;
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

int main(int argc, char **argv) {
    support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        SAVE_TEST(nothing_is_relied_on_before_it_is_flushed),
        SAVE_TEST(a_kill_at_any_step_leaves_one_whole_checkpoint),
        SAVE_TEST(a_failure_at_any_step_says_which_checkpoint_is_there),
        SAVE_TEST(another_save_at_any_step_neither_harms_nor_mixes),
        SAVE_TEST(a_reader_that_races_saves_gets_one_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
