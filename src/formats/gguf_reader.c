#include "formats/gguf_reader.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <warpway/text.h>

#define READ_SIZE (64 * WW_KIB)

ww_status ww_gguf_expect(const ww_gguf_reader *reader, uint64_t count, uint64_t size,
                         const char *things) {
    if (count > (WW_GGUF_MOST_BYTES - reader->at) / size) {
        return ww_fail(WW_ERR_FORMAT,
                       "claims %" PRIu64 " %s at byte %" PRIu64
                       ", and the limit for a GGUF header is %s; is the file damaged?",
                       count, things, reader->at, ww_size_format(WW_GGUF_MOST_BYTES).text);
    }
    if (count * size > reader->input->size - reader->at) {
        return ww_fail(WW_ERR_TRUNCATED, "ends before its header does; is the download complete?");
    }
    return WW_OK;
}

/* The buffer never reaches past the input or the limit, so what lies in it needs no check. */
static ww_status refill(ww_gguf_reader *reader, uint64_t size) {
    WW_TRY(ww_gguf_expect(reader, size, 1, "more bytes"));
    uint64_t left = ww_min(reader->input->size, WW_GGUF_MOST_BYTES) - reader->at;
    uint64_t wanted = ww_min(ww_max(size, READ_SIZE), left);
    free(reader->buffer);
    reader->buffer = malloc(wanted + 1);
    if (!reader->buffer) {
        return ww_fail_memory();
    }
    reader->buffer_start = reader->at;
    reader->buffer_end = reader->at + wanted;
    return reader->input->read(reader->input->source, reader->buffer, wanted, reader->at);
}

/* The bytes last until the next call. */
static ww_status take(const char **bytes, ww_gguf_reader *reader, uint64_t size) {
    if (!reader->buffer || size > reader->buffer_end - reader->at) {
        WW_TRY(refill(reader, size));
    }
    *bytes = reader->buffer + (reader->at - reader->buffer_start);
    reader->at += size;
    return WW_OK;
}

ww_status ww_gguf_copy(void *field, ww_gguf_reader *reader, uint64_t size) {
    const char *bytes = NULL;
    WW_TRY(take(&bytes, reader, size));
    memcpy(field, bytes, size);
    return WW_OK;
}

ww_status ww_gguf_keep(const void **kept, ww_gguf_reader *reader, uint64_t size) {
    const char *bytes = NULL;
    WW_TRY(take(&bytes, reader, size));
    *kept = ww_arena_copy(reader->arena, bytes, size);
    return *kept ? WW_OK : ww_fail_memory();
}

ww_status ww_gguf_string(ww_string *string, ww_gguf_reader *reader) {
    uint64_t size = 0;
    const void *text = NULL;
    WW_TRY(ww_gguf_copy(&size, reader, sizeof size));
    WW_TRY(ww_gguf_keep(&text, reader, size));
    *string = (ww_string){text, size};
    return WW_OK;
}
