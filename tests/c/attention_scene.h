/* A store, a batch of sequences in it, and the host's copy of every key and value. */
#ifndef WW_TESTS_ATTENTION_SCENE_H
#define WW_TESTS_ATTENTION_SCENE_H

#include "job.h"

#include "base/numbers.h"
#include "codec/floats.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define KV_FILE "pages.bin"
#define KEYS 0
#define VALUES 1
#define TIER(name) (1U << WW_TIER_##name)
#define EVERY_TIER (TIER(GPU) | TIER(HOST) | TIER(PEER) | TIER(FILE))
#define TIERS 4
#define LARGEST_HEAD 256
#define A_NAN 0x7FFF /* in BF16 and in F16 */

typedef struct kv_format {
    ww_dtype stored;
    ww_dtype given;
} kv_format;

#define FORMATS 4
static const kv_format formats[FORMATS] = {{WW_DTYPE_BF16, WW_DTYPE_BF16},
                                           {WW_DTYPE_F16, WW_DTYPE_F16},
                                           {WW_DTYPE_F8_E4M3, WW_DTYPE_BF16},
                                           {WW_DTYPE_F8_E4M3, WW_DTYPE_F16}};

typedef struct kv_plan {
    kv_format format;
    uint32_t heads;
    uint32_t head_size;
    uint32_t page_tokens;
    uint32_t sequences;  /* 0 for one of each length */
    int32_t lengths[12]; /* taken in turn, up to the first 0 */
    uint32_t shared;     /* leading columns in which all have the first sequence's page */
    unsigned tiers;      /* among which pages are scattered; 0 for the device's own */
    bool unmapped;       /* of the peer */
    bool summaries;
} kv_plan;

typedef struct scene {
    rig *rig;
    kv_plan plan;
    char name[160];
    uint64_t seed;
    job job; /* with a peer */
    ww_context *context;
    void *stream;
    ww_endpoint file;
    ww_kv *kv;
    uint64_t page_size;

    /* Pages are numbered by slot here, and their ids are in no order. */
    uint32_t slot_count;
    uint32_t *slots;  /* like the page table */
    uint32_t *filled; /* tokens in each */
    ww_page *ids;
    bool *lost;           /* its bytes cannot be read */
    uint16_t *vectors[2]; /* [slot][token][head][head_size] */
    buffer table;
    buffer lengths;
    ww_sequences sequences;

    /* What calls take. Those that are not wanted are zeroed. */
    buffer query_memory;
    ww_queries queries;
    float scale;
    buffer mask;
    uint32_t mask_width;
    buffer columns;
    ww_selection selection;
} scene;

void *zeroed(size_t count, size_t size);

static inline float widen(uint16_t half, ww_dtype dtype) {
    return ww_float_of((int32_t)(dtype == WW_DTYPE_F16 ? ww_from_f16(half) : (uint32_t)half << 16));
}

static inline uint16_t narrow(float value, ww_dtype dtype) {
    uint32_t bits = (uint32_t)ww_bits_of(value);
    return dtype == WW_DTYPE_F16 ? ww_to_f16(bits) : ww_to_bf16(bits);
}

static inline float element_of(const void *array, size_t i, ww_dtype dtype) {
    return dtype == WW_DTYPE_F32 ? ((const float *)array)[i]
                                 : widen(((const uint16_t *)array)[i], dtype);
}

void set_element(void *array, size_t i, ww_dtype dtype, float value);

/* From -1 to 1. */
float random_float(uint64_t *seed);

void renew(const scene *self, buffer *memory, uint64_t size);

static inline int32_t *lengths_of(const scene *self) {
    return (int32_t *)self->lengths.copy;
}

static inline ww_page *pages_of(const scene *self, size_t sequence) {
    return (ww_page *)self->table.copy + (sequence * self->sequences.width);
}

static inline uint32_t slot_of(const scene *self, size_t sequence, size_t column) {
    return self->slots[(sequence * self->sequences.width) + column];
}

uint32_t columns_of(const scene *self, size_t sequence);
uint16_t *vector_of(const scene *self, int side, size_t sequence, size_t token, size_t head);

static inline uint16_t *query_of(const scene *self, size_t sequence, size_t head) {
    return (uint16_t *)self->query_memory.copy +
           (((sequence * self->queries.heads) + head) * self->plan.head_size);
}

uint32_t group_of(const scene *self);

static inline ww_tier own_tier(void) {
    return on_gpu ? WW_TIER_GPU : WW_TIER_HOST;
}

/* A host context reports a failure at once, and a GPU's when it is waited for. */
ww_status outcome(const scene *self, ww_status issued);

/* Makes the device's copies of the inputs the host's. */
void upload(scene *self);

void draw_tokens(scene *self, float amplitude);
void draw_queries(scene *self, uint32_t group, float amplitude);

/* With tokens and queries drawn, but nothing appended. */
scene *scene_open(rig *test, kv_plan plan, uint32_t group);

void scene_close(scene *self);

/* A test that fails leaves its store, which must go before the context does. */
int scene_tear_down(void **state);

#define SCENE_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, scene_tear_down)

/* Appends everything, with each page as a sequence of its own, so that unequal lengths need no
 * large padding. */
void store_tokens(scene *self);

scene *scene_open_filled(rig *test, kv_plan plan, uint32_t group);

/* Device memory for `count` tokens of each sequence, with gaps of GUARD between all its parts. Keys
 * are [sequence][token][head], and values [sequence][head][token]. */
typedef struct strided {
    buffer memory;
    ww_tokens tokens;
} strided;

strided strided_new(const scene *self, uint32_t count);

/* In the host's copy. */
uint16_t *strided_vector(const strided *self, int side, size_t sequence, size_t row, size_t head);

/* Appends `count` tokens that end `left` before each sequence does. The sequences are in falling
 * order of length, and those that have not begun by then are left out. */
ww_status append_step(scene *self, uint32_t count, int32_t left);

void append_in_steps(scene *self);
void move_sequence(const scene *self, size_t sequence, ww_tier tier);
void cut_file(scene *self);
void mend_file(scene *self);

/* After the device and a pattern of the tests to run comes one of those to skip. */
void scene_support_start(int argc, char **argv);

#endif
