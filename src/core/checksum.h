/* CRC-32C of many spans at once, each computed where its bytes are. */
#ifndef WW_CORE_CHECKSUM_H
#define WW_CORE_CHECKSUM_H

#include "core/context.h"

/* Host and GPU spans may be mixed. Earlier work on `stream` ends before GPU memory is read. */
ww_status ww_checksum_spans(uint32_t *crcs, ww_context *context, const ww_span *spans, size_t count,
                            void *stream);

/* The CRC-32C of two pieces one after the other. */
uint32_t ww_checksum_join(uint32_t first, uint32_t second, uint64_t second_size);

/* The steps of ww_checksum_spans, for those who cannot wait: cut spans into tiles, sum those on the
 * host or start the kernel on them, and fold each span's tiles into its CRC. */
typedef WW_ARRAY(ww_crc_tile) ww_tile_list;

ww_status ww_checksum_cut(ww_tile_list *tiles, ww_span span);
void ww_checksum_on_host(ww_context *context, ww_tile_list tiles);
ww_status ww_checksum_start(ww_gpu *gpu, ww_crc_job job);
uint32_t ww_checksum_fold(const ww_crc_tile **next, uint64_t size);

#endif
