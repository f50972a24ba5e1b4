/* Reads the fields of a GGUF header in order, through a buffer. */
#ifndef WW_FORMATS_GGUF_READER_H
#define WW_FORMATS_GGUF_READER_H

#include "formats/gguf.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they are stored");

/* Release it with free(buffer). */
typedef struct ww_gguf_reader {
    const ww_input *input;
    ww_arena *arena;
    uint64_t at; /* the next field */
    char *buffer;
    uint64_t buffer_start;
    uint64_t buffer_end;
} ww_gguf_reader;

/* Fails unless `count` things of at least `size` bytes could follow. `things` is their name. */
ww_status ww_gguf_expect(const ww_gguf_reader *reader, uint64_t count, uint64_t size,
                         const char *things);

/* The next `size` bytes: copied to the caller, or into the arena. */
ww_status ww_gguf_copy(void *field, ww_gguf_reader *reader, uint64_t size);
ww_status ww_gguf_keep(const void **kept, ww_gguf_reader *reader, uint64_t size);

/* It goes in the arena, and need not be UTF-8. */
ww_status ww_gguf_string(ww_string *string, ww_gguf_reader *reader);

ww_status ww_gguf_read_properties(ww_gguf *gguf, ww_gguf_reader *reader, uint64_t count);
ww_status ww_gguf_read_tensors(ww_header *header, ww_gguf_reader *reader, uint64_t count,
                               uint32_t alignment);

#endif
