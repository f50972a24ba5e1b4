/* The results of `bench heap`, for people and as JSON. */
#ifndef WARPWAY_CLI_HEAP_REPORT_H
#define WARPWAY_CLI_HEAP_REPORT_H

#include "heap_case.h"
#include "list.h"

#define HEAP_METHOD                                                                                \
    "Timed: operations one after another, until the slowest PE's have completed.\n"                \
    "Not timed: set-up, allocation, warm-up and checking."

typedef struct heap_report {
    const ww_context *context;
    const ww_heap *heap;
    const char *started_as;
    double ceiling; /* bytes a second; 0 if there was no room to measure it */
    heap_case cases[HEAP_OPS * LIST_MOST];
    size_t count;
} heap_report;

bool heap_report_verified(const heap_report *report);

void print_heap_heading(const heap_report *report);
void print_heap_case(const heap_report *report, const heap_case *entry);
void print_heap_ending(const heap_report *report);
void json_heap_report(const heap_report *report);

#endif
