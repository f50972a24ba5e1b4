/* A KV store's books against a model of them, under random calls. */
#include "depot.h"

#include <string.h>

enum {
    ROOM = 6,
    MOST_LIVE = ROOM * WW_KV_TIERS
};

/* What the store should hold: by page id, a tier and a block. */
typedef struct model {
    ww_page live[MOST_LIVE];
    size_t count;
    ww_tier tiers[MOST_LIVE];
    int32_t blocks[MOST_LIVE];
    size_t room[WW_KV_TIERS];
    uint64_t seed;
} model;

static ww_tier first_with_room(const size_t *room, ww_tier wanted) {
    ww_tier tier = WW_TIER_GPU;
    while (tier < WW_KV_TIERS && (room[tier] == 0 || (wanted != WW_TIER_ANY && tier != wanted))) {
        tier++;
    }
    return tier;
}

static void model_put(model *books, const depot *self, const ww_page *pages, size_t count) {
    int32_t blocks[MOST_LIVE];
    for (size_t i = 0; i < count; i++) {
        books->blocks[pages[i]] = blocks[i] = (int32_t)random_below(&books->seed, 100);
    }
    assert_ok(ww_kv_put_blocks(self->kv, pages, &self->source.view, blocks, count, self->stream));
}

static void model_alloc(model *books, const depot *self, size_t count, ww_tier wanted) {
    size_t room = 0;
    FOR_TIERS(tier) {
        room += wanted == WW_TIER_ANY || wanted == tier ? books->room[tier] : 0;
    }
    ww_page pages[MOST_LIVE];
    assert_status(ww_kv_alloc(pages, self->kv, count, wanted, self->stream),
                  count <= room ? WW_OK : WW_ERR_NO_MEMORY, "is full");
    for (size_t i = 0; count <= room && i < count; i++) {
        assert_in_range(pages[i], 0, MOST_LIVE - 1);
        books->live[books->count++] = pages[i];
        books->tiers[pages[i]] = first_with_room(books->room, wanted);
        books->room[books->tiers[pages[i]]]--;
    }
    model_put(books, self, pages, count <= room ? count : 0);
}

static void model_move(model *books, const depot *self, size_t count, ww_tier wanted) {
    model after = *books;
    size_t room[WW_KV_TIERS];
    memcpy(room, books->room, sizeof room);
    bool fits = true;
    for (size_t i = 0; i < count && fits; i++) {
        ww_tier *tier = &after.tiers[books->live[i]];
        ww_tier to = first_with_room(room, wanted);
        bool stays = wanted == WW_TIER_ANY ? to >= *tier : wanted == *tier;
        fits = stays || to < WW_KV_TIERS;
        if (!stays && fits) {
            room[to]--;
            after.room[to]--;
            after.room[*tier]++;
            *tier = to;
        }
    }
    assert_status(ww_kv_move(self->kv, books->live, count, wanted, self->stream),
                  fits ? WW_OK : WW_ERR_NO_MEMORY, "is full");
    *books = fits ? after : *books;
}

static void model_free(model *books, const depot *self, size_t count) {
    books->count -= count;
    assert_ok(ww_kv_free(self->kv, books->live + books->count, count, self->stream));
    for (size_t i = 0; i < count; i++) {
        books->room[books->tiers[books->live[books->count + i]]]++;
    }
}

static void model_compare(const model *books, depot *self) {
    int32_t blocks[MOST_LIVE];
    for (size_t i = 0; i < books->count; i++) {
        blocks[i] = books->blocks[books->live[i]];
        assert_int_equal(tier_of(self, books->live[i]), books->tiers[books->live[i]]);
    }
    FOR_TIERS(tier) {
        assert_int_equal(usage_of(self, tier).pages, ROOM - books->room[tier]);
    }
    assert_hold(self, books->live, blocks, books->count);
}

static void random_calls_match_a_model(void **state) {
    for (uint64_t node_size = 0; node_size < 2; node_size++) {
        job *pair = start_pair(*state, node_size);
        depot self;
        open_depot(&self, *state, pair->members, packed(2, 640, 100), ROOM, ROOM);
        model books = {.room = {on_gpu ? ROOM : 0, ROOM, ROOM, ROOM}, .seed = node_size << 20};
        for (int call = 0; call < (node_size ? 300 : 1500); call++) {
            shuffle(books.live, books.count, &books.seed);
            size_t wanted = random_below(&books.seed, 6);
            size_t some = wanted < books.count ? wanted : books.count;
            ww_tier tier = (ww_tier)((int)random_below(&books.seed, WW_KV_TIERS + 1) - 1);
            uint64_t kind = random_below(&books.seed, 16);
            if (kind < 4) {
                model_alloc(&books, &self, wanted, tier);
            } else if (kind < 12) {
                model_move(&books, &self, some, tier);
            } else if (kind < 14) {
                model_free(&books, &self, some);
            } else if (kind < 15) {
                model_put(&books, &self, books.live, some);
            } else {
                model_compare(&books, &self);
            }
        }
        model_compare(&books, &self);
        close_depot(&self);
        stop(pair);
    }
}

int main(int argc, char **argv) {
    setenv("UCX_TLS", "tcp", 0);
    job_support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        RIG_TEST(random_calls_match_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
