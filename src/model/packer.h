/* Packs a save's tensors chunk by chunk, appends the chunks to their files, and lists them in the
 * layout's index. */
#ifndef WW_MODEL_PACKER_H
#define WW_MODEL_PACKER_H

#include "model/shard_writer.h"

typedef struct ww_packer ww_packer;

/* The layout has been measured. */
ww_status ww_packer_create(ww_packer **packer, ww_layout *layout, ww_shard_writer *writer);
void ww_packer_destroy(ww_packer *packer);

/* The pieces are ready to be read. A chunk of which only part has come waits in host memory. */
ww_status ww_packer_put(ww_packer *packer, ww_context *context, const ww_piece *pieces,
                        size_t count, const ww_io_options *options);

/* Rewrites each file whose chunks did not come in the order of its index, so that the same tensors
 * give the same files however they were handed over. */
ww_status ww_chunks_reorder(ww_layout *layout, ww_shard_writer *writer, ww_context *context,
                            const ww_io_options *options);

#endif
