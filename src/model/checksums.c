/* Judges a tensor or metadata by the checksums of its file, and words the verdict. */
#include "model/model.h"

#include <warpway/checkpoint.h>

#define ANYWAY                                                                                     \
    "to load it anyway, pass verify=False (Python), --no-verify (the command) or verify = "        \
    "WW_SWITCH_OFF (ww_load_options)"

#define CAUSES                                                                                     \
    "the file is damaged, or another tool rewrote it and copied the metadata along; " ANYWAY

/* The path is cut so that the remedy always fits. */
#define fail_tensor(file, tensor, format, ...)                                                     \
    ww_fail(WW_ERR_CHECKSUM, "%.500s: tensor " WW_QUOTED " " format, (file)->about.path,           \
            (tensor)->name.text, ##__VA_ARGS__)

ww_status ww_model_check_manifest(const ww_model *model, size_t tensor) {
    const ww_tensor *about = &model->tensors.items[tensor];
    const ww_model_file *file = &model->files.items[about->shard];
    const ww_manifest *manifest = &file->manifest;
    if (manifest->version.text && !ww_string_is(manifest->version, WW_MANIFEST_VERSION)) {
        return fail_tensor(file, about,
                           "cannot be checked: \"warpway.version\" is \"%.*s\", and Warpway "
                           "%s knows " WW_MANIFEST_VERSION ". Update Warpway; otherwise " CAUSES,
                           WW_STRING_SHOWN(manifest->version), WW_VERSION);
    }
    if (!manifest->version.text || !manifest->checksums.text) {
        return fail_tensor(file, about, "cannot be checked, since \"%s\" is missing: " CAUSES,
                           manifest->version.text ? "warpway.crc32c" : "warpway.version");
    }
    if (manifest->checksums.size % WW_MANIFEST_DIGITS != 0) {
        return fail_tensor(file, about,
                           "cannot be checked, since \"warpway.crc32c\" is cut short: " CAUSES);
    }
    if (file->stranger) {
        return fail_tensor(
            file, about,
            "is from another save than %.300s; is the copy complete? Otherwise " CAUSES,
            file->stranger);
    }
    return WW_OK;
}

ww_status ww_model_check_tensor(const ww_model *model, size_t tensor, uint32_t crc) {
    const ww_tensor *about = &model->tensors.items[tensor];
    ww_model_file *file = &model->files.items[about->shard];
    ww_listing listing = WW_NOT_LISTED;
    WW_TRY(ww_manifest_find(&listing, &file->manifest, ww_manifest_pair(about, crc),
                            tensor - file->first_tensor));
    if (listing == WW_LISTED) {
        return WW_OK;
    }
    return fail_tensor(file, about, "%s: " CAUSES,
                       listing == WW_NOT_LISTED
                           ? "is not among the file's checksums with this name, dtype and shape"
                           : "does not match its checksum");
}

static const char *metadata_fault(const ww_model_file *file) {
    const ww_manifest *manifest = &file->manifest;
    if (manifest->version.text && !ww_string_is(manifest->version, WW_MANIFEST_VERSION)) {
        return "cannot be checked: \"warpway.version\" is unknown. Update Warpway; otherwise";
    }
    if (!manifest->metadata_sum.text) {
        return file->about.has_checksums ? "cannot be checked, since \"" WW_MANIFEST_SUM_KEY
                                           "\" is missing:"
                                         : NULL;
    }
    char digits[WW_MANIFEST_SUM_DIGITS];
    ww_manifest_spell_sum(digits, file->metadata_crc);
    return ww_string_compare(manifest->metadata_sum, (ww_string){digits, sizeof digits}) != 0
               ? "does not match its checksum:"
               : NULL;
}

ww_status ww_model_verify_metadata(const ww_model *model, size_t shard) {
    WW_REQUIRE(model);
    if (shard >= model->files.count) {
        return ww_fail(WW_ERR_INVALID, "there is no file %zu; the model has %zu", shard,
                       model->files.count);
    }
    const ww_model_file *file = &model->files.items[shard];
    const char *fault = metadata_fault(file);
    return fault ? ww_fail(WW_ERR_CHECKSUM,
                           "%.500s: the metadata %s the file is damaged, or another tool changed "
                           "the metadata; if `warpway inspect` shows it as it should be, `warpway "
                           "convert --no-verify` writes new checksums",
                           file->about.path, fault)
                 : WW_OK;
}

ww_status ww_model_check_metadata(const ww_model *model, const ww_load_options *options) {
    for (size_t i = 0; i < model->files.count && options->verify != WW_SWITCH_OFF; i++) {
        WW_TRY(ww_model_verify_metadata(model, i));
    }
    return WW_OK;
}
