/* A simulated /sys with three GPUs, in the working directory. */
#ifndef WW_TESTS_MACHINE_H
#define WW_TESTS_MACHINE_H

#include "findings.h"

#include <errno.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Two sockets. Node 0 has a switch, with another inside it, and a second host bridge. */
#define OUTER "pci0000:10/0000:10:01.0/0000:11:00.0"
#define INNER OUTER "/0000:12:02.0/0000:15:00.0"
#define GPU0 OUTER "/0000:12:00.0/0000:13:00.0"
#define GPU1 INNER "/0000:16:00.0/0000:17:00.0"
#define GPU2 "pci0000:a0/0000:a0:01.0/0000:a1:00.0"

static const char *const gpu_addresses[] = {"0000:13:00.0", "0000:17:00.0", "0000:A1:00.0"};
static char root[PATH_MAX];
static char sysfs[PATH_MAX];

static void make_parents(const char *path) {
    char folder[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
}

static void put_bytes(const char *path, const char *mode, const void *bytes, size_t size) {
    make_parents(path);
    FILE *file = fopen(path, mode);
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void put(const char *path, const char *contents) {
    put_bytes(path, "w", contents, strlen(contents));
}

static void link_device(const char *path, const char *device) {
    const char *target = text("%s/sys/devices/%s", root, device);
    make_parents(text("%s/", target));
    make_parents(path);
    assert_true(symlink(target, path) == 0 || errno == EEXIST);
}

static void set_link(const char *address, const char *which, const char *speed, int width) {
    put(text("sys/bus/pci/devices/%s/%s_link_speed", address, which),
        text("%s GT/s PCIe\n", speed));
    put(text("sys/bus/pci/devices/%s/%s_link_width", address, which), text("%d\n", width));
}

/* The ACS capability comes second in the list. */
static void set_acs(const char *address, uint32_t control, size_t readable) {
    uint32_t config[PCI_CFG_SPACE_EXP_SIZE / 4] = {0};
    config[0x100 / 4] = 0x148U << 20 | 1U << 16 | PCI_EXT_CAP_ID_ERR;
    config[0x148 / 4] = 1U << 16 | PCI_EXT_CAP_ID_ACS;
    config[0x14c / 4] = control << 16 | 0x7f;
    put_bytes(text("sys/bus/pci/devices/%s/config", address), "w", config, readable);
}

/* Adds the device and the bridges above it. */
static void add_pci(const char *device, int node) {
    char path[256];
    snprintf(path, sizeof path, "%s", device);
    for (char *slash = NULL; (slash = strrchr(path, '/')); *slash = '\0') {
        if (strchr(slash, '.')) {
            link_device(text("sys/bus/pci/devices%s", slash), path);
            put(text("sys/devices/%s/numa_node", path), text("%d\n", node));
            set_link(slash + 1, "current", "32.0", 16);
            set_link(slash + 1, "max", "32.0", 16);
            set_acs(slash + 1, PCI_ACS_SV, PCI_CFG_SPACE_EXP_SIZE);
        }
    }
}

static void add_gpus(void) {
    assert_non_null(getcwd(root, sizeof root));
    ww_sysfs_under(sysfs, root);
    add_pci(GPU0, 0);
    add_pci(GPU1, 0);
    add_pci(GPU2, 1);
    put("sys/devices/system/node/online", "0-1\n");
}

/* A doctor of the simulated machine that has yet to check anything. */
static inline void new_doctor(int chosen) {
    ww_doctor_destroy(doctor);
    doctor = calloc(1, sizeof *doctor);
    assert_non_null(doctor);
    doctor->root = root;
    doctor->sysfs = sysfs;
    doctor->chosen = chosen;
    for (doctor->gpu_count = 0; doctor->gpu_count < 3; doctor->gpu_count++) {
        ww_gpu_info *info = &doctor->gpus[doctor->gpu_count];
        *info = (ww_gpu_info){.name = "H100", .memory = 80000000000, .cuda_version = 12080};
        snprintf(info->pci_address, sizeof info->pci_address, "%s",
                 gpu_addresses[doctor->gpu_count]);
    }
}

#endif
