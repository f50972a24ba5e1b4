/* Copies, casts and quantises rectangles out of the members' heaps. One that is mapped is read in
 * place. Another's bytes are first fetched into this PE's heap, which RDMA can write. */
#ifndef WW_GROUP_PULL_H
#define WW_GROUP_PULL_H

#include "group/party.h"
#include "kernels/codec.h"

typedef struct ww_pull {
    int distance;     /* of its member's rank after this one's */
    ww_recast recast; /* whose source is an offset in that member's heap, within one part */
} ww_pull;

typedef WW_ARRAY(ww_pull) ww_pull_list;

ww_status ww_pulls_add(ww_pull_list *pulls, const ww_party *party, int rank, ww_recast recast);

/* Carries them out in any order, and empties the list. `landing` has room for a part, unless every
 * member is mapped. */
ww_status ww_pulls_run(ww_pull_list *pulls, ww_party *party, char *landing);

#endif
