#include "doctor/pairing.h"

#include "base/numbers.h"
#include "platform/gpu.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char *ww_distance_name(ww_distance distance) {
    static const char *const names[] = {"same PCIe switch", "same root complex", "same NUMA node",
                                        "across NUMA nodes", "unknown"};
    return (size_t)distance < WW_COUNT(names) ? names[distance] : NULL;
}

static ww_status locate(ww_volume *volume, const char *root, const char *path) {
    if (!path || !*path) {
        return ww_fail(WW_ERR_INVALID, "a path is %s; name a file or folder on each drive",
                       path ? "empty" : "NULL");
    }
    char real[PATH_MAX];
    struct stat state;
    int folder_size = (int)(basename(path) - path);
    bool found = ww_sysfs_resolve(real, "%s%s", root, path) ||
                 (errno == ENOENT && ww_sysfs_resolve(real, "%s%.*s.", root, folder_size, path));
    if (!found || stat(real, &state) != 0) {
        return ww_fail_system(errno, path, "find it or its folder");
    }
    ww_volume_find(volume, root, real + strlen(root), state.st_dev);
    return WW_OK;
}

/* The cost from the path to each GPU. */
static ww_status measure(unsigned *costs, const char *root, const char *path,
                         const ww_pci_device *gpus, int gpu_count) {
    ww_volume *volume = malloc(sizeof *volume);
    ww_status status = volume ? locate(volume, root, path) : ww_fail_memory();
    for (int gpu = 0; gpu < gpu_count && status == WW_OK; gpu++) {
        costs[gpu] = ww_volume_cost(volume, &gpus[gpu]);
    }
    free(volume);
    return status;
}

ww_status ww_pairing_nearest(const char **nearest, size_t *nearest_count, const char *root,
                             const char *const *paths, size_t count, const ww_pci_device *gpu) {
    unsigned least = UINT_MAX;
    *nearest_count = 0;
    for (size_t i = 0; i < count; i++) {
        unsigned cost = 0;
        WW_TRY(measure(&cost, root, paths[i], gpu, 1));
        if (cost < least) {
            least = cost;
            *nearest_count = 0;
        }
        if (cost == least) {
            nearest[(*nearest_count)++] = paths[i];
        }
    }
    return WW_OK;
}

/* A bit for each GPU that no other is nearer than. */
static ww_status find_choices(uint64_t *choices, const char *root, const char *path,
                              const ww_pci_device *gpus, int gpu_count) {
    unsigned costs[WW_MOST_GPUS] = {0};
    unsigned least = UINT_MAX;
    WW_TRY(measure(costs, root, path, gpus, gpu_count));
    for (int gpu = 0; gpu < gpu_count; gpu++) {
        *choices = (costs[gpu] < least ? 0 : *choices) | (uint64_t)(costs[gpu] <= least) << gpu;
        least = (unsigned)ww_min(least, costs[gpu]);
    }
    return WW_OK;
}

static int take_least_loaded(size_t *loads, uint64_t choices) {
    int best = 0;
    size_t least = SIZE_MAX;
    for (int gpu = 0; gpu < WW_MOST_GPUS; gpu++) {
        if ((choices >> gpu & 1) && loads[gpu] < least) {
            best = gpu;
            least = loads[gpu];
        }
    }
    loads[best]++;
    return best;
}

ww_status ww_pairing_share(int *owners, const char *root, const char *const *paths, size_t count,
                           const ww_pci_device *gpus, int gpu_count) {
    uint64_t *choices = calloc(count, sizeof *choices);
    ww_status status = choices ? WW_OK : ww_fail_memory();
    for (size_t i = 0; i < count && status == WW_OK; i++) {
        status = find_choices(&choices[i], root, paths[i], gpus, gpu_count);
    }
    /* Drives with few choices go first, so that the others can fill the gaps. */
    size_t loads[WW_MOST_GPUS] = {0};
    for (int freedom = 1; freedom <= gpu_count && status == WW_OK; freedom++) {
        for (size_t i = 0; i < count; i++) {
            if (__builtin_popcountll(choices[i]) == freedom) {
                owners[i] = take_least_loaded(loads, choices[i]);
            }
        }
    }
    free(choices);
    return status;
}

static ww_status find_gpu(ww_pci_device *device, int ordinal) {
    ww_gpu_info info = {0};
    ww_status status = ww_gpu_describe(&info, ordinal);
    if (status != WW_OK) {
        return ww_fail_native(status, ww_error_native(), "cuda:%d: %s", ordinal,
                              ww_error_message());
    }
    *device = ww_pci_find("/sys", info.pci_address);
    return WW_OK;
}

static ww_status require_paths(const char *const *paths, size_t count) {
    return paths && count > 0
               ? WW_OK
               : ww_fail(WW_ERR_INVALID, "there are no paths; name a file or folder on each drive");
}

ww_status ww_drive_distance(ww_distance *distance, const char *path, int gpu) {
    WW_REQUIRE(distance);
    ww_pci_device device;
    unsigned cost = 0;
    WW_TRY(find_gpu(&device, gpu));
    WW_TRY(measure(&cost, "", path, &device, 1));
    *distance = ww_cost_distance(cost);
    return WW_OK;
}

ww_status ww_drives_nearest(const char **nearest, size_t *nearest_count, const char *const *paths,
                            size_t count, int gpu) {
    WW_REQUIRE(nearest);
    WW_REQUIRE(nearest_count);
    WW_TRY(require_paths(paths, count));
    ww_pci_device device;
    WW_TRY(find_gpu(&device, gpu));
    return ww_pairing_nearest(nearest, nearest_count, "", paths, count, &device);
}

ww_status ww_drives_pair(int *gpus, const char *const *paths, size_t count) {
    WW_REQUIRE(gpus);
    WW_TRY(require_paths(paths, count));
    int gpu_count = 0;
    WW_TRY(ww_gpu_count(&gpu_count));
    /* With none, the look-up of the first gives the reason. */
    gpu_count = (int)ww_min(ww_max((uint64_t)gpu_count, 1), WW_MOST_GPUS);
    ww_pci_device devices[WW_MOST_GPUS];
    for (int gpu = 0; gpu < gpu_count; gpu++) {
        WW_TRY(find_gpu(&devices[gpu], gpu));
    }
    return ww_pairing_share(gpus, "", paths, count, devices, gpu_count);
}
