/* The flags that cast, quantise and slice. */
#ifndef WARPWAY_CLI_RECIPE_H
#define WARPWAY_CLI_RECIPE_H

#include "cli.h"

/* Returns the exit status. Call recipe_free after a failure too. */
int recipe_read(ww_recipe *recipe, const arguments *given);
void recipe_free(const ww_recipe *recipe);

#endif
