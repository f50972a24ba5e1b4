/* Times top-k by itself. */
#include "attention_reference.h"
#include "attention_rig.h"

/* Each call's scores start one step further on, so that an earlier result cannot pass. */
#define TURNS 61
#define STEP 4

typedef struct choosing {
    attention_rig rig;
    const float *scores;
    int32_t *places;
} choosing;

static ww_status choose(void *shared, uint64_t turn) {
    const choosing *self = shared;
    const uint32_t *at = self->rig.entry->at;
    ww_scores scores = {self->scores + (turn % TURNS * STEP), WW_DTYPE_F32, at[AXIS_BATCH],
                        at[AXIS_TOKENS]};
    return ww_top_k(self->rig.context, self->places, &scores, at[AXIS_K], self->rig.stream);
}

/* The sum of a few even draws is bell-shaped, as real scores are. */
static void make_scores(float *scores, uint64_t count) {
    for (uint64_t i = 0; i < count; i++) {
        int16_t draws[4];
        random_elements((int8_t *)draws, sizeof draws, i);
        scores[i] = (float)(draws[0] + draws[1] + draws[2] + draws[3]) / 37837;
    }
}

void attention_time_top_k(attention_case *entry, const arguments *given) {
    choosing self = {.rig = {.entry = entry, .given = given}};
    attention_rig *rig = &self.rig;
    uint32_t count = entry->at[AXIS_TOKENS];
    uint32_t k = entry->at[AXIS_K];
    entry->rows = entry->rows_checked = entry->at[AXIS_BATCH];
    entry->bytes = entry->rows * count * sizeof(float);
    /* The smallest of stores, which is only there to wait for the stream. */
    ww_kv_options options = WW_OPTIONS(ww_kv_options);
    options.block_size = 256;
    attention_rig_open(rig, &options, 1);
    uint64_t size = entry->bytes + (sizeof(float) * TURNS * STEP);
    float *scores = attention_rig_host(rig, size);
    if (scores) {
        make_scores(scores, size / sizeof(float));
    }
    self.scores = attention_rig_device(rig, scores, size);
    self.places = attention_rig_device(rig, NULL, entry->rows * k * sizeof(int32_t));
    entry->time = attention_rig_time(rig, choose, &self, true);
    const int32_t *places = attention_rig_fetch(rig, self.places, entry->rows * k * sizeof *places);
    entry->verified = places && scores;
    for (uint64_t row = 0; entry->verified && row < entry->rows; row++) {
        uint64_t first = ((entry->time.calls - 1) % TURNS * STEP) + (row * count);
        entry->verified = is_top_k(places + (row * k), k, scores + first, count);
    }
    attention_rig_close(rig);
}
