/* Copies by a group's own loads and stores. */
#ifndef WARPWAY_DETAIL_COPY_CUH
#define WARPWAY_DETAIL_COPY_CUH

#include <warpway/detail/primitives.cuh>

/* Loads that each thread has in flight. */
#define WWI_COPY_DEPTH 4

/* This thread's next elements, as many as lie within `left`. */
template <typename T>
WWI_FN void wwi_copy_some(T *destination, const T *source, unsigned width, unsigned left) {
    T held[WWI_COPY_DEPTH];
    WWI_UNROLL
    for (unsigned i = 0; i < WWI_COPY_DEPTH; i++) {
        if (left == UINT32_MAX || i * width < left) {
            held[i] = wwi_read(source + (i * width));
        }
    }
    WWI_UNROLL
    for (unsigned i = 0; i < WWI_COPY_DEPTH; i++) {
        if (left == UINT32_MAX || i * width < left) {
            destination[i * width] = held[i];
        }
    }
}

template <typename T>
WWI_FN void wwi_copy_row(T *destination, const T *source, uint64_t count, unsigned rank,
                         unsigned width) {
    uint64_t at = rank;
    WWI_ROLLED
    for (; at + ((WWI_COPY_DEPTH - 1) * width) < count; at += WWI_COPY_DEPTH * width) {
        wwi_copy_some(destination + at, source + at, width, UINT32_MAX);
    }
    if (at < count) {
        wwi_copy_some(destination + at, source + at, width, (unsigned)(count - at));
    }
}

/* A row at a time for each team of threads, as many as a row keeps busy. */
template <typename T>
WWI_FN void wwi_copy_rows(char *destination, const char *source, ww_tile tile, unsigned rank,
                          unsigned width) {
    uint64_t count = tile.row_size / sizeof(T);
    unsigned team = (unsigned)wwi_least((count + WWI_COPY_DEPTH - 1) / WWI_COPY_DEPTH, width);
    if (team == 0 || rank >= width / team * team) {
        return;
    }
    WWI_ROLLED
    for (uint64_t row = rank / team; row < tile.rows; row += width / team) {
        wwi_copy_row((T *)(destination + (row * tile.destination_pitch)),
                     (const T *)(source + (row * tile.source_pitch)), count, rank % team, team);
    }
}

/* The widest accesses that both sides allow, and single bytes at a row's ends. */
WWI_OUTLINED void wwi_copy_uneven(char *destination, const char *source, ww_tile tile,
                                  unsigned rank, unsigned width) {
    uint64_t skew = ((uintptr_t)destination ^ (uintptr_t)source) |
                    (tile.rows > 1 ? tile.destination_pitch | tile.source_pitch : 0);
    uint64_t unit = skew % 16 == 0 ? 16 : skew % 4 == 0 ? 4 : 1;
    uint64_t head = wwi_least((0 - (uintptr_t)destination) & (unit - 1), tile.row_size);
    uint64_t left = tile.row_size;
    WWI_ROLLED
    for (; left > 0; head = 0) {
        bool is_body = !head && left >= unit && unit > 1;
        tile.row_size = head ? head : is_body ? left & ~(unit - 1) : left;
        if (!is_body) {
            wwi_copy_rows<uint8_t>(destination, source, tile, rank, width);
        } else if (unit == 4) {
            wwi_copy_rows<uint32_t>(destination, source, tile, rank, width);
        } else {
            wwi_copy_rows<uint4>(destination, source, tile, rank, width);
        }
        destination += tile.row_size;
        source += tile.row_size;
        left -= tile.row_size;
    }
}

WWI_FN void wwi_copy(ww_scope scope, char *destination, const char *source, ww_tile tile) {
    if (tile.rows == 1 && ((uintptr_t)destination | (uintptr_t)source | tile.row_size) % 16 == 0) {
        wwi_copy_row((uint4 *)destination, (const uint4 *)source, tile.row_size / 16,
                     wwi_rank(scope), wwi_width(scope));
    } else {
        wwi_copy_uneven(destination, source, tile, wwi_rank(scope), wwi_width(scope));
    }
}

/* For two sides that are aligned alike. It takes fewer registers than wwi_copy. */
WWI_FN void wwi_copy_alike(ww_scope scope, char *destination, const char *source, uint32_t size) {
    uint32_t head = (uint32_t)wwi_least((0 - (uintptr_t)source) % 16, size);
    uint32_t body = (size - head) & ~15U;
    WWI_ROLLED
    for (uint32_t i = wwi_rank(scope); i < size - body; i += wwi_width(scope)) {
        uint32_t at = i < head ? i : body + i;
        destination[at] = (char)wwi_read((const uint8_t *)source + at);
    }
    wwi_copy_row((uint4 *)(destination + head), (const uint4 *)(source + head), body / 16,
                 wwi_rank(scope), wwi_width(scope));
}

WWI_OUTLINED wwi_unit wwi_read_bytes(const char *data, unsigned size) {
    wwi_unit unit = {};
    WWI_UNROLL
    for (unsigned i = 0; i < 16; i++) {
        if (i < size) {
            unit.words[i / 4] |= (uint32_t)wwi_read((const uint8_t *)data + i) << (i % 4 * 8);
        }
    }
    return unit;
}

WWI_OUTLINED void wwi_write_bytes(char *data, unsigned size, wwi_unit unit) {
    WWI_UNROLL
    for (unsigned i = 0; i < 16; i++) {
        if (i < size) {
            data[i] = (char)(unit.words[i / 4] >> (i % 4 * 8));
        }
    }
}

/* `size` is 16 or less, and the rest of the unit is zero. */
WWI_FN wwi_unit wwi_read_unit(const char *data, unsigned size) {
    if (size != 16 || (uintptr_t)data % 16 != 0) {
        return wwi_read_bytes(data, size);
    }
    uint4 vector = wwi_read((const uint4 *)data);
    return {{vector.x, vector.y, vector.z, vector.w}};
}

WWI_FN void wwi_write_unit(char *data, unsigned size, wwi_unit unit) {
    if (size != 16 || (uintptr_t)data % 16 != 0) {
        wwi_write_bytes(data, size, unit);
    } else {
        *(uint4 *)data = make_uint4(unit.words[0], unit.words[1], unit.words[2], unit.words[3]);
    }
}

#endif
