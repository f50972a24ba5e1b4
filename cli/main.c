/* The command line: subcommands, flags and help. */
#include "cli.h"

#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

typedef struct flag {
    char code;
    const char *name;
    const char *value; /* NULL if it takes none */
    const char *help;
} flag;

static const flag flags[] = {
    {'d', "device", "DEVICE", "cpu or cuda[:N]; the default is the GPU if there is one"},
    {'v', "via", "PATH", "mapped, direct, staged or cufile, which runs or fails; or auto"},
    {'t', "tensor", "NAME", "load this tensor only; may be repeated"},
    {'g', "digest", NULL, "give each tensor's CRC-32C as it stands in the destination"},
    {'c', "cache", "STATE", "cached, cold or both (default); cold evicts the model's pages"},
    {'r', "repeat", "N", "timed loads of each kind (default 3)"},
    {'s', "size", "BYTES", "least size of a generated model (default 2GB)"},
    {'n', "small-tensors", "N", "generate N tensors of 2 to 8 kB instead of Llama-like shapes"},
    {'f', "dir", "FOLDER", "where to generate the model (default /var/tmp)"},
    {'j', "json", NULL, "print one JSON document and nothing else"},
    {'h', "help", NULL, "show this text"},
};
#define FLAG_COUNT (sizeof flags / sizeof *flags)

typedef struct command {
    const char *name;
    const char *operands;
    const char *summary;
    const char *detail;
    const char *codes; /* of its flags */
    int (*run)(const arguments *given);
} command;

static const command commands[] = {
    {"load", "MODEL...", "load a model, and say which paths it took and why",
     "Example: warpway load ./llama --device cuda:1 --digest", "dvtgjh", run_load},
    {"inspect", "MODEL...", "list a model's files, metadata and tensors",
     "Only headers are read, and no GPU is needed.", "jh", run_inspect},
    {"bench load", "[MODEL...]", "time loads on each path beside the machine's ceilings",
     "Without MODEL it generates one, and removes it afterwards. Every load is verified.\n"
     "A load is timed from opening the model until its staging memory is released;\n"
     "starting CUDA and cuFile is not counted.",
     "dvcrsnfjh", run_bench_load},
};
#define COMMAND_COUNT (sizeof commands / sizeof *commands)

static const char model_help[] =
    "MODEL is a safetensors file, a shard index, or a folder that holds either.\n";

static void print_overview(FILE *stream) {
    fputs("Warpway moves data between storage and GPU memory, and says which path it took.\n\n"
          "Usage: warpway COMMAND [flags]\n\n",
          stream);
    for (const command *entry = commands; entry < commands + COMMAND_COUNT; entry++) {
        fprintf(stream, "  %-11s %-11s %s\n", entry->name, entry->operands, entry->summary);
    }
    fprintf(stream, "\n%sRun `warpway COMMAND --help` for its flags, or `warpway --version`.\n",
            model_help);
    fputs("Exit status: 0 done, 1 failed, 2 wrong usage.\n\nSettings, with their defaults:\n",
          stream);
    const ww_setting *setting = NULL;
    for (size_t i = 0; (setting = ww_setting_at(i)); i++) {
        fprintf(stream, "  %s=%-*s %s\n", setting->variable, 25 - (int)strlen(setting->variable),
                setting->fallback, setting->help);
    }
}

static void print_help(const command *chosen) {
    printf("warpway %s: %s\n\nUsage: warpway %s %s [flags]\n\n%s\n", chosen->name, chosen->summary,
           chosen->name, chosen->operands, model_help);
    for (const flag *entry = flags; entry < flags + FLAG_COUNT; entry++) {
        if (strchr(chosen->codes, entry->code)) {
            printf("  --%s %-*s %s\n", entry->name, 15 - (int)strlen(entry->name),
                   entry->value ? entry->value : "", entry->help);
        }
    }
    printf("\n%s\n", chosen->detail);
}

static bool read_number(uint64_t *number, const char *text, uint64_t most) {
    return ww_size_parse(number, text) == WW_OK && *number >= 1 && *number <= most;
}

/* Returns what the value should have been, or NULL if it is good. */
static const char *apply(arguments *given, int code, const char *value, const char **tensors) {
    switch (code) {
    case 'd':
        given->device = value;
        return NULL;
    case 'v':
        given->via = value;
        return NULL;
    case 't':
        given->tensors = tensors;
        tensors[given->tensor_count++] = value;
        return NULL;
    case 'g':
        given->digest = true;
        return NULL;
    case 'j':
        given->json = true;
        return NULL;
    case 'f':
        given->folder = value;
        return NULL;
    case 'c':
        given->cache = value;
        return strcmp(value, "cached") == 0 || strcmp(value, "cold") == 0 ||
                       strcmp(value, "both") == 0
                   ? NULL
                   : "cached, cold or both";
    case 'r':
        return read_number(&given->repeat, value, 100) ? NULL : "a number from 1 to 100";
    case 'n':
        return read_number(&given->small_tensors, value, 1000000) ? NULL
                                                                  : "a number from 1 to 1000000";
    case 's':
        return read_number(&given->size, value, 1000000000000) ? NULL
                                                               : "a size up to 1TB, such as 7GB";
    default:
        return NULL;
    }
}

static int run_command(const command *chosen, arguments *given, int argc, char **argv,
                       const char **tensors) {
    struct option options[FLAG_COUNT + 1] = {0};
    size_t count = 0;
    for (const flag *entry = flags; entry < flags + FLAG_COUNT; entry++) {
        if (strchr(chosen->codes, entry->code)) {
            options[count++] =
                (struct option){entry->name, entry->value != NULL, NULL, entry->code};
        }
    }
    for (int code = 0, index = 0; (code = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
        if (code == 'h') {
            print_help(chosen);
            return EXIT_DONE;
        }
        if (code == '?' || code == ':') {
            char letter[] = {'-', (char)optopt, '\0'};
            bool is_long = strncmp(argv[optind - 1], "--", 2) == 0;
            return fail(given, EXIT_USAGE, "%s %s; see `warpway %s --help`",
                        is_long ? argv[optind - 1] : letter,
                        code == ':' ? "needs a value" : "is not understood", chosen->name);
        }
        const char *wanted = apply(given, code, optarg, tensors);
        if (wanted) {
            return fail(given, EXIT_USAGE, "--%s needs %s, not \"%s\"", options[index].name, wanted,
                        optarg);
        }
    }
    given->models = (const char *const *)argv + optind;
    given->model_count = (size_t)(argc - optind);
    if (given->model_count == 0 && chosen->operands[0] != '[') {
        return fail(given, EXIT_USAGE, "name a model; see `warpway %s --help`", chosen->name);
    }
    return chosen->run(given);
}

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static int dispatch(arguments *given, int argc, char **argv, const char **tensors) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    int words = strcmp(argv[1], "bench") == 0 && argc > 2 ? 2 : 1;
    if (is_help(argv[words])) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("warpway %s\n", ww_version());
        return EXIT_DONE;
    }
    char name[128];
    snprintf(name, sizeof name, "%s%s", words == 2 ? "bench " : "", argv[words]);
    for (const command *entry = commands; entry < commands + COMMAND_COUNT; entry++) {
        if (strcmp(name, entry->name) == 0) {
            return run_command(entry, given, argc - words, argv + words, tensors);
        }
    }
    return fail(given, EXIT_USAGE, "\"%s\" is not a command; choose load, inspect or bench load",
                name);
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "C.UTF-8");
    arguments given = {.folder = "/var/tmp", .cache = "both", .size = 2000000000, .repeat = 3};
    /* Looked for first, so that a mistake in an earlier flag is reported as JSON too. */
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        given.json |= strcmp(argv[i], "--json") == 0;
    }
    const char **tensors = (const char **)calloc((size_t)argc + 1, sizeof(char *));
    int status = tensors ? dispatch(&given, argc, argv, tensors)
                         : fail(&given, EXIT_FAILED, "out of memory");
    free((void *)tensors);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "warpway: cannot write the output: %s\n", strerror(errno));
        return EXIT_FAILED;
    }
    return status;
}
