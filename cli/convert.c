/* warpway convert */
#include "cli.h"
#include "json.h"

#include <string.h>

typedef struct conversion {
    ww_context *context;
    ww_model *source;
    ww_report *report;
    size_t checked;
    double seconds;
} conversion;

static ww_status convert(conversion *self, const arguments *given) {
    double start = seconds_now();
    ww_status status = ww_model_open(&self->source, given->models[0]);
    if (status == WW_OK) {
        status = ww_report_create(&self->report);
    }
    if (status != WW_OK) {
        return status;
    }
    ww_io_options io = WW_OPTIONS(ww_io_options);
    io.report = self->report;
    ww_load_options options = WW_OPTIONS(ww_load_options);
    options.verify = given->no_verify ? WW_SWITCH_OFF : WW_SWITCH_ON;
    options.checked = &self->checked;
    options.io = &io;
    status = ww_model_convert(self->context, self->source, given->models[1], given->shard_size,
                              &options);
    self->seconds = seconds_now() - start;
    return status;
}

static void json_conversion(const conversion *self, const char *path) {
    json_object(NULL);
    json_text("device", ww_context_device(self->context));
    json_text("path", path);
    json_integer("tensor_count", ww_model_tensor_count(self->source));
    json_integer("bytes", model_bytes(self->source));
    json_integer("checked", self->checked);
    json_real("seconds", self->seconds);
    json_report(self->report);
    json_object_end();
}

static void print_conversion(const conversion *self, const char *path) {
    size_t count = ww_model_tensor_count(self->source);
    printf("Saved %zu tensor%s, %s, as ", count, count == 1 ? "" : "s",
           ww_size_format(model_bytes(self->source)).text);
    print_text(stdout, path, strlen(path));
    printf(" in %.3f s\nChecksums of the source: %zu of %zu checked\n"
           "Read and written through %s:\n",
           self->seconds, self->checked, count, ww_context_device(self->context));
    print_report(self->report);
}

static int run(const arguments *given) {
    conversion self = {0};
    int status = open_context(&self.context, given);
    if (status == EXIT_DONE && convert(&self, given) != WW_OK) {
        status = fail_library(given);
    }
    if (status == EXIT_DONE) {
        (given->json ? json_conversion : print_conversion)(&self, given->models[1]);
    }
    ww_report_destroy(self.report);
    ww_model_close(self.source);
    ww_context_destroy(self.context);
    return status;
}

const command convert_command = {
    "convert",
    "SRC DST",
    2,
    2,
    "rewrite a model, aligned and with checksums",
    "SRC is a safetensors file, a shard index or a folder. DST is a file, or with\n"
    "--shard-size a folder. It may be SRC, and is replaced whole or not at all.\n"
    "In a folder, that replaces model.safetensors.index.json, the shards that it lists\n"
    "there, model.safetensors and model-N-of-M.safetensors. Other files stay, even SRC.\n"
    "It refuses to destroy a tensor that SRC's index leaves out or, if SRC lies in DST,\n"
    "a file that it did not read.\n"
    "Example: warpway convert model.safetensors out --shard-size 5GB",
    "dvSkjh",
    run};
