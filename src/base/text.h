#ifndef WW_BASE_TEXT_H
#define WW_BASE_TEXT_H

#include <warpway/text.h>

bool ww_text_is_utf8(const char *text, size_t size);
bool ww_text_ends_with(const char *text, const char *suffix);

#endif
