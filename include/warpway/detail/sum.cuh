/* The common case of a large reduction, at the speed of memory: a floating-point sum of one aligned
 * row over evenly spaced members. It gives the same bits as the general loop. */
#ifndef WARPWAY_DETAIL_SUM_CUH
#define WARPWAY_DETAIL_SUM_CUH

#include <warpway/detail/bulk.h>

/* Member m's vectors start at first + m * step. */
typedef struct wwi_spread {
    char *first;
    int64_t step;
    int count;
} wwi_spread;

/* Each thread has this many vectors from each of this many members in flight. */
#define WWI_SUM_VECTORS 2
#define WWI_SUM_MEMBERS 4

template <ww_dtype dtype>
WWI_FN void wwi_sum_batch(wwi_total *totals, wwi_spread from, int first, const uint64_t *offsets) {
    uint4 held[WWI_SUM_MEMBERS][WWI_SUM_VECTORS];
    WWI_UNROLL
    for (int m = 0; m < WWI_SUM_MEMBERS; m++) {
        WWI_UNROLL
        for (int v = 0; v < WWI_SUM_VECTORS && first + m < from.count; v++) {
            held[m][v] =
                wwi_read((const uint4 *)(from.first + ((first + m) * from.step) + offsets[v]));
        }
    }
    WWI_UNROLL
    for (int m = 0; m < WWI_SUM_MEMBERS; m++) {
        WWI_UNROLL
        for (int v = 0; v < WWI_SUM_VECTORS && first + m < from.count; v++) {
            uint4 vector = held[m][v];
            wwi_accumulate(&totals[v], first + m, {{vector.x, vector.y, vector.z, vector.w}}, dtype,
                           WW_SUM);
        }
    }
}

template <ww_dtype dtype>
WWI_OUTLINED void wwi_sum_as(wwi_spread to, wwi_spread from, uint64_t size, unsigned rank,
                             unsigned width) {
    WWI_ROLLED
    for (uint64_t start = 16ULL * rank; start < size; start += 16ULL * WWI_SUM_VECTORS * width) {
        /* Past the end, a thread does its first vector again, and reads it before it writes it. */
        uint64_t offsets[WWI_SUM_VECTORS];
        WWI_UNROLL
        for (uint64_t v = 0; v < WWI_SUM_VECTORS; v++) {
            offsets[v] = start + (16 * v * width) < size ? start + (16 * v * width) : start;
        }
        wwi_total totals[WWI_SUM_VECTORS] = {};
        WWI_ROLLED
        for (int first = 0; first < from.count; first += WWI_SUM_MEMBERS) {
            wwi_sum_batch<dtype>(totals, from, first, offsets);
        }
        WWI_ROLLED
        for (int taker = 0; taker < to.count; taker++) {
            WWI_UNROLL
            for (int v = 0; v < WWI_SUM_VECTORS; v++) {
                wwi_unit sum = wwi_round(totals[v], dtype);
                *(uint4 *)(to.first + (taker * to.step) + offsets[v]) =
                    make_uint4(sum.words[0], sum.words[1], sum.words[2], sum.words[3]);
            }
        }
    }
}

WWI_FN bool wwi_reduce_quickly(const wwi_turn *turn, char *destination, const char *source,
                               uint64_t size, bool share) {
    if (turn->job->reduction != WW_SUM || turn->head.stride == 0) {
        return false;
    }
    int64_t step = turn->head.stride * (int64_t)turn->pe->stride;
    int64_t back = turn->head.rank * step;
    wwi_spread to = {destination - (share ? back : 0), step, share ? turn->head.size : 1};
    wwi_spread from = {(char *)source - back, step, turn->head.size};
    ww_scope scope = turn->scope;
    ww_dtype dtype = turn->job->dtype;
    if (dtype == WW_DTYPE_F32) {
        wwi_sum_as<WW_DTYPE_F32>(to, from, size, wwi_rank(scope), wwi_width(scope));
    } else if (dtype == WW_DTYPE_BF16) {
        wwi_sum_as<WW_DTYPE_BF16>(to, from, size, wwi_rank(scope), wwi_width(scope));
    } else if (dtype == WW_DTYPE_F16) {
        wwi_sum_as<WW_DTYPE_F16>(to, from, size, wwi_rank(scope), wwi_width(scope));
    } else {
        return false;
    }
    return true;
}

#endif
