/* The adviser's output for people. */
#include "advise_report.h"
#include "cli.h"

#include <string.h>

#define INDENT 14
#define WIDTH 100
#define MOST_IN_FULL 30

/* What spans the kernels of one report. */
typedef struct page {
    bool missing[METRIC_COUNT];
    int column;
} page;

static void put(page *self, const char *text, size_t size) {
    if (self->column > INDENT && self->column + 1 + (int)size > WIDTH) {
        self->column = printf("\n%*s", INDENT - 1, "") - 1;
    }
    self->column += printf(" %.*s", (int)size, text);
}

static void start_row(page *self, const char *heading) {
    self->column = printf("  %-*s", INDENT - 3, heading);
}

static void print_row(page *self, const char *heading, const char *text) {
    start_row(self, heading);
    while (*text) {
        size_t size = strcspn(text, " ");
        put(self, text, size);
        text += size + (text[size] == ' ');
    }
    putchar('\n');
}

/* An item of a list stays on one line. */
static void put_item(page *self, const char *text, bool last) {
    char item[160];
    snprintf(item, sizeof item, "%s%s", text, last ? "" : ";");
    put(self, item, strlen(item));
    if (last) {
        putchar('\n');
    }
}

static void print_finding(page *self, const char *heading, finding found, const double *values) {
    const advice *said = &advice_on[found];
    print_row(self, heading, said->summary);
    metric shown[MOST_EVIDENCE + 1];
    size_t count = evidence_for(shown, found, values);
    for (size_t i = 0; i < count; i++) {
        const metric_facts *facts = &metrics[shown[i]];
        char text[128];
        snprintf(text, sizeof text, "%s: %s", facts->title,
                 figure_of(values[shown[i]], facts->kind).text);
        if (i == 0) {
            start_row(self, "Evidence");
        }
        put_item(self, text, i + 1 == count);
    }
    print_row(self, "Try first", said->first);
    print_row(self, "Can hurt", said->hurts);
    printf("  %-*s " GUIDE "%s\n", INDENT - 3, "See", said->section);
}

static void print_unchecked(page *self, const verdict *found) {
    const char *purposes[METRIC_COUNT];
    size_t count = 0;
    for (metric which = 0; which < METRIC_COUNT; which++) {
        const char *purpose = found->missing[which];
        self->missing[which] |= purpose != NULL;
        for (size_t i = 0; purpose && i < count; i++) {
            purpose = strcmp(purposes[i], purpose) == 0 ? NULL : purpose;
        }
        if (purpose) {
            purposes[count++] = purpose;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (i == 0) {
            start_row(self, "Not checked");
        }
        put_item(self, purposes[i], i + 1 == count);
    }
}

static void print_verdict(page *self, const kernel *subject, bool in_full) {
    verdict found = verdict_on(subject->values);
    if (!in_full) {
        print_row(self, "Bound by", advice_on[found.findings[0]].summary);
    }
    for (size_t i = 0; in_full && i < found.count; i++) {
        print_finding(self, i == 0 ? "Bound by" : "Also", found.findings[i], subject->values);
    }
    print_unchecked(self, &found);
}

static void print_missing(page *self) {
    if (!memchr(self->missing, true, sizeof self->missing)) {
        return;
    }
    puts("\nMissing metrics, under the ncu flags that collect them:");
    for (metric first = 0; first < METRIC_COUNT; first++) {
        if (!self->missing[first]) {
            continue;
        }
        ncu_flags flags = flags_to_collect(first);
        printf("  %s\n", flags.text);
        for (metric which = first; which < METRIC_COUNT; which++) {
            if (self->missing[which] && strcmp(flags_to_collect(which).text, flags.text) == 0) {
                printf("      %s\n", metrics[which].name);
                self->missing[which] = false;
            }
        }
    }
    puts("`" PROFILE_COMMAND "` collects them all.");
}

static void print_name(const char *heading, const kernel *subject) {
    fputs(heading, stdout);
    print_text(stdout, subject->name, strlen(subject->name));
    putchar('\n');
}

static void print_time(const kernel *subject, double total) {
    printf("  %-*s ", INDENT - 3, "Time");
    if (!known(subject->mean)) {
        printf("not measured; %s launch%s", figure_of(subject->launches, WHOLE).text,
               subject->launches == 1 ? "" : "es");
    } else if (subject->launches == 1) {
        fputs(figure_of(subject->mean, SECONDS).text, stdout);
    } else {
        printf("%s launches of %s", figure_of(subject->launches, WHOLE).text,
               figure_of(subject->mean, SECONDS).text);
    }
    if (subject->shortest < subject->longest) {
        printf(" (%s to %s)", figure_of(subject->shortest, SECONDS).text,
               figure_of(subject->longest, SECONDS).text);
    }
    if (known(subject->total) && total > 0) {
        printf(", %s of the profile", figure_of(100 * subject->total / total, PERCENT).text);
    }
    if (known(subject->values[GRID] + subject->values[BLOCK])) {
        printf("; %s x %s threads", figure_of(subject->values[GRID], WHOLE).text,
               figure_of(subject->values[BLOCK], WHOLE).text);
    }
    putchar('\n');
}

void print_advice(const profile *whole) {
    page self = {0};
    printf("%zu kernel%s", whole->kernel_count, whole->kernel_count == 1 ? "" : "s");
    if (whole->total > 0) {
        printf(", %s in all", figure_of(whole->total, SECONDS).text);
    }
    if (whole->kernel_count > MOST_IN_FULL) {
        printf("; advice on the longest %d, and with --json on all", MOST_IN_FULL);
    }
    puts(".");
    for (size_t i = 0; i < whole->kernel_count; i++) {
        print_name("\n", &whole->kernels[i]);
        print_time(&whole->kernels[i], whole->total);
        print_verdict(&self, &whole->kernels[i], i < MOST_IN_FULL);
    }
    print_missing(&self);
}

static void print_change_of_time(const pair *both) {
    const kernel *before = both->before;
    const kernel *after = both->after;
    printf("  %-*s %s -> %s", INDENT - 3, "Time", figure_of(before->mean, SECONDS).text,
           figure_of(after->mean, SECONDS).text);
    if (before->mean > 0) {
        printf(" (%+.1f%%)", (100 * after->mean / before->mean) - 100);
    }
    if (before->launches > 1 || after->launches > 1) {
        printf(" a launch; launches: %s -> %s", figure_of(before->launches, WHOLE).text,
               figure_of(after->launches, WHOLE).text);
    }
    putchar('\n');
}

static void print_changes(page *self, const pair *both) {
    metric changed[METRIC_COUNT];
    size_t count = compare_metrics(changed, both);
    if (count == 0) {
        print_row(self, "Changed", "no other metric that both profiles have");
        return;
    }
    start_row(self, "Changed");
    for (size_t i = 0; i < count; i++) {
        const metric_facts *facts = &metrics[changed[i]];
        char text[144];
        snprintf(text, sizeof text, "%s: %s -> %s", facts->title,
                 figure_of(both->before->values[changed[i]], facts->kind).text,
                 figure_of(both->after->values[changed[i]], facts->kind).text);
        put_item(self, text, i + 1 == count);
    }
}

static void print_pair(page *self, const pair *both, bool in_full) {
    if (strcmp(both->before->name, both->after->name) != 0) {
        print_name("  Was         ", both->before);
    }
    if (both->outcome == UNTIMED) {
        print_row(self, "Time", "not measured in both");
        self->missing[DURATION] = true;
    } else {
        print_change_of_time(both);
    }
    if (both->outcome == UNCHANGED) {
        return;
    }
    print_changes(self, both);
    finding earlier = verdict_on(both->before->values).findings[0];
    if (earlier != verdict_on(both->after->values).findings[0]) {
        print_row(self, "Before", advice_on[earlier].summary);
    }
    print_verdict(self, both->after, in_full);
}

void print_comparison(const pair *pairs, size_t count, const profile *before,
                      const profile *after) {
    static const char *const headings[] = {"\nRegressed: ",   "\nOnly after: ", "\nImproved: ",
                                           "\nOnly before: ", "\nNot timed: ",  "\nUnchanged: "};
    page self = {0};
    size_t tally[OUTCOME_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        tally[pairs[i].outcome]++;
    }
    printf("Kernels: %zu regressed, %zu improved, %zu unchanged, %zu only before, %zu only after",
           tally[REGRESSED], tally[IMPROVED], tally[UNCHANGED], tally[ONLY_BEFORE],
           tally[ONLY_AFTER]);
    printf(tally[UNTIMED] ? ", %zu not timed.\n" : ".\n", tally[UNTIMED]);
    if (before->total > 0 && after->total > 0) {
        printf("Time in all: %s -> %s.\n", figure_of(before->total, SECONDS).text,
               figure_of(after->total, SECONDS).text);
    }
    for (const pair *both = pairs; both < pairs + count; both++) {
        const kernel *subject = both->latest;
        print_name(headings[both->outcome], subject);
        if (both->before && both->after) {
            print_pair(&self, both, both->outcome == REGRESSED && both - pairs < MOST_IN_FULL);
        } else {
            print_time(subject, both->after ? after->total : before->total);
            print_verdict(&self, subject, false);
        }
    }
    print_missing(&self);
}
