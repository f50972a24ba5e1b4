/* The results of bench attention, as a table or as JSON. */
#ifndef WARPWAY_CLI_ATTENTION_REPORT_H
#define WARPWAY_CLI_ATTENTION_REPORT_H

#include "attention_case.h"

#define ATTENTION_METHOD                                                                           \
    "Times are medians for one call, on the host's clock, without set-up. Attention and top-k\n"   \
    "are queued back to back; each move of blocks is waited for. Pages are shuffled. The peer\n"   \
    "is a second PE on the same device, and the file has just been written."

typedef struct attention_report {
    ww_context *context;
    bool on_gpu;
    /* Bytes a second, or 0. The first counts each byte of a copy twice. */
    double memory;
    double link;
    double link_back;
    attention_case *cases;
    size_t count;
} attention_report;

bool attention_report_verified(const attention_report *report);

void print_attention_heading(const attention_report *report);
void print_attention_case(const attention_report *report, const attention_case *entry);
void print_attention_ending(const attention_report *report);
void json_attention_report(const attention_report *report);

#endif
