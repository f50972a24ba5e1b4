/* Who supplies which bytes, and when. Every member works it out alike from the same list of wants.
 *
 * The wanted chunks of all tensors are laid end to end and cut into parts of even size. In each
 * round, each supplier puts one part in its buffer. */
#ifndef WW_GROUP_SCHEDULE_H
#define WW_GROUP_SCHEDULE_H

#include "base/containers.h"
#include "codec/codec.h"

#include <warpway/model.h>

/* The bytes of one tensor that lie together in one part. */
typedef struct ww_piece {
    size_t tensor;
    uint64_t offset;
    uint64_t size;
    uint64_t part;  /* its round times the number of suppliers, plus its supplier's number */
    uint64_t place; /* in the part */
} ww_piece;

typedef struct ww_schedule {
    const ww_tensor *tensors;
    size_t tensor_count;
    uint64_t *first_chunks; /* of each tensor, and past the last */
    unsigned char *wants;   /* a bit for each chunk */
    uint64_t wants_size;
    WW_ARRAY(ww_piece) pieces; /* in the order of tensors and offsets, and so of parts */
    uint64_t rounds;
    uint64_t bytes;
} ww_schedule;

/* Nothing is wanted at first. Close it after a failure too. */
ww_status ww_schedule_open(ww_schedule *self, const ww_tensor *tensors, size_t count);
void ww_schedule_close(ww_schedule *self);

/* Marks the source of a rectangle, which counts from the tensor's first byte. */
void ww_schedule_want(ww_schedule *self, size_t tensor, const ww_recast *rectangle);

/* `part_size` is at least two chunks. */
ww_status ww_schedule_cut(ww_schedule *self, unsigned suppliers, uint64_t part_size);

#endif
