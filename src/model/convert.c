/* Saves a model anew. */
#include "model/scan.h"

#include "base/numbers.h"
#include "base/trace.h"
#include "model/model.h"

#include <stdlib.h>

typedef struct conversion {
    ww_context *context;
    ww_draft *draft;
} conversion;

typedef struct found_entry {
    const ww_metadata *entry;
    size_t shard;
    size_t position;
} found_entry;

static int by_key(const void *left, const void *right) {
    const found_entry *a = left;
    const found_entry *b = right;
    int order = ww_string_compare(a->entry->key, b->entry->key);
    order = order ? order : ww_compare(a->shard, b->shard);
    return order ? order : ww_compare(b->position, a->position);
}

/* Of a key that one file repeats, readers keep the last value. Between files, none may be lost. */
static ww_status merge_metadata(ww_metadata *merged, size_t *count, found_entry *found,
                                const ww_model *model) {
    size_t total = 0;
    for (size_t shard = 0; shard < model->files.count; shard++) {
        const ww_shard *about = &model->files.items[shard].about;
        for (size_t i = 0; i < about->metadata_count; i++) {
            found[total++] = (found_entry){&about->metadata[i], shard, i};
        }
    }
    qsort(found, total, sizeof *found, by_key);
    for (size_t i = 0; i < total; i++) {
        const ww_metadata *entry = found[i].entry;
        if (i == 0 || ww_string_compare(entry->key, merged[*count - 1].key) != 0) {
            merged[(*count)++] = *entry;
        } else if (found[i].shard != found[i - 1].shard &&
                   ww_string_compare(entry->value, merged[*count - 1].value) != 0) {
            return ww_fail(WW_ERR_INVALID,
                           "%s and %s differ in the metadata value for " WW_QUOTED
                           ", and only one could be kept; convert each file by itself",
                           model->files.items[found[i - 1].shard].about.path,
                           model->files.items[found[i].shard].about.path, entry->key.text);
        }
    }
    return WW_OK;
}

/* transformers takes a file with no metadata for PyTorch's, and refuses metadata with no format. */
static const char *implied_format(const ww_model_file *file) {
    bool bare = !file->about.has_metadata && !file->about.has_checksums;
    return bare ? "pt" : file->manifest.added_format.text;
}

static ww_status create_draft(conversion *self, const ww_model *model, const char *path,
                              ww_save_options options) {
    size_t entries = 0;
    bool has_metadata = false;
    for (size_t shard = 0; shard < model->files.count; shard++) {
        entries += model->files.items[shard].about.metadata_count;
        has_metadata |= model->files.items[shard].about.has_metadata;
    }
    ww_save_tensor *tensors = calloc(model->tensors.count + 1, sizeof *tensors);
    ww_metadata *merged = calloc(entries + 1, sizeof *merged);
    found_entry *found = calloc(entries + 1, sizeof *found);
    ww_status status = tensors && merged && found
                           ? merge_metadata(merged, &options.metadata_count, found, model)
                           : ww_fail_memory();
    if (status == WW_OK) {
        for (size_t i = 0; i < model->tensors.count; i++) {
            const ww_tensor *from = &model->tensors.items[i];
            tensors[i] = (ww_save_tensor){from->name, from->dtype, from->rank, from->shape, NULL};
        }
        options.metadata = has_metadata ? merged : NULL;
        options.format = implied_format(&model->files.items[0]);
        status = ww_draft_create(&self->draft, self->context, path, tensors, model->tensors.count,
                                 &options);
    }
    free(found);
    free(merged);
    free(tensors);
    return status;
}

static ww_status write_window(void *user, const ww_source *pieces, size_t count,
                              const ww_io_options *io) {
    conversion *self = user;
    return ww_draft_write(self->draft, self->context, pieces, count, io);
}

ww_status ww_model_convert(ww_context *context, const ww_model *model, const char *path,
                           uint64_t shard_size, const ww_load_options *options) {
    WW_TRACE("warpway convert");
    WW_REQUIRE(model);
    ww_load_options given;
    WW_TRY(ww_options_copy(&given, sizeof given, options));
    conversion self = {.context = context};
    ww_save_options save = {.size = sizeof save, .shard_size = shard_size, .io = given.io};
    /* New checksums would otherwise vouch for damaged metadata. */
    WW_TRY(ww_model_check_metadata(model, &given));
    WW_TRY(create_draft(&self, model, path, save));
    /* The draft has waited for the context's earlier saves, and has touched no file yet. */
    ww_status status = ww_model_check_losses(model, path, shard_size > 0);
    if (status == WW_OK) {
        status = ww_model_scan(context, model, (ww_scan_hooks){write_window, NULL, &self}, options);
    }
    if (status == WW_OK) {
        status = ww_draft_commit(self.draft, given.io);
    }
    ww_draft_destroy(self.draft);
    return status;
}
