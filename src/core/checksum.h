/* CRC-32C of many spans at once, each computed where its bytes are. */
#ifndef WW_CORE_CHECKSUM_H
#define WW_CORE_CHECKSUM_H

#include "core/context.h"

/* Host and GPU spans may be mixed. Earlier work on `stream` ends before GPU memory is read. */
ww_status ww_checksum_spans(uint32_t *crcs, ww_context *context, const ww_span *spans, size_t count,
                            void *stream);

/* The CRC-32C of two pieces one after the other. */
uint32_t ww_checksum_join(uint32_t first, uint32_t second, uint64_t second_size);

#endif
