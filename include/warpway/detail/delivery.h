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
    wwi_errand errand = {words[0],
                         words[1],
                         words[2],
                         (uint32_t)words[3],
                         (uint16_t)(words[3] >> 32),
                         (uint16_t)(words[3] >> 48)};
    return errand;
}

/* Takes the lock if there are errands and no other group has it. Returns the first in the low half
 * and their end in the high half, or 0. */
WWI_FN uint64_t wwi_claim_errands(wwi_delivery *delivery) {
    if (wwi_update(&delivery->lock, 4, WW_ATOMIC_OR, 1, 0, true)) {
        return 0;
    }
    uint64_t range =
        wwi_acquire(&delivery->errands->posted, 4) << 32 | wwi_load(&delivery->next, 4);
    if (range >> 32 != (uint32_t)range) {
        return range;
    }
    wwi_store(&delivery->lock, 4, 0);
    return 0;
}

WWI_FN void wwi_report_errands(wwi_delivery *delivery, uint32_t next) {
    wwi_order(false);
    wwi_store(&delivery->errands->done, 4, next);
    wwi_store(&delivery->next, 4, next);
    wwi_order(false);
    wwi_store(&delivery->lock, 4, 0);
}

/* For operands that are aligned alike. It is slow, but every kernel that waits has its registers.
 */
WWI_FN void wwi_copy_sparingly(char *destination, const char *source, uint32_t size) {
    WWI_ROLLED
    for (uint32_t step = 0; size > 0; size -= step, destination += step, source += step) {
        step = (uintptr_t)source % 16 == 0 && size >= 16 ? 16 : 1;
        uint64_t first = 0;
        uint64_t second = 0;
        if (step == 16) {
            wwi_load_pair(&first, &second, source);
            wwi_store_pair(destination, first, second);
        } else {
            wwi_store(destination, 1, wwi_load(source, 1));
        }
    }
}

/* One errand, by one thread. Returns whether it ran one. */
WWI_OUTLINED bool wwi_deliver_if_overdue(wwi_delivery *delivery) {
    if (!delivery->errands || !wwi_load(&delivery->errands->overdue, 4) ||
        !wwi_claim_errands(delivery)) {
        return false;
    }
    wwi_errand errand =
        wwi_read_errand(&delivery->errands->errands[wwi_load(&delivery->next, 4) % WWI_ERRANDS]);
    if (errand.op == WWI_PUT || errand.op == WWI_GET) {
        char *own = delivery->base + errand.offset;
        char *staged = (char *)errand.operand;
        wwi_copy_sparingly(errand.op == WWI_PUT ? own : staged, errand.op == WWI_PUT ? staged : own,
                           errand.size);
    } else {
        uint64_t fetched = wwi_run_word_errand(delivery->base, &errand);
        wwi_store(&delivery->errands->results[wwi_load(&delivery->next, 4) % WWI_ERRANDS], 8,
                  fetched);
    }
    wwi_report_errands(delivery, (uint32_t)wwi_load(&delivery->next, 4) + 1);
    return true;
}

#endif
