/* Finds what a conversion would destroy without having copied it. */
#include "model/model.h"

#include "model/site.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

typedef struct survey {
    const ww_model *model;
    const char *target;
    bool holds_source; /* the target is a folder, and a source lies in it */
    ww_arena arena;
} survey;

static bool is_within(const char *path, const struct stat *folder) {
    char real[PATH_MAX];
    if (!realpath(path, real)) {
        return false;
    }
    for (char *end = real + strlen(real); end; end = strrchr(real, '/')) {
        *end = '\0';
        struct stat state;
        if (stat(*real ? real : "/", &state) == 0 && ww_file_same_inode(&state, folder)) {
            return true;
        }
    }
    return false;
}

/* Of a source that is a link, both ends count. */
static ww_status find_sources(survey *self, const struct stat *folder) {
    for (size_t i = 0; i < self->model->files.count && !self->holds_source; i++) {
        const char *path = self->model->files.items[i].about.path;
        const char *parent = NULL;
        WW_TRY(ww_path_beside(&parent, &self->arena, path, "."));
        self->holds_source = is_within(parent, folder) || is_within(path, folder);
    }
    return WW_OK;
}

static bool was_read(const ww_model *model, const struct stat *state) {
    for (size_t i = 0; i < model->files.count; i++) {
        if (ww_file_same_inode(state, &model->files.items[i].file->opened)) {
            return true;
        }
    }
    return false;
}

static ww_status check_source(const survey *self, const ww_model_file *source) {
    if (source->about.format == WW_FORMAT_GGUF) {
        return ww_fail(WW_ERR_INVALID,
                       "%.400s: not saved, and unchanged: the typed metadata of %.400s would be "
                       "lost, since safetensors cannot hold it; convert to another place",
                       self->target, source->about.path);
    }
    for (size_t i = 0; i < source->unlisted.count; i++) {
        if (!ww_model_tensor_named(self->model, source->unlisted.items[i])) {
            return ww_fail(WW_ERR_INVALID,
                           "%.400s: not saved, and unchanged: tensor " WW_QUOTED " would be lost "
                           "with %.400s, since the index does not list it; add it to the index, or "
                           "convert to another place",
                           self->target, source->unlisted.items[i].text, source->about.path);
        }
    }
    return WW_OK;
}

static ww_status fail_unread(const survey *self, const char *path) {
    return ww_fail(WW_ERR_INVALID,
                   "%.400s: not saved, and unchanged: %.400s would be lost, since it is not part "
                   "of the source; move or remove it, or convert to another folder",
                   self->target, path);
}

/* For a file that the conversion would remove or replace. */
static ww_status check_file(const survey *self, const char *path) {
    struct stat state;
    if (stat(path, &state) != 0 || S_ISDIR(state.st_mode)) {
        return WW_OK;
    }
    for (size_t i = 0; i < self->model->files.count; i++) {
        const ww_model_file *source = &self->model->files.items[i];
        if (ww_file_same_inode(&state, &source->file->opened)) {
            WW_TRY(check_source(self, source));
        }
    }
    return self->holds_source && !was_read(self->model, &state) ? fail_unread(self, path) : WW_OK;
}

static ww_status check_name(survey *self, const char *name) {
    const char *path = NULL;
    WW_TRY(ww_path_join(&path, &self->arena, self->target, strlen(self->target), name));
    return check_file(self, path);
}

static ww_status check_usual_names(survey *self) {
    struct dirent **entries = NULL;
    int count = scandir(self->target, &entries, ww_has_usual_name, versionsort);
    ww_status status = count < 0 ? ww_fail_system(errno, self->target, "list") : WW_OK;
    for (int i = 0; i < count; i++) {
        status = status == WW_OK ? check_name(self, entries[i]->d_name) : status;
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* Hidden shards go with the next sweep. Any other file stays, but loses its index. */
static ww_status check_listed(survey *self, const char *index_path, const char *name) {
    if (ww_goes_with_index(name) || strncmp(name, WW_CLAIM_PREFIX, strlen(WW_CLAIM_PREFIX)) == 0) {
        return check_name(self, name);
    }
    const char *path = NULL;
    struct stat state;
    WW_TRY(ww_path_beside(&path, &self->arena, index_path, name));
    return self->holds_source && stat(path, &state) == 0 && !was_read(self->model, &state)
               ? fail_unread(self, index_path)
               : WW_OK;
}

static ww_status check_index(survey *self) {
    const char *path = NULL;
    WW_TRY(ww_path_join(&path, &self->arena, self->target, strlen(self->target), WW_INDEX_NAME));
    ww_file *file = NULL;
    ww_shard_index index = {0};
    ww_status status = ww_index_open(&file, &index, &self->arena, path);
    ww_file_release(file);
    /* A save replaces an index that it cannot parse, and removes nothing on its word. */
    if (status == WW_ERR_FORMAT || status == WW_ERR_NOT_FOUND) {
        index.entries.count = 0;
        status = check_file(self, path);
    }
    const ww_index_entry *entries = index.entries.items;
    for (size_t i = 0; i < index.entries.count && status == WW_OK; i++) {
        if (i == 0 || ww_string_compare(entries[i].file, entries[i - 1].file) != 0) {
            status = check_listed(self, path, entries[i].file.text);
        }
    }
    free(index.entries.items);
    return status;
}

static ww_status check_folder(survey *self, const char *name) {
    struct stat folder;
    if (stat(self->target, &folder) != 0 || !S_ISDIR(folder.st_mode)) {
        return WW_OK;
    }
    WW_TRY(find_sources(self, &folder));
    if (strcmp(name, WW_INDEX_NAME) != 0) {
        return check_name(self, name);
    }
    WW_TRY(check_usual_names(self));
    return check_index(self);
}

ww_status ww_model_check_losses(const ww_model *model, const char *target, const char *name) {
    survey self = {.model = model, .target = target};
    ww_status status = name ? check_folder(&self, name) : check_file(&self, target);
    ww_arena_free(&self.arena);
    return status;
}
