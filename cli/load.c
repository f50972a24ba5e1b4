/* warpway load */
#include "cli.h"
#include "json.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct load {
    ww_context *context;
    ww_model *model;
    ww_weights *weights;
    ww_report *report;
    uint32_t *digests; /* for each of the model's tensors, if asked for */
    size_t tensors;
    size_t checked;
    uint64_t bytes;
    double start_up_seconds;
    double start;
    double seconds;
} load;

static bool draw_progress(void *user, uint64_t done, uint64_t total) {
    enum {
        WIDTH = 30
    };
    const load *self = user;
    double share = total ? (double)done / (double)total : 1;
    fputs("\r[", stderr);
    for (int i = 0; i < WIDTH; i++) {
        fputc(i < (int)(share * WIDTH) ? '#' : '.', stderr);
    }
    fprintf(stderr, "] %3d%%  %s of %s  %.2f GB/s\033[K", (int)(100 * share),
            ww_size_format(done).text, ww_size_format(total).text,
            (double)done / (seconds_now() - self->start) / 1e9);
    return true;
}

static ww_status read_model(load *self, const arguments *given) {
    self->start = seconds_now();
    ww_status status = ww_model_open_paths(&self->model, given->models, given->model_count);
    if (status == WW_OK) {
        status = ww_report_create(&self->report);
    }
    if (status != WW_OK) {
        return status;
    }
    ww_io_options options = WW_OPTIONS(ww_io_options);
    options.report = self->report;
    options.progress = isatty(STDERR_FILENO) && !given->json ? draw_progress : NULL;
    options.progress_user = self;
    ww_load_options loading = WW_OPTIONS(ww_load_options);
    loading.verify = given->no_verify ? WW_SWITCH_OFF : WW_SWITCH_ON;
    loading.checked = &self->checked;
    loading.io = &options;
    status = ww_model_load(&self->weights, self->context, self->model, given->tensors,
                           given->tensor_count, &loading);
    self->seconds = seconds_now() - self->start;
    if (options.progress) {
        fputs("\r\033[K", stderr);
    }
    return status;
}

static int take_stock(load *self, const arguments *given) {
    size_t count = ww_model_tensor_count(self->model);
    if (given->digest && !(self->digests = calloc(count + 1, sizeof *self->digests))) {
        return fail(given, EXIT_FAILED, "out of memory");
    }
    for (size_t i = 0; i < count; i++) {
        const void *data = ww_weights_data(self->weights, i);
        uint64_t bytes = ww_model_tensor(self->model, i)->bytes;
        if (!data) {
            continue;
        }
        self->tensors++;
        self->bytes += bytes;
        if (self->digests &&
            ww_memory_crc32c(&self->digests[i], self->context, data, bytes) != WW_OK) {
            return fail_library(given);
        }
    }
    return EXIT_DONE;
}

static void json_load(const load *self) {
    json_object(NULL);
    json_text("device", ww_context_device(self->context));
    json_text("device_description", ww_context_description(self->context));
    json_integer("bytes", self->bytes);
    json_real("seconds", self->seconds);
    json_real("start_up_seconds", self->start_up_seconds);
    json_integer("checked", self->checked);
    json_report(self->report);
    json_array("tensors");
    for (size_t i = 0; i < ww_model_tensor_count(self->model); i++) {
        if (!ww_weights_data(self->weights, i)) {
            continue;
        }
        json_object(NULL);
        json_tensor(ww_model_tensor(self->model, i));
        if (self->digests) {
            char digits[9];
            snprintf(digits, sizeof digits, "%08x", self->digests[i]);
            json_text("crc32c", digits);
        }
        json_object_end();
    }
    json_array_end();
    json_object_end();
}

static void print_load(const load *self) {
    for (size_t i = 0; self->digests && i < ww_model_tensor_count(self->model); i++) {
        if (ww_weights_data(self->weights, i)) {
            ww_string name = ww_model_tensor(self->model, i)->name;
            printf("%08x  ", self->digests[i]);
            print_text(stdout, name.text, name.size);
            putchar('\n');
        }
    }
    printf("Loaded %zu tensor%s, %s, in %.3f s (%.2f GB/s)\nDevice: %s (%s), started in %.3f s\n",
           self->tensors, self->tensors == 1 ? "" : "s", ww_size_format(self->bytes).text,
           self->seconds, (double)self->bytes / self->seconds / 1e9,
           ww_context_device(self->context), ww_context_description(self->context),
           self->start_up_seconds);
    if (self->checked > 0) {
        printf("Checksums: %zu of %zu checked, and good\n", self->checked, self->tensors);
    } else {
        puts("Checksums: none checked");
    }
    print_report(self->report);
}

static int run(const arguments *given) {
    load self = {.start = seconds_now()};
    int status = open_context(&self.context, given);
    self.start_up_seconds = seconds_now() - self.start;
    if (status == EXIT_DONE) {
        status = read_model(&self, given) == WW_OK ? take_stock(&self, given) : fail_library(given);
    }
    if (status == EXIT_DONE) {
        (given->json ? json_load : print_load)(&self);
    }
    free(self.digests);
    ww_weights_free(self.weights);
    ww_report_destroy(self.report);
    ww_model_close(self.model);
    ww_context_destroy(self.context);
    return status;
}

const command load_command = {"load",
                              "MODEL...",
                              1,
                              SIZE_MAX,
                              "load a model, and say which paths it took and why",
                              "Example: warpway load ./llama --device cuda:1 --digest",
                              "dvtgkjh",
                              run};
