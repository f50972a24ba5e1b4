/* Recognises the other things that turn up under a model's name. */
#ifndef WW_FORMATS_IMPOSTOR_H
#define WW_FORMATS_IMPOSTOR_H

#include "formats/json.h"

/* For an input that has failed to parse: says what it is, with the remedy, or returns NULL. */
const char *ww_impostor_identify(const ww_input *input);

#endif
