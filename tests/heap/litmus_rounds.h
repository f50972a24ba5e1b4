/* The litmus tests, for the host and for kernels. The file that includes this defines ROUTINE, the
 * type PLAYER, and the operations that take a player. A player stops at its first error. */
#ifndef LITMUS_ROUNDS_H
#define LITMUS_ROUNDS_H

#include "litmus.h"

ROUTINE void fill(PLAYER *p, uint64_t *words, unsigned count, uint64_t value) {
    for (unsigned i = p->member; i < count; i += p->members) {
        words[i] = value + i;
    }
}

/* Plain loads, which leave the words in the cache to go stale in the next round. */
ROUTINE void inspect(PLAYER *p, const uint64_t *words, unsigned count, uint64_t value,
                     uint64_t step) {
    for (unsigned i = p->member; i < count; i += p->members) {
        p->violations += words[i] != value + i * step;
    }
}

ROUTINE void write_data(PLAYER *p, const litmus *t, cell *c, uint64_t round) {
    if (t->kind == STORE_FENCE_FLAG) {
        fill(p, c->data[0], t->words, round);
    } else if (t->words == 1) {
        put_value(p, c->data[0], 1, round);
    } else {
        fill(p, c->local[0], t->words, round);
        put_nbi(p, c->data[0], 1, c->local[0], t->words);
    }
}

ROUTINE void send_message(PLAYER *p, const litmus *t, cell *c, uint64_t round) {
    int reader = t->pes - 1;
    if (t->kind == PUT_WITH_SIGNAL && !t->broken) {
        fill(p, c->local[0], t->words, round);
        put_signal(p, c->data[0], reader, c->local[0], t->words, c->flag[0],
                   round % 2 ? WW_ATOMIC_SET : WW_ATOMIC_ADD, round % 2 ? round : 1);
    } else {
        if (!t->broken) {
            write_data(p, t, c, round);
        }
        order(p, t->kind == PUT_QUIET_FLAG);
        put_value(p, c->flag[0], reader, round);
    }
    wait_for(p, c->answer, round, reader);
    if (t->broken) {
        write_data(p, t, c, round);
    }
    order(p, true); /* frees the source */
}

ROUTINE void receive_message(PLAYER *p, const litmus *t, cell *c, uint64_t round) {
    wait_for(p, c->flag[0], round, 0);
    bool gets = t->kind == PUT_QUIET_FLAG || t->kind == STORE_FENCE_FLAG;
    if (gets) {
        get(p, c->local[0], c->data[0], t->kind == PUT_QUIET_FLAG ? 1 : 0, t->words);
    }
    inspect(p, gets ? c->local[0] : c->data[0], t->words, round, 1);
    order(p, false);
    put_value(p, c->answer, 0, round);
}

/* Each of two PEs writes one word and then reads the other's. At least one must see the write. */
ROUTINE void buffer_stores(PLAYER *p, const litmus *t, cell *c, uint64_t round) {
    int other = 1 - p->number;
    /* One PE leaves each round ahead of the other, so some delay makes them collide. */
    dawdle(p, (int)(round % 2) == p->number ? round / 2 % 512 : 0);
    if (!t->broken) {
        put_value(p, c->data[0], other, round);
    }
    order(p, true);
    bool saw = read_own(p, c->data[0]) == round;
    put_value(p, c->flag[round % 2], other, 2 * round + saw);
    bool other_saw = wait_for(p, c->flag[round % 2], 2 * round, other) % 2;
    p->violations += !saw && !other_saw;
}

ROUTINE void count_under_lock(PLAYER *p, const litmus *t, cell *c) {
    for (unsigned tries = 1; !t->broken && p->status == WW_OK; tries++) {
        if (atomic(p, c->flag[0], WW_ATOMIC_COMPARE_SWAP, p->number + 1) == 0) {
            break;
        }
        relax(p, tries);
    }
    get(p, c->local[0], c->data[0], 0, t->words);
    if (t->broken) {
        barrier(p, t->team);
    }
    for (unsigned i = p->member; i < t->words; i += p->members) {
        c->local[0][i]++;
    }
    if (!t->broken || p->number == 0) {
        put_nbi(p, c->data[0], 0, c->local[0], t->words);
    }
    order(p, true);
    if (t->broken) {
        barrier(p, t->team);
    } else {
        p->violations += atomic(p, c->flag[0], WW_ATOMIC_SET, 0) != (uint64_t)p->number + 1;
    }
}

ROUTINE void cross_barrier(PLAYER *p, const litmus *t, cell *c, uint64_t round) {
    fill(p, c->local[0], t->words, round);
    if (!t->broken) {
        put_nbi(p, c->data[round % 2], (p->number + 1) % t->pes, c->local[0], t->words);
    }
    barrier(p, t->team);
    inspect(p, c->data[round % 2], t->words, round, 1);
}

/* The first messages shrink, so that each leaves its tail in the inbox. The next long ones come
 * when the lane's step counter has wrapped, and those tails could pass for theirs. */
ROUTINE void reduce_again(PLAYER *p, const litmus *t, cell *c, uint64_t round) {
    unsigned words = round < 3               ? t->words
                     : round < 32            ? 64 - 2 * round
                     : round > STEP_WRAP + 8 ? 64
                                             : 1;
    uint64_t pes = t->pes;
    fill(p, c->local[0], words, round + p->number);
    if (!t->broken) {
        sum(p, t->team, c->data[0], c->local[0], words);
    }
    inspect(p, c->data[0], words, pes * round + pes * (pes - 1) / 2, pes);
}

/* Returns the rounds played. */
ROUTINE uint64_t play(PLAYER *p, const litmus *t, cell *c) {
    uint64_t round = 1;
    for (; round <= t->rounds && p->status == WW_OK; round++) {
        if (t->kind == STORE_BUFFERING) {
            buffer_stores(p, t, c, round);
        } else if (t->kind == LOCK) {
            count_under_lock(p, t, c);
        } else if (t->kind == BARRIER_VISIBILITY) {
            cross_barrier(p, t, c, round);
        } else if (t->kind == REDUCTIONS_IN_A_ROW) {
            reduce_again(p, t, c, round);
        } else if (p->number == 0) {
            send_message(p, t, c, round);
        } else if (p->number == t->pes - 1) {
            receive_message(p, t, c, round);
        }
    }
    if (t->kind == LOCK) {
        barrier(p, t->team);
        get(p, c->local[0], c->data[0], 0, t->words);
        inspect(p, c->local[0], t->words, t->rounds * t->pes, 0);
    }
    return round - 1;
}

#endif
