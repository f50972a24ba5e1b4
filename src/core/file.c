#include "core/file.h"

#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

static ww_status open_regular(ww_file *file) {
    /* O_NONBLOCK, or a FIFO would wait for a writer for ever. It comes off again below, since
     * cuFile refuses it. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file->descriptor < 0) {
        return ww_fail_system(errno, file->path, "open");
    }
    WW_TRY(ww_file_stat(&file->opened, file));
    if (!S_ISREG(file->opened.st_mode)) {
        return ww_fail(WW_ERR_INVALID, "%s: is a %s, not a regular file", file->path,
                       S_ISDIR(file->opened.st_mode) ? "folder" : "pipe or device");
    }
    fcntl(file->descriptor, F_SETFL, 0);
    struct statfs system;
    file->memory_file_system = fstatfs(file->descriptor, &system) == 0 &&
                               (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
    return WW_OK;
}

ww_status ww_file_acquire(ww_file **file, const char *path) {
    static _Atomic(uint64_t) serials;
    size_t path_size = strlen(path) + 1;
    ww_file *opened = calloc(1, sizeof *opened + path_size);
    if (!opened) {
        return ww_fail_memory();
    }
    memcpy(opened->path, path, path_size);
    opened->references = 1;
    opened->serial = serials++;
    opened->direct_descriptor = -1;
    pthread_mutex_init(&opened->lock, NULL);
    ww_status status = open_regular(opened);
    if (status != WW_OK) {
        ww_file_release(opened);
        return status;
    }
    *file = opened;
    return WW_OK;
}

void ww_file_release(ww_file *file) {
    if (!file || --file->references > 0) {
        return;
    }
    if (file->cufile && file->cufile_owner == getpid()) {
        ww_cufile_close(file->cufile);
    }
    ww_mapping_close(&file->pin);
    ww_cache_probe_close(file->probe);
    if (file->direct_descriptor >= 0) {
        close(file->direct_descriptor);
    }
    if (file->descriptor >= 0) {
        close(file->descriptor);
    }
    pthread_mutex_destroy(&file->lock);
    free(file);
}

ww_status ww_file_stat(struct stat *state, const ww_file *file) {
    return fstat(file->descriptor, state) == 0 ? WW_OK : ww_fail_system(errno, file->path, "stat");
}

bool ww_file_same_contents(const struct stat *before, const struct stat *after) {
    return before->st_size == after->st_size && before->st_mtim.tv_sec == after->st_mtim.tv_sec &&
           before->st_mtim.tv_nsec == after->st_mtim.tv_nsec;
}

int ww_file_read(uint64_t *got, const ww_file *file, void *buffer, uint64_t size, uint64_t offset) {
    *got = 0;
    while (*got < size) {
        ssize_t step =
            pread(file->descriptor, (char *)buffer + *got, size - *got, (off_t)(offset + *got));
        if (step > 0) {
            *got += (uint64_t)step;
        } else if (step == 0) {
            break;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

int ww_file_direct(ww_file *file) {
    int none = -1;
    int opened = file->direct_descriptor < 0 ? ww_reopen(file->descriptor, O_DIRECT) : -1;
    if (opened >= 0 && !atomic_compare_exchange_strong(&file->direct_descriptor, &none, opened)) {
        close(opened);
    }
    return file->direct_descriptor;
}

ww_residency ww_file_residency(ww_file *file, uint64_t offset, uint64_t size) {
    ww_cache_probe *none = NULL;
    ww_cache_probe *opened =
        file->probe ? NULL : ww_cache_probe_open(file->descriptor, (uint64_t)file->opened.st_size);
    if (opened && !atomic_compare_exchange_strong(&file->probe, &none, opened)) {
        ww_cache_probe_close(opened);
    }
    return file->probe ? ww_cache_probe_sample(file->probe, offset, size) : WW_RESIDENCY_UNKNOWN;
}

static ww_status populate(const ww_mapping *mapping) {
    while (madvise(mapping->host, mapping->size, MADV_POPULATE_READ) != 0) {
        /* EFAULT stands for the SIGBUS that a touch would have raised. */
        if (errno == EFAULT || errno == EIO || errno == EHWPOISON) {
            return ww_fail_native(WW_ERR_IO, EIO, "%s", strerror(EIO));
        }
        if (errno != EINTR) {
            return ww_fail_native(WW_ERR_UNAVAILABLE, errno,
                                  "MADV_POPULATE_READ is refused (%s); it needs Linux 5.14",
                                  strerror(errno));
        }
    }
    return WW_OK;
}

ww_status ww_mapping_open(ww_mapping *mapping, const ww_file *file, ww_gpu *gpu, uint64_t offset,
                          uint64_t size) {
    uint64_t page = (uint64_t)getpagesize();
    *mapping = (ww_mapping){.offset = ww_round_down(offset, page)};
    mapping->size = ww_round_up(offset + size, page) - mapping->offset;
    void *host =
        mmap(NULL, mapping->size, PROT_READ, MAP_SHARED, file->descriptor, (off_t)mapping->offset);
    if (host == MAP_FAILED) {
        return ww_fail_native(WW_ERR_UNAVAILABLE, errno, "the file cannot be mapped (%s)",
                              strerror(errno));
    }
    mapping->host = host;
    ww_status status = populate(mapping);
    if (status == WW_OK && gpu &&
        ww_gpu_pin(&mapping->view, gpu, host, mapping->size, true) != WW_OK) {
        status = ww_fail_native(WW_ERR_UNAVAILABLE, ww_error_native(), "%s", ww_error_message());
    }
    if (status != WW_OK) {
        ww_mapping_close(mapping);
        return status;
    }
    mapping->gpu = gpu;
    return WW_OK;
}

void ww_mapping_close(ww_mapping *mapping) {
    if (mapping->host && !ww_gpu_stuck(mapping->gpu) && ww_gpu_enter(mapping->gpu) == WW_OK) {
        if (mapping->gpu) {
            ww_gpu_unpin(mapping->gpu, mapping->host);
        }
        ww_gpu_leave(mapping->gpu);
        munmap(mapping->host, mapping->size);
    }
    *mapping = (ww_mapping){0};
}

bool ww_file_pin_holds(const ww_file *file, const struct stat *now) {
    return file->pin_ready && ww_file_same_contents(&file->pinned, now) &&
           ww_file_stamp(&file->pinned) == ww_file_stamp(now);
}

static ww_status pin_locked(ww_file *file, ww_gpu *gpu) {
    struct stat now;
    WW_TRY(ww_file_stat(&now, file));
    if (ww_file_pin_holds(file, &now) || now.st_size == 0) {
        return WW_OK;
    }
    if (file->pin_ready) {
        return ww_fail(WW_ERR_INVALID, "%s: has changed since it was pinned; open it again",
                       file->path);
    }
    ww_status status = ww_mapping_open(&file->pin, file, gpu, 0, (uint64_t)now.st_size);
    if (status != WW_OK) {
        return ww_fail_native(status, ww_error_native(), "%s: cannot be pinned: %s", file->path,
                              ww_error_message());
    }
    file->pinned = now;
    file->pin_ready = true;
    return WW_OK;
}

ww_status ww_file_pin_whole(ww_file *file, ww_gpu *gpu) {
    pthread_mutex_lock(&file->lock);
    ww_status status = pin_locked(file, gpu);
    pthread_mutex_unlock(&file->lock);
    return status;
}
