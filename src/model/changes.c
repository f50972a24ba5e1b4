/* Notices when a model's file is rewritten in place. */
#include "model/model.h"

#include "base/numbers.h"

#include <isa-l/crc.h>

static ww_status checksum_header(uint32_t *crc, const ww_model_file *entry) {
    unsigned char block[16 * WW_KIB];
    *crc = 0;
    for (uint64_t at = 0; at < entry->header_size; at += sizeof block) {
        uint64_t got = 0;
        int error = ww_file_read(&got, entry->file, block,
                                 ww_min(entry->header_size - at, sizeof block), at);
        if (error) {
            return ww_fail_system(error, entry->file->path, "read the header");
        }
        *crc = crc32_iscsi(block, (int)got, *crc);
    }
    return WW_OK;
}

ww_status ww_model_file_seal(ww_model_file *entry, uint64_t header_size) {
    entry->header_size = header_size;
    entry->checked_stamp = ww_file_stamp(&entry->file->opened);
    return checksum_header(&entry->header_crc, entry);
}

ww_status ww_model_file_check(ww_model_file *entry) {
    struct stat now;
    WW_TRY(ww_file_stat(&now, entry->file));
    bool same = ww_file_same_contents(&entry->file->opened, &now);
    /* A harmless rename looks just like `cp -p` over the file; the header tells them apart. */
    if (same && entry->checked_stamp != ww_file_stamp(&now)) {
        uint32_t crc = 0;
        WW_TRY(checksum_header(&crc, entry));
        same = crc == entry->header_crc;
    }
    if (!same) {
        return ww_fail(WW_ERR_TRUNCATED,
                       "%s: changed after its header was read; load it again once it is written",
                       entry->file->path);
    }
    entry->checked_stamp = ww_file_stamp(&now);
    return WW_OK;
}
