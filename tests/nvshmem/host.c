/* NVSHMEM's names on a host heap, for any number of PEs. An argument names a mistake to make. */
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "expect.h"
#include "host_other.h"

#include <warpway/nvshmem.h>

static int me, count, next, previous, node_first, node_last;

static void puts_and_gets(void) {
    int *box = nvshmem_calloc(64, sizeof(int));
    int mine[8];
    for (int i = 0; i < 8; i++) {
        mine[i] = (100 * me) + i + 1;
    }
    nvshmem_int_put(box, mine, 3, next);
    nvshmem_put64_nbi(box + 8, mine, 2, next);
    nvshmemx_putmem_on_stream(box + 16, mine, 8, next, NULL);
    nvshmem_int_iput(box + 24, mine, 3, 2, 4, next);
    nvshmem_int_p(box + 40, -me - 1, next);
    nvshmem_float_p((float *)box + 41, 0.5F, next);
    nvshmem_barrier_all();
    int base = 100 * previous;
    EXPECT(box[2] == base + 3 && box[3] == 0);
    EXPECT(box[11] == base + 4 && box[12] == 0);
    EXPECT(box[17] == base + 2 && box[18] == 0);
    EXPECT(box[27] == base + 3 && box[33] == base + 7 && box[25] == 0 && box[36] == 0);
    EXPECT(nvshmem_int_g(box + 40, next) == -me - 1);
    EXPECT(nvshmemx_float_g_on_stream((float *)box + 41, next, NULL) == 0.5F);

    int back[8] = {0};
    nvshmem_get128_nbi(back, box + 8, 1, next);
    nvshmem_quiet();
    EXPECT(memcmp(back, mine, 16) == 0 && back[4] == 0);
    nvshmem_iget32(back, box + 24, 1, 3, 4, next);
    EXPECT(back[1] == mine[2] && back[3] == mine[6]);
    const int *theirs = nvshmem_ptr(box, next);
    EXPECT(first_of_node(next) == node_first ? theirs[1] == mine[1] : theirs == NULL);
    EXPECT(nvshmem_ptr(mine, next) == NULL);
    nvshmem_free(box);
}

static void signals(void) {
    uint64_t *words = nvshmem_calloc(4, sizeof(uint64_t));
    uint64_t mine = 7 + me;
    nvshmem_uint64_put_signal(words + 1, &mine, 1, words, 5, NVSHMEM_SIGNAL_SET, next);
    EXPECT(nvshmem_signal_wait_until(words, NVSHMEM_CMP_NE, 0) == 5);
    EXPECT(words[1] == 7U + previous);
    nvshmemx_signal_op(words + 2, 3, NVSHMEM_SIGNAL_ADD, 0);
    short *small = (short *)(words + 3);
    nvshmem_short_p(small, -2, next);
    nvshmem_short_wait_until(small, NVSHMEM_CMP_LT, 0);
    EXPECT(nvshmem_short_test(small, NVSHMEM_CMP_EQ, -2));
    EXPECT(!nvshmem_ushort_test((unsigned short *)small, NVSHMEM_CMP_LE, 9));
    nvshmem_sync_all();
    EXPECT(nvshmem_signal_fetch(words + 2) == (me == 0 ? 3U * count : 0));
    nvshmem_free(words);
}

static void atomics(void) {
    int64_t *wide = nvshmem_calloc(4, sizeof(int64_t));
    uint32_t *bits = (uint32_t *)(wide + 2);
    nvshmem_int64_atomic_add(wide, -(INT64_C(1) << 33), 0);
    nvshmem_int64_atomic_inc(wide, 0);
    EXPECT(nvshmem_int64_atomic_compare_swap(wide + 1, 1, 8, next) == 0);
    EXPECT(nvshmem_int64_atomic_compare_swap(wide + 1, 0, -9, next) == 0);
    EXPECT(nvshmem_int64_atomic_fetch_inc(wide + 1, next) == -9);
    nvshmem_uint32_atomic_set(bits, 12, next);
    EXPECT(nvshmem_uint32_atomic_fetch_and(bits, 10, next) == 12);
    EXPECT(nvshmem_uint32_atomic_fetch_or(bits, 9, next) == 8);
    EXPECT(nvshmem_uint32_atomic_fetch_xor(bits, 3, next) == 9);
    EXPECT(nvshmem_uint32_atomic_fetch(bits, next) == 10);
    EXPECT(nvshmem_double_atomic_swap((double *)wide + 3, 2.5, next) == 0);
    nvshmem_barrier_all();
    EXPECT(nvshmem_int64_g(wide, 0) == count * (1 - (INT64_C(1) << 33)));
    EXPECT(wide[1] == -8 && bits[1] == 0 && ((double *)wide)[3] == 2.5);
    nvshmem_free(wide);
}

static void collectives(void) {
    int *from = nvshmem_calloc(count, sizeof(int));
    int *to = nvshmem_align(4096, count * sizeof(int));
    EXPECT((uintptr_t)to % 4096 == 0);
    for (int i = 0; i < count; i++) {
        from[i] = (10 * me) + i - 5;
    }
    int last = count - 1;
    EXPECT(nvshmem_int_broadcast(NVSHMEM_TEAM_WORLD, to, from, 1, last) == 0);
    EXPECT(to[0] == (10 * last) - 5);
    nvshmem_fcollectmem(NVSHMEMX_TEAM_NODE, to, from, sizeof(int));
    EXPECT(to[0] == (10 * node_first) - 5 && to[node_last - node_first] == (10 * node_last) - 5);
    nvshmemx_int_alltoall_on_stream(NVSHMEM_TEAM_SHARED, to, from, 1, NULL);
    EXPECT(to[node_last - node_first] == (10 * node_last) + me - node_first - 5);
    nvshmem_int_alltoall(NVSHMEM_TEAM_WORLD, to, from, 1);
    EXPECT(to[0] == me - 5 && to[last] == (10 * last) + me - 5);
    nvshmem_int_min_reduce(NVSHMEM_TEAM_WORLD, to, from, count);
    EXPECT(to[0] == -5 && to[last] == last - 5);
    nvshmem_uint_max_reduce(NVSHMEM_TEAM_WORLD, (unsigned *)to, (unsigned *)from, 1);
    EXPECT(to[0] == -5);
    nvshmem_int_sum_reducescatter(NVSHMEM_TEAM_WORLD, to, from, 1);
    EXPECT(to[0] == (5 * count * last) + (count * (me - 5)));
    EXPECT(sum_in_other_unit(me + 1) == count * (count + 1) / 2);
    nvshmem_free(to);
    nvshmem_free(from);
}

static void teams(void) {
    int evens = (count + 1) / 2;
    nvshmem_team_t even = 0;
    nvshmem_team_t row = 0;
    nvshmem_team_t column = 0;
    nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 2, evens, NULL, 0, &even);
    EXPECT((even == NVSHMEM_TEAM_INVALID) == (me % 2 == 1));
    EXPECT(nvshmem_team_my_pe(even) == (me % 2 ? -1 : me / 2));
    EXPECT(nvshmem_team_n_pes(even) == (me % 2 ? -1 : evens));
    EXPECT(nvshmem_team_translate_pe(even, me / 2, NVSHMEM_TEAM_WORLD) == (me % 2 ? -1 : me));
    nvshmem_team_destroy(even);

    double *sum = nvshmem_malloc(sizeof(double));
    nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column);
    EXPECT(nvshmem_team_my_pe(row) == me % 2 && nvshmem_team_my_pe(column) == me / 2);
    *sum = me + 1;
    nvshmem_double_sum_reduce(row, sum, sum, 1);
    EXPECT(*sum == me + 1 + ((me ^ 1) < count ? (me ^ 1) + 1 : 0));
    EXPECT(nvshmem_team_n_pes(column) == (me % 2 ? count / 2 : evens));
    EXPECT(nvshmem_barrier(column) == 0);
    nvshmem_team_destroy(row);
    nvshmem_team_destroy(column);
    nvshmem_free(sum);
}

static void make_mistake(const char *mistake) {
    uint64_t *word = nvshmem_malloc(strcmp(mistake, "mismatch") == 0 ? 8 + me : 8);
    uint64_t outside = 0;
    if (strcmp(mistake, "outside") == 0) {
        nvshmem_uint64_p(&outside, 1, next);
    } else if (strcmp(mistake, "signal") == 0) {
        nvshmemx_signal_op(word, 1, 0, next);
    } else if (strcmp(mistake, "overflow") == 0) {
        nvshmem_uint64_put(word, word, (SIZE_MAX / 8) + 2, next);
    } else if (strcmp(mistake, "wait") == 0) {
        nvshmem_signal_wait_until(word, NVSHMEM_CMP_EQ, 1);
    } else if (strcmp(mistake, "full") == 0) {
        EXPECT(nvshmem_malloc(64 << 20) == NULL);
        EXPECT(nvshmem_calloc((SIZE_MAX / 8) + 2, 8) == NULL);
    }
}

static void start(void) {
#ifdef WITH_MPI
    /* In reverse, so that the PEs cannot have come from the launcher. */
    int rank = 0;
    MPI_Comm reversed;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    attributes.mpi_comm = &reversed;
    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attributes);
    MPI_Comm_free(&reversed);
    EXPECT(nvshmem_my_pe() == nvshmem_n_pes() - 1 - rank);
#else
    nvshmem_init();
#endif
}

/* The answers are the same before the heap is made and after. */
static void check_place(void) {
    EXPECT(count > 0 && nvshmem_my_pe() == me);
    EXPECT(nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE) == node_last - node_first + 1);
    EXPECT(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) == me - node_first);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "early") == 0) {
        nvshmem_barrier_all();
    }
    start();
    me = nvshmem_my_pe();
    count = nvshmem_n_pes();
    node_first = first_of_node(me);
    node_last = last_of_node(me, count);
    check_place();
    EXPECT(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    next = (me + 1) % count;
    previous = (me + count - 1) % count;
    if (argc > 1) {
        make_mistake(argv[1]);
    }
    puts_and_gets();
    check_place();
    signals();
    atomics();
    nvshmem_init(); /* as a library would: the job outlives its finalize */
    nvshmem_finalize();
    collectives();
    teams();
    nvshmem_finalize();
    EXPECT(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
    printf("PE %d of %d passed\n", me, count);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
