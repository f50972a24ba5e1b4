/* The files that lie beside a model's weights, such as its configuration and tokenizer. */
#ifndef WARPWAY_CLI_COMPANIONS_H
#define WARPWAY_CLI_COMPANIONS_H

#include "cli.h"

#include <limits.h>

typedef enum companion_fate {
    COPIED,
    PRESENT, /* the target has something of that name */
    LEFT_BEHIND
} companion_fate;

typedef struct companion {
    char name[NAME_MAX + 2]; /* a folder's ends in a slash */
    companion_fate fate;
} companion;

typedef struct companions {
    companion *files;
    size_t count;
} companions;

/* If the two operands are different folders, copies from the first what the second lacks. Lists
 * all that is visible there, but for the files of `source`. Returns the exit status. */
int copy_companions(companions *list, const ww_model *source, const arguments *given);
void free_companions(companions *list);

#endif
