/* A thread's way through the units of a tile, with no division after the start. */
#ifndef WARPWAY_DETAIL_WALK_H
#define WARPWAY_DETAIL_WALK_H

#include <warpway/detail/layout.h>

/* It has ended when `row` is past the tile's last. */
typedef struct wwi_walk {
    uint64_t row;
    uint64_t column;
    uint64_t columns;
    uint32_t row_stride;
    uint32_t column_stride;
} wwi_walk;

WWI_PURE wwi_walk wwi_walk_start(uint64_t columns, unsigned rank, unsigned width) {
    wwi_walk walk = {0, rank, columns, 0, width};
    if (columns <= width) {
        uint32_t few = columns ? (uint32_t)columns : 1;
        walk.row = columns ? rank / few : UINT64_MAX;
        walk.column = rank % few;
        walk.row_stride = width / few;
        walk.column_stride = width % few;
    }
    return walk;
}

WWI_PURE void wwi_walk_on(wwi_walk *walk) {
    walk->row += walk->row_stride;
    walk->column += walk->column_stride;
    if (walk->column >= walk->columns) {
        walk->column -= walk->columns;
        walk->row++;
    }
}

#endif
