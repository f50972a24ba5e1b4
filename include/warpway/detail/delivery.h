/* What peers ask of a GPU heap that their network cannot reach. The proxy checks each request and
 * lists it in pinned memory as an errand, and has a kernel of the library's run the list. Where
 * that kernel is kept from starting, any thread that waits runs the errands in its place. */
#ifndef WARPWAY_DETAIL_DELIVERY_H
#define WARPWAY_DETAIL_DELIVERY_H

#include <warpway/detail/errand.h>

WWI_FN uint64_t wwi_run_word_errand(char *base, const wwi_errand *errand) {
    char *word = base + errand->offset;
    if (errand->op == WWI_GET_VALUE) {
        return wwi_acquire(word, errand->size);
    }
    if (errand->op == WWI_ATOMIC) {
        return wwi_update(word, errand->size, (ww_atomic_op)errand->atomic, errand->operand,
                          errand->expected, true);
    }
    wwi_store(word, errand->size, errand->operand);
    return 0;
}

WWI_FN wwi_errand wwi_read_errand(const wwi_errand *listed) {
    uint64_t words[4];
    wwi_load_pair(&words[0], &words[1], listed);
    wwi_load_pair(&words[2], &words[3], (const uint64_t *)listed + 2);
    wwi_errand errand;
    memcpy(&errand, words, sizeof errand);
    return errand;
}

/* Past this many bytes, the peers are told what has been done. */
#define WWI_MOST_IN_ROUND 65536

/* Runs some errands, unless there are none or another group is at it. Returns whether it did. */
WWI_FN bool wwi_deliver(wwi_delivery *delivery, ww_scope scope) {
    wwi_errands *list = delivery->errands;
    bool leads = wwi_rank(scope) == 0;
    uint64_t range = 0;
    if (leads && !wwi_update(&delivery->lock, 4, WW_ATOMIC_OR, 1, 0, true)) {
        range = wwi_acquire(&list->posted, 4) << 32 | wwi_load(&delivery->next, 4);
        if (range >> 32 == (uint32_t)range) {
            wwi_store(&delivery->lock, 4, 0);
        }
    }
    wwi_converge(scope);
    range = wwi_share(scope, range);
    uint32_t next = (uint32_t)range;
    if (range >> 32 == next) {
        return false;
    }
    WWI_ROLLED
    for (uint32_t bytes = 0; next != range >> 32 && bytes < WWI_MOST_IN_ROUND; next++) {
        wwi_errand errand = wwi_read_errand(&list->errands[next % WWI_ERRANDS]);
        if (errand.op == WWI_PUT || errand.op == WWI_GET) {
            char *own = delivery->base + errand.offset;
            char *staged = (char *)errand.operand;
            wwi_copy(scope, errand.op == WWI_PUT ? own : staged,
                     errand.op == WWI_PUT ? staged : own, wwi_row(errand.size));
        } else if (leads) {
            wwi_store(&list->results[next % WWI_ERRANDS], 8,
                      wwi_run_word_errand(delivery->base, &errand));
        }
        bytes += errand.size + 1024;
    }
    wwi_converge(scope);
    if (leads) {
        wwi_order(false);
        wwi_store(&list->done, 4, next);
        wwi_store(&delivery->next, 4, next);
        wwi_order(false);
        wwi_store(&delivery->lock, 4, 0);
    }
    return true;
}

WWI_OUTLINED void wwi_deliver_if_overdue(wwi_delivery *delivery) {
    if (delivery->errands && wwi_load(&delivery->errands->overdue, 4)) {
        wwi_deliver(delivery, WW_THREAD);
    }
}

#endif
