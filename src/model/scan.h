/* Reads a whole model through a window of fixed size, checking checksums on the way. */
#ifndef WW_MODEL_SCAN_H
#define WW_MODEL_SCAN_H

#include <warpway/checkpoint.h>

typedef struct ww_scan_hooks {
    /* Gets each window's pieces. Without it, files that cannot be checked are not read. */
    ww_status (*visit)(void *user, const ww_source *pieces, size_t count, const ww_io_options *io);
    /* Without it, the first bad tensor ends the scan. */
    ww_damage_fn on_damage;
    void *user;
    /* Leaves no gaps and fills each window, so that a plain copy is written in whole pages.
     * Otherwise pieces are aligned and cut between chunks, to be packed and unpacked in place. */
    bool dense;
    const size_t *order; /* in which to read the tensors, if not the model's */
} ww_scan_hooks;

ww_status ww_model_scan(ww_context *context, const ww_model *model, ww_scan_hooks hooks,
                        const ww_load_options *options);

#endif
