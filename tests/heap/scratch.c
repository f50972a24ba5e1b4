#include "scratch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define STRIPE (64 * KIB)

scratch make_scratch(const char *name, unsigned count) {
    scratch file = {.count = count};
    for (unsigned i = 0; i < count; i++) {
        snprintf(file.paths[i], sizeof file.paths[i], "%s/%s-%d-%u", suite.folder, name, me.pe, i);
        file.descriptors[i] = open(file.paths[i], O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        MUST(file.descriptors[i] >= 0 ? WW_OK : WW_ERR_IO);
    }
    return file;
}

void open_scratch(scratch *file, ww_access access) {
    const char *paths[MOST_STRIPES] = {file->paths[0], file->paths[1], file->paths[2]};
    MUST(file->count == 1
             ? ww_file_open(&file->endpoint, me.context, paths[0], access)
             : ww_stripes_open(&file->endpoint, me.context, paths, file->count, STRIPE, access));
}

void close_scratch(scratch *file) {
    MUST(file->endpoint ? ww_endpoint_close(me.context, file->endpoint) : WW_OK);
    file->endpoint = 0;
}

void remove_scratch(scratch *file) {
    close_scratch(file);
    for (unsigned i = 0; i < file->count; i++) {
        close(file->descriptors[i]);
        unlink(file->paths[i]);
    }
}

/* Returns the bytes moved. */
static uint64_t move(const scratch *file, bool writes, uint64_t offset, char *bytes,
                     uint64_t size) {
    uint64_t done = 0;
    while (done < size) {
        uint64_t stripe = (offset + done) / STRIPE;
        uint64_t within = (offset + done) % STRIPE;
        uint64_t piece = size - done < STRIPE - within ? size - done : STRIPE - within;
        int descriptor = file->descriptors[stripe % file->count];
        off_t place = (off_t)(stripe / file->count * STRIPE + within);
        ssize_t moved = writes ? pwrite(descriptor, bytes + done, piece, place)
                               : pread(descriptor, bytes + done, piece, place);
        if (moved <= 0) {
            break;
        }
        done += moved;
    }
    return done;
}

void write_scratch(const scratch *file, uint64_t offset, const char *bytes, uint64_t size) {
    MUST(move(file, true, offset, (char *)bytes, size) == size ? WW_OK : WW_ERR_IO);
}

uint64_t scratch_difference(const scratch *file, uint64_t offset, const char *expected,
                            uint64_t size) {
    char *found = zeroed(size);
    uint64_t same = common_start(found, expected, move(file, false, offset, found, size));
    free(found);
    return same;
}

uint64_t scratch_size(const scratch *file) {
    uint64_t size = 0;
    for (unsigned i = 0; i < file->count; i++) {
        size += lseek(file->descriptors[i], 0, SEEK_END);
    }
    return size;
}
