/* Decides which files in a folder make up its model. */
#include "model/model.h"

#include "base/numbers.h"
#include "base/text.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct listing {
    const char *folder;
    struct dirent **entries; /* sorted */
    size_t count;
} listing;

ww_status ww_path_join(const char **path, ww_arena *arena, const char *folder, size_t folder_size,
                       const char *name) {
    char joined[PATH_MAX];
    bool slash = folder_size > 0 && folder[folder_size - 1] != '/';
    int size = snprintf(joined, sizeof joined, "%.*s%s%s", (int)folder_size, folder,
                        slash ? "/" : "", name);
    if (size < 0 || (size_t)size >= sizeof joined) {
        return ww_fail_system(ENAMETOOLONG, joined, "open");
    }
    *path = ww_arena_copy(arena, joined, (size_t)size);
    return *path ? WW_OK : ww_fail_memory();
}

ww_status ww_path_beside(const char **path, ww_arena *arena, const char *file, const char *name) {
    const char *slash = strrchr(file, '/');
    return ww_path_join(path, arena, file, slash ? (size_t)(slash + 1 - file) : 0, name);
}

/* A broken link is not absent, and nor is a file that may not be looked at. */
static bool is_absent(const char *path) {
    struct stat state;
    return lstat(path, &state) != 0 && errno == ENOENT;
}

ww_status ww_index_successor(const char **single, ww_arena *arena, const ww_shard_index *index,
                             const char *path) {
    *single = NULL;
    const char *other = NULL;
    const ww_index_entry *entries = index->entries.items;
    for (size_t i = 0; i < index->entries.count; i++) {
        if (i == 0 || ww_string_compare(entries[i].file, entries[i - 1].file) != 0) {
            WW_TRY(ww_path_beside(&other, arena, path, entries[i].file.text));
            if (!is_absent(other)) {
                return WW_OK;
            }
        }
    }
    WW_TRY(ww_path_beside(&other, arena, path, WW_SINGLE_NAME));
    *single = is_absent(other) ? NULL : other;
    return WW_OK;
}

static ww_status add(ww_path_list *paths, ww_arena *arena, const listing *list, const char *name) {
    const char *path = NULL;
    WW_TRY(ww_path_join(&path, arena, list->folder, strlen(list->folder), name));
    return WW_APPEND(*paths, path);
}

/* Hidden files include the "._model.safetensors" that macOS leaves beside a copy. */
static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int name_against_entry(const void *name, const void *entry) {
    return strverscmp(name, (*(struct dirent *const *)entry)->d_name);
}

static bool holds(const listing *list, const char *name) {
    return bsearch(name, (const void *)list->entries, list->count, sizeof(struct dirent *),
                   name_against_entry) != NULL;
}

/* A name such as "model-00002-of-00004.safetensors", cut around its shard number. */
typedef struct numbered_name {
    const char *name;
    const char *digits;
    const char *rest;
} numbered_name;

/* Leaves the name that it looked for in `sibling`. */
static bool holds_shard(char sibling[2 * NAME_MAX], const listing *list, numbered_name shard,
                        unsigned long number) {
    int stem = (int)(shard.digits - shard.name);
    const int widths[] = {1, (int)(shard.rest - shard.digits)};
    for (size_t i = 0; i < 2; i++) {
        snprintf(sibling, 2 * (size_t)NAME_MAX, "%.*s%0*lu%s", stem, shard.name, widths[i], number,
                 shard.rest);
        if (holds(list, sibling)) {
            return true;
        }
    }
    return false;
}

/* Without an index, only the names can reveal that a shard is missing. Each shard vouches for the
 * next, and the last for the first. */
static ww_status check_next_shard(const listing *list, const char *name) {
    numbered_name shard = {name, name, name};
    for (const char *found = name; (found = strstr(found, "-of-")); found++) {
        shard.digits = shard.rest = found;
    }
    while (shard.digits > name && isdigit((unsigned char)shard.digits[-1])) {
        shard.digits--;
    }
    unsigned long total = shard.digits < shard.rest ? strtoul(shard.rest + 4, NULL, 10) : 0;
    unsigned long number = strtoul(shard.digits, NULL, 10);
    char sibling[2 * NAME_MAX];
    /* Some publishers count from 0, and some of those end one short of the total. */
    if (total == 0 || (number + 1 >= total && holds_shard(sibling, list, shard, 0)) ||
        holds_shard(sibling, list, shard, (number % total) + 1)) {
        return WW_OK;
    }
    return ww_fail(WW_ERR_NOT_FOUND, "%s: has %s but not %s; is the download complete?",
                   list->folder, name, sibling);
}

/* Whether this is "model.fp16.safetensors", or such a variant's shard or index, while the folder
 * has the plain model too. */
static bool is_spare_variant(const listing *list, const char *name) {
    static const char *const variants[] = {".fp16", ".bf16", ".fp32", ".ema", ".non_ema"};
    for (size_t i = 0; i < WW_COUNT(variants); i++) {
        const char *mark = strstr(name, variants[i]);
        if (!mark || !strchr(".-", mark[strlen(variants[i])])) {
            continue;
        }
        char plain[2 * NAME_MAX];
        int length =
            snprintf(plain, sizeof plain, "%.*s.safetensors.index.json", (int)(mark - name), name);
        bool indexed = holds(list, plain);
        plain[(size_t)length - strlen(".index.json")] = '\0';
        return indexed || holds(list, plain);
    }
    return false;
}

/* The usual name wins over any other index. */
static ww_status find_index(const char **index, const listing *list) {
    *index = WW_INDEX_NAME;
    if (holds(list, *index)) {
        return WW_OK;
    }
    *index = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const char *name = list->entries[i]->d_name;
        if (!ww_text_ends_with(name, ".safetensors.index.json") || is_spare_variant(list, name)) {
            continue;
        }
        if (*index) {
            return ww_fail(WW_ERR_INVALID, "%s: has two shard indexes, %s and %s; name one of them",
                           list->folder, *index, name);
        }
        *index = name;
    }
    return WW_OK;
}

static bool are_parts_of_one(const char *a, const char *b) {
    size_t stem = ww_part_stem_size(a);
    return a[stem] && stem == ww_part_stem_size(b) && b[stem] && memcmp(a, b, stem) == 0 &&
           strcmp(strrchr(a, '-'), strrchr(b, '-')) == 0;
}

/* A folder often holds several quantisations of a model, and none of them is the obvious one. */
static ww_status choose_gguf(ww_path_list *paths, ww_arena *arena, const listing *list) {
    const char *first = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const char *name = list->entries[i]->d_name;
        if (!ww_text_ends_with(name, ".gguf") || list->entries[i]->d_type == DT_DIR) {
            continue;
        }
        if (first && !are_parts_of_one(first, name)) {
            return ww_fail(WW_ERR_INVALID,
                           "%s: has several GGUF models, such as %s and %s; name one of them",
                           list->folder, first, name);
        }
        first = first ? first : name;
        WW_TRY(add(paths, arena, list, name));
    }
    for (size_t i = 0; i < paths->count && first[ww_part_stem_size(first)]; i++) {
        WW_TRY(check_next_shard(list, strrchr(paths->items[i], '/') + 1));
    }
    return WW_OK;
}

static ww_status choose(ww_path_list *paths, ww_arena *arena, const listing *list) {
    const char *index = NULL;
    WW_TRY(find_index(&index, list));
    if (index) {
        return add(paths, arena, list, index);
    }
    bool pickles = false;
    bool folders = false;
    for (size_t i = 0; i < list->count; i++) {
        const char *name = list->entries[i]->d_name;
        pickles |= ww_text_ends_with(name, ".bin") || ww_text_ends_with(name, ".pt") ||
                   ww_text_ends_with(name, ".pth");
        folders |= list->entries[i]->d_type == DT_DIR;
        if (ww_text_ends_with(name, ".safetensors") && !is_spare_variant(list, name)) {
            WW_TRY(check_next_shard(list, name));
            WW_TRY(add(paths, arena, list, name));
        }
    }
    if (paths->count == 0) {
        WW_TRY(choose_gguf(paths, arena, list));
    }
    if (paths->count == 0) {
        return ww_fail(
            WW_ERR_NOT_FOUND, "%s: has no *.safetensors or *.gguf file and no shard index%s%s",
            list->folder, pickles ? "; its weights look like pickles, so convert them first" : "",
            folders ? "; if the model is in a subfolder, name that" : "");
    }
    return WW_OK;
}

ww_status ww_folder_list(ww_path_list *paths, ww_arena *arena, const char *folder) {
    listing list = {.folder = folder};
    int count = scandir(folder, &list.entries, is_visible, versionsort);
    if (count < 0) {
        return ww_fail_system(errno, folder, "list");
    }
    list.count = (size_t)count;
    ww_status status = count > 0 ? choose(paths, arena, &list)
                                 : ww_fail(WW_ERR_NOT_FOUND, "%s: is an empty folder", folder);
    for (size_t i = 0; i < list.count; i++) {
        free(list.entries[i]);
    }
    free((void *)list.entries);
    return status;
}
