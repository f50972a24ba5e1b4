#include "synthetic.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LAYER_TENSORS 9
#define OUTER_TENSORS 3
#define BLOCK_WORDS (SYNTHETIC_BLOCK / sizeof(uint64_t))
#define NORMAL_BLOCKS 31

typedef struct design {
    uint64_t hidden; /* 0 for a model of small tensors */
    uint64_t count;
    const uint64_t *pool; /* the weights that it repeats */
    size_t pool_blocks;
    const volatile sig_atomic_t *stop;
} design;

typedef struct tensor {
    char name[80];
    uint64_t rows; /* 0 for a vector */
    uint64_t columns;
} tensor;

static uint64_t bytes_of(tensor described) {
    return 2 * (described.rows ? described.rows : 1) * described.columns;
}

/* At a hidden size of 4096 these are Llama 3 8B's layers with a vocabulary of 32,000. */
static tensor describe(design model, uint64_t index) {
    uint64_t h = model.hidden;
    const tensor outer[OUTER_TENSORS] = {{"model.embed_tokens", h * 125 / 16, h},
                                         {"model.norm", 0, h},
                                         {"lm_head", h * 125 / 16, h}};
    const tensor layer[LAYER_TENSORS] = {
        {"input_layernorm", 0, h},          {"mlp.down_proj", h, h * 7 / 2},
        {"mlp.gate_proj", h * 7 / 2, h},    {"mlp.up_proj", h * 7 / 2, h},
        {"post_attention_layernorm", 0, h}, {"self_attn.k_proj", h / 4, h},
        {"self_attn.o_proj", h, h},         {"self_attn.q_proj", h, h},
        {"self_attn.v_proj", h / 4, h}};
    tensor result = {.rows = 16 * (1 + (index % 4)), .columns = 64};
    if (h == 0) {
        snprintf(result.name, sizeof result.name, "experts.%" PRIu64 ".weight", index);
    } else if (index < OUTER_TENSORS) {
        result = outer[index];
        snprintf(result.name, sizeof result.name, "%.40s.weight", outer[index].name);
    } else {
        index -= OUTER_TENSORS;
        result = layer[index % LAYER_TENSORS];
        snprintf(result.name, sizeof result.name, "model.layers.%" PRIu64 ".%.30s.weight",
                 index / LAYER_TENSORS, layer[index % LAYER_TENSORS].name);
    }
    return result;
}

static design design_llama(uint64_t size) {
    design model = {.hidden = 4096};
    while (model.hidden > 64 && 256 * model.hidden * model.hidden > size) {
        model.hidden /= 2;
    }
    for (uint64_t total = 0; total < size || model.count % LAYER_TENSORS != OUTER_TENSORS;) {
        total += bytes_of(describe(model, model.count++));
    }
    return model;
}

static uint64_t shard_end(design model, uint64_t first) {
    for (uint64_t bytes = 0; first < model.count && bytes < SYNTHETIC_SHARD;) {
        bytes += bytes_of(describe(model, first++));
    }
    return first;
}

static uint64_t mix(uint64_t number) {
    number *= UINT64_C(0x9E3779B97F4A7C15);
    number = (number ^ (number >> 32)) * UINT64_C(0xD6E8FEB86659FD93);
    return number ^ (number >> 32);
}

/* A sum of twelve uniform numbers is close to normal. The deviation is 0.02, as is usual. */
static uint16_t normal_bf16(uint64_t index) {
    int sum = -6 * UINT16_MAX;
    for (uint64_t i = 0; i < 12; i++) {
        sum += (uint16_t)(mix((3 * index) + (i / 4)) >> (16 * (i % 4)));
    }
    float value = (float)sum * (0.02F / 65536);
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x8000) >> 16);
}

static const uint64_t *normal_pool(void) {
    static uint64_t pool[NORMAL_BLOCKS * BLOCK_WORDS];
    for (uint64_t i = 0; i < sizeof pool / 2; i++) {
        pool[i / 4] = (pool[i / 4] << 16) | normal_bf16(i);
    }
    return pool;
}

/* Each block keeps the exponents of one of the pool's, and so packs as that does. Its lowest
 * mantissa bits depend on its place, so that bytes in the wrong place show. */
static void write_weights(FILE *file, design model, uint64_t bytes, uint64_t *block) {
    static uint64_t words[BLOCK_WORDS];
    for (; bytes > 0 && !ferror(file) && !*model.stop; ++*block) {
        size_t step = bytes < sizeof words ? bytes : sizeof words;
        const uint64_t *source = model.pool + (*block % model.pool_blocks * BLOCK_WORDS);
        uint64_t first = *block * BLOCK_WORDS;
        for (size_t i = 0; i < (step + 7) / 8; i++) {
            words[i] = source[i] ^ (mix(first + i) & UINT64_C(0x000F000F000F000F));
        }
        fwrite(words, 1, step, file);
        bytes -= step;
    }
}

static void write_shard(FILE *file, design model, uint64_t first, uint64_t end, uint64_t *block) {
    static char buffer[4 << 20];
    setvbuf(file, buffer, _IOFBF, sizeof buffer);
    fputs("--------{\"__metadata__\":{\"format\":\"pt\"}", file);
    uint64_t offset = 0;
    for (uint64_t i = first; i < end; i++) {
        tensor next = describe(model, i);
        fprintf(file, ",\"%s\":{\"dtype\":\"BF16\",\"shape\":[", next.name);
        if (next.rows) {
            fprintf(file, "%" PRIu64 ",", next.rows);
        }
        fprintf(file, "%" PRIu64 "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", next.columns,
                offset, offset + bytes_of(next));
        offset += bytes_of(next);
    }
    /* Padded to 8 bytes, as the safetensors package pads it. */
    fprintf(file, "%-*s", 8 - (int)(ftell(file) % 8), "}");
    uint64_t length = htole64((uint64_t)ftell(file) - 8);
    for (uint64_t i = first; i < end; i++) {
        write_weights(file, model, bytes_of(describe(model, i)), block);
    }
    fseek(file, 0, SEEK_SET);
    fwrite(&length, sizeof length, 1, file);
}

static FILE *create(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "wxe");
}

static int finish(FILE *file) {
    bool written = fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
    int error = errno;
    fclose(file);
    return written ? 0 : error;
}

static int write_shards(FILE *index, const char *folder, design model) {
    unsigned shards = 0;
    for (uint64_t first = 0; first < model.count; first = shard_end(model, first)) {
        shards++;
    }
    uint64_t block = 0;
    int error = 0;
    for (uint64_t first = 0, shard = 1; first < model.count && !error; shard++) {
        char name[64];
        snprintf(name, sizeof name, "model-%05" PRIu64 "-of-%05u.safetensors", shard, shards);
        FILE *file = create(folder, name);
        if (!file) {
            return errno;
        }
        uint64_t end = shard_end(model, first);
        write_shard(file, model, first, end, &block);
        error = finish(file);
        error = *model.stop ? EINTR : error;
        for (; first < end; first++) {
            fprintf(index, "%s\n  \"%s\": \"%s\"", first ? "," : "", describe(model, first).name,
                    name);
        }
    }
    return error;
}

int synthetic_write(const char *folder, synthetic_recipe recipe,
                    const volatile sig_atomic_t *stop) {
    FILE *index = create(folder, "model.safetensors.index.json");
    if (!index) {
        return errno;
    }
    fputs("{\"metadata\": {}, \"weight_map\": {", index);
    design model =
        recipe.small_tensors ? (design){.count = recipe.small_tensors} : design_llama(recipe.size);
    model.pool = recipe.sample_blocks ? recipe.sample : normal_pool();
    model.pool_blocks = recipe.sample_blocks ? recipe.sample_blocks : NORMAL_BLOCKS;
    model.stop = stop;
    int error = write_shards(index, folder, model);
    fputs("\n}}\n", index);
    int index_error = finish(index);
    return error ? error : index_error;
}

void synthetic_remove(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) {
        return;
    }
    int descriptor = dirfd(listing);
    for (const struct dirent *entry = NULL; descriptor >= 0 && (entry = readdir(listing));) {
        unlinkat(descriptor, entry->d_name, 0);
    }
    closedir(listing);
    rmdir(folder);
}
