#include "list.h"

#include <string.h>

bool list_holds(const list *self, uint64_t value) {
    bool found = false;
    for (size_t i = 0; i < self->count; i++) {
        found |= self->values[i] == value;
    }
    return found;
}

static bool parse_word(uint64_t *value, const char *word, const char *const *names, uint64_t most) {
    if (!names) {
        return ww_size_parse(value, word) == WW_OK && *value >= 1 && *value <= most;
    }
    for (*value = 0; names[*value] && strcmp(names[*value], word) != 0;) {
        ++*value;
    }
    return names[*value] != NULL;
}

bool list_parse(list *self, const char *text, const char *const *names, uint64_t most) {
    for (;; text++) {
        char word[32];
        size_t length = strcspn(text, ",");
        if (length >= sizeof word || self->count == LIST_MOST) {
            return false;
        }
        snprintf(word, sizeof word, "%.*s", (int)length, text);
        if (!parse_word(&self->values[self->count++], word, names, most)) {
            return false;
        }
        text += length;
        if (!*text) {
            return true;
        }
    }
}

int list_refuse(const arguments *given, const char *flag, const char *wanted, const char *text) {
    return fail(given, EXIT_USAGE, "--%s needs %s, at most %d with commas, not \"%s\"", flag,
                wanted, LIST_MOST, text);
}
