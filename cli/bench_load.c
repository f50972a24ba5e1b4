/* warpway bench load */
#include "ceilings.h"
#include "json.h"
#include "synthetic.h"
#include "trial.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const char *const vias[] = {"auto", "staged", "mapped", "direct", "cufile"};
#define VIA_COUNT (sizeof vias / sizeof *vias)

typedef struct bench {
    const arguments *given;
    subject subject;
    double link_rate;
    double disk_rates[CEILING_DISK_WAYS];
    trial trials[2 * VIA_COUNT];
    size_t trial_count;
} bench;

/* A signal ends the run between two loads, so that a generated model is still removed. */
static volatile sig_atomic_t interrupted;

static void on_signal(int number) {
    interrupted = 1;
    signal(number, SIG_DFL);
}

static double disk_rate(const bench *self) {
    double best = 0;
    for (unsigned way = 0; way < CEILING_DISK_WAYS; way++) {
        best = self->disk_rates[way] > best ? self->disk_rates[way] : best;
    }
    return best;
}

static double rate_of(const bench *self, double seconds) {
    return (double)model_bytes(self->subject.model) / seconds;
}

static double ceiling_of(const bench *self, const trial *entry) {
    return entry->cold ? disk_rate(self) : self->link_rate;
}

static bool any_ran(const bench *self) {
    bool ran = false;
    for (size_t i = 0; i < self->trial_count; i++) {
        ran |= self->trials[i].runs > 0;
    }
    return ran;
}

static bool all_verified(const bench *self) {
    bool wrong = false;
    for (size_t i = 0; i < self->trial_count; i++) {
        wrong |= self->trials[i].wrong;
    }
    return !wrong;
}

static ww_status run_trials(bench *self, bool cold) {
    const arguments *given = self->given;
    for (size_t v = 0; v < (given->via ? 1 : VIA_COUNT); v++) {
        trial *entry = &self->trials[self->trial_count++];
        *entry = (trial){.via = given->via ? given->via : vias[v], .cold = cold};
        /* cuFile's first use starts its driver. */
        size_t untimed = strcmp(entry->via, "cufile") == 0;
        for (size_t run = 0; run < given->repeat + untimed && !*entry->refusal && !interrupted;
             run++) {
            ww_status status = trial_run(entry, &self->subject);
            if (status != WW_OK) {
                return status;
            }
            entry->runs = run < untimed ? 0 : entry->runs;
        }
    }
    return WW_OK;
}

static ww_status measure(bench *self) {
    ww_status status = ceiling_link(&self->link_rate, self->subject.context);
    if (status == WW_OK && strcmp(self->given->cache, "cold") != 0) {
        status = run_trials(self, false);
    }
    if (status == WW_OK && strcmp(self->given->cache, "cached") != 0 && !self->subject.in_memory) {
        for (unsigned way = 0; way < CEILING_DISK_WAYS && !interrupted; way++) {
            self->disk_rates[way] = ceiling_disk(self->subject.model, way);
        }
        status = run_trials(self, true);
    }
    return status;
}

static void json_trial(const bench *self, const trial *entry) {
    json_object(NULL);
    json_text("via", entry->via);
    json_text("cache", entry->cold ? "cold" : "cached");
    if (*entry->refusal) {
        json_text("unavailable", entry->refusal);
    } else {
        json_array("seconds");
        for (size_t run = 0; run < entry->runs; run++) {
            json_real(NULL, entry->seconds[run]);
        }
        json_array_end();
        json_real("bytes_per_second", rate_of(self, trial_median(entry)));
        json_integer("host_staging_bytes", entry->host_staging);
        json_integer("gpu_staging_bytes", entry->gpu_staging);
        json_bool("verified", !entry->wrong);
        json_report(entry->report);
    }
    json_object_end();
}

static void json_bench(const bench *self) {
    json_object(NULL);
    json_text("device", ww_context_device(self->subject.context));
    json_text("device_description", ww_context_description(self->subject.context));
    json_integer("bytes", model_bytes(self->subject.model));
    json_integer("tensor_count", ww_model_tensor_count(self->subject.model));
    json_object("ceilings");
    if (self->link_rate > 0) {
        json_real("link_bytes_per_second", self->link_rate);
    }
    if (disk_rate(self) > 0) {
        json_real("disk_bytes_per_second", disk_rate(self));
    }
    json_object_end();
    json_array("results");
    for (size_t i = 0; i < self->trial_count; i++) {
        json_trial(self, &self->trials[i]);
    }
    json_array_end();
    json_bool("verified", all_verified(self));
    json_object_end();
}

static void print_trial(const bench *self, const trial *entry) {
    printf("%-7s %-7s ", entry->cold ? "cold" : "cached", entry->via);
    if (*entry->refusal) {
        printf("%s\n", entry->refusal);
        return;
    }
    double rate = rate_of(self, trial_median(entry));
    char share[16] = "-";
    if (ceiling_of(self, entry) > 0) {
        snprintf(share, sizeof share, "%.0f%%", 100 * rate / ceiling_of(self, entry));
    }
    printf("%8.3f %7.2f %7.2f %8s %8s ", trial_median(entry), rate / 1e9,
           rate_of(self, trial_best(entry)) / 1e9, share,
           ww_size_format(entry->host_staging + entry->gpu_staging).text);
    for (ww_path path = 0; ww_path_name(path); path++) {
        if (ww_report_bytes(entry->report, path) > 0) {
            printf(" %s", ww_path_name(path));
        }
    }
    puts(entry->wrong ? "  WRONG BYTES" : "");
}

static void print_bench(const bench *self) {
    const subject *model = &self->subject;
    printf("%zu tensors, %s, into %s (%s)\n", ww_model_tensor_count(model->model),
           ww_size_format(model_bytes(model->model)).text, ww_context_device(model->context),
           ww_context_description(model->context));
    if (self->link_rate > 0) {
        printf("Ceiling when cached: %.2f GB/s, pinned host memory to GPU\n",
               self->link_rate / 1e9);
    }
    if (disk_rate(self) > 0) {
        printf("Ceiling when cold: %.2f GB/s, O_DIRECT reads\n", disk_rate(self) / 1e9);
    }
    puts("\ncache   via     median s    GB/s    best  ceiling  staging  paths taken");
    for (size_t i = 0; i < self->trial_count; i++) {
        print_trial(self, &self->trials[i]);
    }
    printf("\nVerified: %s. Times run from opening the model until staging memory is released;\n"
           "starting CUDA and cuFile is not counted.\n",
           all_verified(self) ? "yes, every tensor of every load" : "NO");
}

static int bench_model(bench *self) {
    const arguments *given = self->given;
    int status = subject_open(&self->subject, given);
    if (status != EXIT_DONE) {
        return status;
    }
    if (self->subject.in_memory && strcmp(given->cache, "cold") == 0) {
        return fail(given, EXIT_FAILED,
                    "the model's file system is in memory, so it is never cold");
    }
    if (measure(self) != WW_OK) {
        return fail_library(given);
    }
    if (interrupted) {
        return fail(given, EXIT_FAILED, "interrupted");
    }
    if (!any_ran(self)) {
        return fail(given, EXIT_FAILED, "%s", self->trials[0].refusal);
    }
    (given->json ? json_bench : print_bench)(self);
    return all_verified(self) ? EXIT_DONE : EXIT_FAILED;
}

static int bench_generated_model(bench *self) {
    const arguments *given = self->given;
    static char folder[PATH_MAX];
    static const char *const paths[] = {folder};
    snprintf(folder, sizeof folder, "%s/warpway-bench-XXXXXX", given->folder);
    bool made = mkdtemp(folder) != NULL;
    int error =
        made ? synthetic_write(folder, given->size, given->small_tensors, &interrupted) : errno;
    self->subject.paths = paths;
    self->subject.path_count = 1;
    int status = EXIT_DONE;
    if (interrupted) {
        status = fail(given, EXIT_FAILED, "interrupted");
    } else if (error) {
        status = fail(given, EXIT_FAILED, "%s: cannot write a model there: %s; use --dir",
                      given->folder, strerror(error));
    } else {
        status = bench_model(self);
    }
    if (made) {
        synthetic_remove(folder);
    }
    return status;
}

static int run(const arguments *given) {
    bench self = {.given = given,
                  .subject = {.paths = given->models, .path_count = given->model_count}};
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    signal(SIGHUP, on_signal);
    int status = open_context(&self.subject.context, given);
    if (status == EXIT_DONE) {
        status = given->model_count ? bench_model(&self) : bench_generated_model(&self);
    }
    for (size_t i = 0; i < self.trial_count; i++) {
        ww_report_destroy(self.trials[i].report);
    }
    subject_close(&self.subject);
    return status;
}

const command bench_load_command = {
    "bench load",
    "[MODEL...]",
    0,
    SIZE_MAX,
    "time loads on each path beside the machine's ceilings",
    "Without MODEL it generates one, and removes it afterwards. Every load is verified.\n"
    "A load is timed from opening the model until its staging memory is released;\n"
    "starting CUDA and cuFile is not counted.",
    "dvcrsnfjh",
    run};
