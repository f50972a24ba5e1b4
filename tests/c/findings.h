/* What the doctor's test programs share. */
#ifndef WW_TESTS_FINDINGS_H
#define WW_TESTS_FINDINGS_H

#include "support.h"

#include "doctor/doctor.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

static ww_doctor *doctor;

/* The result lasts for a few more calls. */
__attribute__((format(printf, 1, 2))) static const char *text(const char *format, ...) {
    static char texts[8][2 * PATH_MAX];
    static unsigned next;
    char *result = texts[next++ % COUNT(texts)];
    va_list values;
    va_start(values, format);
    vsnprintf(result, sizeof *texts, format, values);
    va_end(values);
    return result;
}

/* Whether the words are in what was found or in the remedy. */
static inline bool says(const char *subject, ww_verdict verdict, const char *words) {
    const ww_finding *finding = NULL;
    for (size_t i = 0; (finding = ww_doctor_finding(doctor, i)); i++) {
        if (strcmp(finding->subject, subject) == 0 && finding->verdict == verdict &&
            (strstr(finding->found, words) || strstr(finding->remedy, words))) {
            return true;
        }
    }
    for (size_t i = 0; (finding = ww_doctor_finding(doctor, i)); i++) {
        print_error("%s: %s: %s\n", finding->subject, ww_verdict_name(finding->verdict),
                    finding->found);
    }
    return false;
}

#define assert_says(subject, verdict, words) assert_true(says(subject, WW_VERDICT_##verdict, words))

#endif
