#include "support.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

const char *test_device = "cpu";
bool on_gpu;
fake_controls *fake;
#ifdef WARPWAY_HAS_CUFILE
const bool has_cufile = true;
#else
const bool has_cufile = false;
#endif

static char folder[PATH_MAX];
static int live_before;

void check_status(ww_status got, ww_status wanted, const char *words, const char *file, int line) {
    if (got != wanted || (got != WW_OK && !strstr(ww_error_message(), words))) {
        print_error("wanted status %d \"%s\", got %d \"%s\"\n", wanted, words, got,
                    got == WW_OK ? "" : ww_error_message());
        _fail(file, line);
    }
}

static int remove_entry(const char *path, const struct stat *state, int type, struct FTW *walk) {
    (void)state;
    (void)type;
    return walk->level > 0 ? remove(path) : 0;
}

static void empty_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void support_finish(void) {
    empty_folder();
    rmdir(folder);
}

void support_move_to(const char *parent) {
    if (*folder) {
        support_finish();
    }
    snprintf(folder, sizeof folder, "%s/warpway-test-XXXXXX", parent);
    if (!mkdtemp(folder) || chdir(folder) != 0) {
        perror(folder);
        exit(1);
    }
}

void support_start(int argc, char **argv) {
    test_device = argc > 1 ? argv[1] : "cpu";
    on_gpu = strcmp(test_device, "cpu") != 0;
    if (argc > 2) {
        cmocka_set_test_filter(argv[2]);
    }
    /* It stays open, so that CUDA does not start again for each test. */
    static ww_context *keeper;
    ww_context_options options = WW_OPTIONS(ww_context_options);
    options.device = test_device;
    if (ww_context_create(&keeper, &options) != WW_OK) {
        printf("SKIPPED: %s\n", ww_error_message());
        exit(77);
    }
    void *driver = on_gpu ? dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) : NULL;
    fake = driver ? dlsym(driver, "fake_cuda") : NULL;

    /* Not /tmp, which is often in memory. */
    const char *parent = getenv("WARPWAY_TEST_DIR");
    support_move_to(parent ? parent : "/var/tmp");
    atexit(support_finish);
}

void rig_clear_report(rig *self) {
    ww_report_destroy(self->options.report);
    assert_ok(ww_report_create(&self->options.report));
}

void rig_reopen(rig *self, ww_context_options options) {
    ww_context_destroy(self->context);
    options.size = sizeof options;
    options.device = test_device;
    /* The same on every machine. */
    options.threads = options.threads ? options.threads : 4;
    assert_ok(ww_context_create(&self->context, &options));
}

int rig_set_up(void **state) {
    static rig self;
    self = (rig){.options = WW_OPTIONS(ww_io_options), .variant = *state};
    live_before = fake ? fake->live : 0;
    rig_reopen(&self, (ww_context_options){0});
    rig_clear_report(&self);
    *state = &self;
    return 0;
}

/* Those that refer to a file of the test, or to an io_uring. */
static int count_our_descriptors(void) {
    int count = 0;
    glob_t links = {0};
    assert_int_equal(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &links), 0);
    for (size_t i = 0; i < links.gl_pathc; i++) {
        char target[PATH_MAX] = {0};
        count += readlink(links.gl_pathv[i], target, sizeof target - 1) > 0 &&
                 (strstr(target, "/warpway-test-") || strstr(target, "io_uring"));
    }
    globfree(&links);
    return count;
}

int rig_tear_down(void **state) {
    rig *self = *state;
    inject((fault_plan){0});
    ww_context_destroy(self->context);
    ww_report_destroy(self->options.report);
    bool litter = access("cufile.log", F_OK) == 0;
    empty_folder();
    assert_false(litter);
    assert_int_equal(count_our_descriptors(), 0);
    if (fake) {
        assert_int_equal(fake->live, live_before);
    }
    return 0;
}

bool has_note(const rig *self, ww_path path, bool used, const char *words) {
    const ww_note *note = NULL;
    for (size_t i = 0; (note = ww_report_note(self->options.report, i)); i++) {
        if (note->path == path && note->used == used && strstr(note->reason, words)) {
            return true;
        }
    }
    return false;
}

/* Gigabytes pass through these, and the sanitizers would spend most of a test here. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

UNCHECKED static uint64_t pattern_word(uint64_t index) {
    uint64_t mixed = (index + 1) * UINT64_C(0x9E3779B97F4A7C15);
    return mixed ^ (mixed >> 31);
}

unsigned char pattern_at(uint64_t offset) {
    return (unsigned char)(pattern_word(offset / 8) >> (8 * (offset % 8)));
}

UNCHECKED void make_pattern(unsigned char *bytes, uint64_t offset, uint64_t size) {
    uint64_t i = 0;
    for (; i < size && (offset + i) % 8 != 0; i++) {
        bytes[i] = pattern_at(offset + i);
    }
    for (uint64_t index = (offset + i) / 8; size - i >= 8; i += 8) {
        uint64_t word = pattern_word(index++);
        memcpy(bytes + i, &word, 8);
    }
    for (; i < size; i++) {
        bytes[i] = pattern_at(offset + i);
    }
}

bool is_pattern(const unsigned char *bytes, uint64_t offset, uint64_t size) {
    unsigned char expected[4096];
    for (uint64_t at = 0; at < size; at += sizeof expected) {
        uint64_t step = size - at < sizeof expected ? size - at : sizeof expected;
        make_pattern(expected, offset + at, step);
        if (memcmp(bytes + at, expected, step) != 0) {
            return false;
        }
    }
    return true;
}

void write_pattern(const char *path, uint64_t offset, uint64_t size) {
    static unsigned char block[MIB];
    int descriptor = open(path, O_WRONLY | O_CREAT, 0644);
    for (uint64_t at = offset; at < offset + size; at += sizeof block) {
        uint64_t step = offset + size - at < sizeof block ? offset + size - at : sizeof block;
        make_pattern(block, at, step);
        /* Not pwrite, which faults strike. */
        assert_int_equal(pwritev(descriptor, &(struct iovec){block, step}, 1, (off_t)at), step);
    }
    close(descriptor);
}

ww_endpoint open_pattern(const rig *self, const char *path, uint64_t size) {
    write_pattern(path, 0, size);
    ww_endpoint endpoint = 0;
    assert_ok(ww_file_open(&endpoint, self->context, path, WW_ACCESS_READ));
    return endpoint;
}

void evict(const char *path, uint64_t offset, uint64_t size) {
    int descriptor = open(path, O_RDONLY);
    assert_true(descriptor >= 0 && fdatasync(descriptor) == 0 &&
                posix_fadvise(descriptor, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED) == 0 &&
                close(descriptor) == 0);
}

void flip_bit(const char *path, uint64_t offset, int bit) {
    int descriptor = open(path, O_RDWR);
    unsigned char byte = 0;
    assert_int_equal(pread(descriptor, &byte, 1, (off_t)offset), 1);
    byte ^= 1U << bit;
    assert_int_equal(pwrite(descriptor, &byte, 1, (off_t)offset), 1);
    close(descriptor);
}

buffer buffer_new(const rig *self, bool on_device, uint64_t size) {
    buffer made = {self->context, on_device && on_gpu, NULL, malloc(size), size};
    made.start = made.copy;
    /* Faulting in small pages takes longer than the transfers do. */
    uint64_t before_page = -(uintptr_t)made.copy % (uint64_t)getpagesize();
    if (size >= 2 * MIB) {
        madvise(made.copy + before_page, size - before_page, MADV_HUGEPAGE);
    }
    if (made.on_device) {
        assert_ok(ww_memory_alloc((void **)&made.start, self->context, size));
    }
    buffer_clear(&made);
    return made;
}

void buffer_write(buffer *self) {
    if (self->on_device) {
        assert_ok(ww_memory_copy(self->context, self->start, self->copy, self->size));
    }
}

void buffer_clear(buffer *self) {
    memset(self->copy, GUARD, self->size);
    buffer_write(self);
}

const unsigned char *buffer_read(buffer *self) {
    if (self->on_device) {
        assert_ok(ww_memory_copy(self->context, self->copy, self->start, self->size));
    }
    return self->copy;
}

void buffer_free(buffer *self) {
    if (self->on_device) {
        ww_memory_free(self->context, self->start);
    }
    free(self->copy);
}

bool is_guard(const unsigned char *bytes, uint64_t size) {
    return size == 0 || (bytes[0] == GUARD && memcmp(bytes, bytes + 1, size - 1) == 0);
}

uint64_t next_random(uint64_t *state) {
    return pattern_word((*state)++) >> 8;
}

uint64_t random_below(uint64_t *state, uint64_t limit) {
    /* Successive numbers of next_random are too alike in their low bits. */
    uint64_t mixed = next_random(state) * UINT64_C(0xD6E8FEB86659FD93);
    return (mixed >> 32) * limit >> 32;
}
