/* The values of a flag that takes several, with commas. */
#ifndef WARPWAY_CLI_LIST_H
#define WARPWAY_CLI_LIST_H

#include "cli.h"

#define LIST_MOST 16

typedef struct list {
    uint64_t values[LIST_MOST];
    size_t count;
} list;

/* A word is one of `names`, and gives its index; or without them a number from 1 to `most`. */
bool list_parse(list *self, const char *text, const char *const *names, uint64_t most);

/* Says what the flag needs, and returns the exit status. */
int list_refuse(const arguments *given, const char *flag, const char *wanted, const char *text);

bool list_holds(const list *self, uint64_t value);

#endif
