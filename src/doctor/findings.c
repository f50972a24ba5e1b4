/* The doctor's results: keeping them and handing them out. */
#include "base/numbers.h"
#include "doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/text.h>

const char *ww_verdict_name(ww_verdict verdict) {
    static const char *const names[] = {"ok", "info", "unknown", "warning", "failed"};
    return (size_t)verdict < WW_COUNT(names) ? names[verdict] : NULL;
}

const char *ww_doctor_keep(ww_doctor *doctor, const char *text) {
    char escaped[4 * WW_FINDING_TEXT];
    ww_text_escape(escaped, sizeof escaped, text, strlen(text));
    const char *kept = ww_arena_copy(&doctor->texts, escaped, strlen(escaped));
    doctor->short_of_memory |= !kept;
    return kept ? kept : "";
}

void ww_doctor_note(ww_doctor *doctor, const char *subject, ww_verdict verdict, const char *remedy,
                    const char *format, ...) {
    char found[WW_FINDING_TEXT];
    va_list values;
    va_start(values, format);
    vsnprintf(found, sizeof found, format, values);
    va_end(values);
    ww_finding finding = {subject, verdict, ww_doctor_keep(doctor, found), remedy};
    ww_doctor_mind(doctor, WW_APPEND(doctor->findings, finding));
}

void ww_list_add(char list[WW_FINDING_TEXT], const char *separator, const char *format, ...) {
    size_t used = strlen(list);
    snprintf(list + used, WW_FINDING_TEXT - used, "%s", used ? separator : "");
    used = strlen(list);
    va_list values;
    va_start(values, format);
    vsnprintf(list + used, WW_FINDING_TEXT - used, format, values);
    va_end(values);
}

uint64_t ww_doctor_parameter(const ww_doctor *doctor, const char *name, uint64_t fallback) {
    for (size_t i = 0; i < doctor->parameters.count; i++) {
        if (strcmp(doctor->parameters.items[i].name, name) == 0) {
            return doctor->parameters.items[i].value;
        }
    }
    return fallback;
}

bool ww_doctor_works(const ww_doctor *doctor) {
    for (size_t i = 0; i < doctor->probes.count; i++) {
        if (doctor->probes.items[i].bytes > 0) {
            return true;
        }
    }
    return false;
}

const char *ww_doctor_device(const ww_doctor *doctor) {
    return doctor->device;
}

const ww_finding *ww_doctor_finding(const ww_doctor *doctor, size_t index) {
    return index < doctor->findings.count ? &doctor->findings.items[index] : NULL;
}

const ww_probe *ww_doctor_probe(const ww_doctor *doctor, size_t index) {
    return index < doctor->probes.count ? &doctor->probes.items[index] : NULL;
}

const ww_parameter *ww_doctor_cufile_parameter(const ww_doctor *doctor, size_t index) {
    return index < doctor->parameters.count ? &doctor->parameters.items[index] : NULL;
}

void ww_doctor_destroy(ww_doctor *doctor) {
    if (doctor) {
        free(doctor->findings.items);
        free(doctor->probes.items);
        free(doctor->parameters.items);
        ww_arena_free(&doctor->texts);
        free(doctor);
    }
}
