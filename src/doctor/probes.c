/* A real get and put on each path. */
#include "base/numbers.h"
#include "core/context.h"
#include "doctor/doctor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/memory.h>

/* A GPU page, so that the buffer is never why DMA is missed. */
#define ALIGNMENT (64 * WW_KIB)

typedef struct candidate {
    ww_path path;
    const char *needs[13]; /* the subjects of the findings that bear on it, gravest first */
    const char *remedy;    /* when none of them has one */
} candidate;

static const candidate candidates[] = {
    {WW_PATH_CUFILE,
     {"driver", "device", "cufile", "cufile.json", "drive", "file system", "udev", "O_DIRECT",
      "nvidia-fs", "p2pdma", "iommu", "acs"},
     "set CUFILE_LOGFILE_PATH to a file and CUFILE_LOGGING_LEVEL=DEBUG, run this again, and read "
     "cuFile's log"},
    {WW_PATH_MAPPED, {"device"}, "use staged, which reads the same page cache"},
    {WW_PATH_DIRECT, {"device", "O_DIRECT", "io_uring"}, "use staged, which needs no O_DIRECT"},
    {WW_PATH_STAGED, {"device"}, "look for faults of the drive or the GPU in dmesg"},
};

typedef struct trial {
    ww_context *context;
    ww_operation operation;
    ww_io_options options;
    ww_sample *sample;
    ww_endpoint endpoint;
    void *allocation;
    uint64_t *opposite; /* of the sample, in every bit */
    uint64_t *arrived;
} trial;

static ww_status move_and_compare(trial *self) {
    const ww_sample *sample = self->sample;
    bool put = self->operation == WW_PUT;
    for (size_t i = 0; i < WW_COUNT(sample->bytes); i++) {
        self->opposite[i] = ~sample->bytes[i];
    }
    WW_TRY(ww_report_create(&self->options.report));
    WW_TRY(ww_file_open(&self->endpoint, self->context, sample->name,
                        put ? WW_ACCESS_WRITE : WW_ACCESS_READ));
    WW_TRY(ww_memory_alloc(&self->allocation, self->context, sample->size + ALIGNMENT));
    char *memory = (char *)self->allocation + (-(uintptr_t)self->allocation % ALIGNMENT);
    WW_TRY(ww_memory_copy(self->context, memory, self->opposite, sample->size));
    ww_address start = {self->endpoint, 0};
    if (put) {
        WW_TRY(ww_put(self->context, start, memory, sample->size, &self->options));
        WW_TRY(ww_endpoint_flush(self->context, self->endpoint));
        WW_TRY(ww_sample_read(self->arrived, sample));
    } else {
        WW_TRY(ww_get(self->context, memory, start, sample->size, &self->options));
        WW_TRY(ww_memory_copy(self->context, self->arrived, memory, sample->size));
    }
    if (memcmp(self->arrived, put ? self->opposite : sample->bytes, sample->size) != 0) {
        return ww_fail(WW_ERR_IO, "the wrong bytes arrived; unless the file was being written, do "
                                  "not use this path here");
    }
    return WW_OK;
}

/* The last error, without the file's name and the advice that suit only a user's own call. */
static void describe_failure(char found[WW_FINDING_TEXT], const ww_sample *sample) {
    static const char lead[] = " path cannot run: ";
    const char *message = ww_error_message();
    size_t name_size = strlen(sample->name);
    if (strncmp(message, sample->name, name_size) == 0 && message[name_size] == ':') {
        message += name_size + strspn(message + name_size, ": ");
    }
    const char *reason = strstr(message, lead);
    snprintf(found, WW_FINDING_TEXT, "%s", reason ? reason + strlen(lead) : message);
    char *advice = strstr(found, "; auto would take another");
    if (advice) {
        *advice = '\0';
    }
}

static void describe_success(char found[WW_FINDING_TEXT], ww_probe *probe, const trial *self) {
    const ww_report *report = self->options.report;
    bool compat = ww_report_bytes(report, WW_PATH_CUFILE_COMPAT) > 0;
    probe->bytes = self->sample->size;
    probe->taken = compat ? WW_PATH_CUFILE_COMPAT : probe->path;
    probe->verdict = compat ? WW_VERDICT_WARNING : WW_VERDICT_OK;
    const char *mode = compat ? " in compat mode" : " by DMA";
    ww_list_add(found, "", "works%s", probe->path == WW_PATH_CUFILE ? mode : "");
    const ww_note *note = NULL;
    for (size_t i = 0; (note = ww_report_note(report, i)); i++) {
        if (!strstr(note->reason, "asked for by name")) {
            ww_list_add(found, "; ", "%s", note->reason);
        }
    }
}

/* Leaves the texts to the caller; what was found goes into `found`. */
static ww_probe try_path(char found[WW_FINDING_TEXT], ww_context *context,
                         const ww_probe_site *site, ww_path path, ww_operation operation) {
    ww_probe probe = {path, operation, WW_VERDICT_FAILED, 0, path, "", ""};
    trial self = {.context = context, .operation = operation, .options = WW_OPTIONS(ww_io_options)};
    self.options.via = ww_path_name(path);
    *found = '\0';
    if (!context) {
        ww_list_add(found, "", "the device does not open");
        return probe;
    }
    /* cuFile looks a file up in the mount table, so it gets one with a name. */
    if (ww_sample_open(&self.sample, site, operation, path == WW_PATH_CUFILE && context->gpu)) {
        ww_list_add(found, "", "not tried: %s", ww_error_message());
        probe.verdict = WW_VERDICT_UNKNOWN;
        return probe;
    }
    self.opposite = malloc(WW_PROBE_SIZE);
    self.arrived = malloc(WW_PROBE_SIZE);
    if ((self.opposite && self.arrived ? move_and_compare(&self) : ww_fail_memory()) == WW_OK) {
        describe_success(found, &probe, &self);
    } else {
        describe_failure(found, self.sample);
    }
    if (self.endpoint) {
        ww_endpoint_close(context, self.endpoint);
    }
    ww_memory_free(context, self.allocation);
    ww_report_destroy(self.options.report);
    free(self.opposite);
    free(self.arrived);
    ww_sample_close(self.sample);
    return probe;
}

static const ww_finding *find_trouble(const ww_doctor *doctor, const char *subject) {
    for (size_t i = 0; i < doctor->findings.count; i++) {
        const ww_finding *finding = &doctor->findings.items[i];
        if (finding->verdict >= WW_VERDICT_WARNING && strcmp(finding->subject, subject) == 0) {
            return finding;
        }
    }
    return NULL;
}

/* The remedy of the gravest finding, and the subjects of the others. */
static const char *prescribe(ww_doctor *doctor, const candidate *path) {
    char remedy[WW_FINDING_TEXT] = "";
    int count = 0;
    for (const char *const *subject = path->needs; *subject; subject++) {
        const ww_finding *trouble = find_trouble(doctor, *subject);
        if (trouble) {
            ww_list_add(remedy, count == 1 ? "; then see " : ", ", "%s",
                        count ? trouble->subject : trouble->remedy);
            count++;
        }
    }
    return count ? ww_doctor_keep(doctor, remedy) : path->remedy;
}

static const char *advise(ww_doctor *doctor, const ww_context *context, const candidate *path,
                          ww_verdict verdict) {
    bool cufile = path->path == WW_PATH_CUFILE && context;
    if (verdict == WW_VERDICT_OK) {
        return cufile && !context->settings.gds ? "set WARPWAY_GDS=1 to let auto take it" : "";
    }
    if (verdict == WW_VERDICT_UNKNOWN) {
        return "name a folder that you may write and that has room, or a file with data to read";
    }
    return cufile && !context->gpu && doctor->gpu_count > 0 ? "choose a GPU as the device"
                                                            : prescribe(doctor, path);
}

void ww_check_paths(ww_doctor *doctor, ww_context *context, const ww_probe_site *site) {
    for (const candidate *path = candidates; path < candidates + WW_COUNT(candidates); path++) {
        for (ww_operation operation = WW_GET; operation <= WW_PUT; operation++) {
            char found[WW_FINDING_TEXT];
            ww_probe probe = try_path(found, context, site, path->path, operation);
            probe.found = ww_doctor_keep(doctor, found);
            probe.remedy = advise(doctor, context, path, probe.verdict);
            ww_doctor_mind(doctor, WW_APPEND(doctor->probes, probe));
        }
    }
}

void ww_check_strict(ww_doctor *doctor, const ww_context_options *options,
                     const ww_probe_site *site) {
    ww_context *context = NULL;
    if (ww_context_create(&context, options) != WW_OK) {
        ww_doctor_note(doctor, "strict", WW_VERDICT_FAILED, "unset WARPWAY_STRICT", "%s",
                       ww_error_message());
        return;
    }
    if (!context->gpu) {
        ww_doctor_note(doctor, "strict", WW_VERDICT_INFO, "",
                       "it allows every path to host memory");
        ww_context_destroy(context);
        return;
    }
    char allowed[WW_FINDING_TEXT] = "";
    bool refused = false;
    for (size_t i = 0; i < doctor->probes.count; i++) {
        const ww_probe *lax = &doctor->probes.items[i];
        char found[WW_FINDING_TEXT];
        if (lax->bytes && try_path(found, context, site, lax->path, lax->operation).bytes) {
            ww_list_add(allowed, ", ", "%s %s", ww_path_name(lax->path),
                        lax->operation == WW_PUT ? "put" : "get");
        } else {
            refused |= lax->path == WW_PATH_CUFILE && lax->verdict != WW_VERDICT_UNKNOWN;
        }
    }
    ww_context_destroy(context);
    ww_verdict verdict = refused ? WW_VERDICT_WARNING : WW_VERDICT_OK;
    ww_doctor_note(doctor, "strict", *allowed ? verdict : WW_VERDICT_FAILED,
                   refused || !*allowed ? "make cufile work by DMA, or unset WARPWAY_STRICT" : "",
                   "of the paths that work, it allows %s", *allowed ? allowed : "none");
}
