#include "platform/volume.h"

#include "base/numbers.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

/* Volumes stack, as encryption on LVM on RAID does, but never this high. */
#define MOST_LAYERS 8

static void add_drive(ww_volume *volume, const char *name, bool multipath, ww_pci_device pci) {
    for (const ww_drive *known = volume->drives; known < volume->drives + volume->count; known++) {
        if (strcmp(known->name, name) == 0 &&
            strcmp(ww_pci_address(&known->pci), ww_pci_address(&pci)) == 0) {
            return;
        }
    }
    if (volume->count < WW_VOLUME_DRIVES) {
        ww_drive *drive = &volume->drives[volume->count++];
        *drive = (ww_drive){.multipath = multipath, .pci = pci};
        snprintf(drive->name, sizeof drive->name, "%.31s", name);
    }
}

static glob_t list(const char *folder, const char *pattern) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    return found;
}

/* A multipath namespace hangs from a virtual subsystem, beside links to the controllers. */
static void add_disk(ww_volume *volume, const char *root, const char *folder) {
    char sysfs[PATH_MAX];
    ww_sysfs_under(sysfs, root);
    bool multipath = strstr(folder, "/nvme-subsystem/");
    bool placed = false;
    glob_t beside = multipath ? list(folder, "../nvme*") : (glob_t){0};
    for (size_t i = 0; i < beside.gl_pathc; i++) {
        char real[PATH_MAX];
        ww_pci_device pci = ww_pci_holder(sysfs, realpath(beside.gl_pathv[i], real) ? real : "");
        if (pci.depth > 0) {
            add_drive(volume, basename(folder), true, pci);
            placed = true;
        }
    }
    globfree(&beside);
    if (!placed) {
        add_drive(volume, basename(folder), multipath, ww_pci_holder(sysfs, folder));
    }
}

/* A partition's folder lies in that of its disk. */
static bool resolve_whole(char folder[PATH_MAX], const char *link) {
    return ww_sysfs_resolve(folder, "%s%s", link,
                            ww_sysfs_number(link, "partition") > 0 ? "/.." : "");
}

// NOLINTNEXTLINE(misc-no-recursion)
static void descend(ww_volume *volume, const char *root, const char *link, int layers) {
    char folder[PATH_MAX];
    if (layers == 0 || !resolve_whole(folder, link)) {
        return;
    }
    glob_t slaves = list(folder, "slaves/*");
    for (size_t i = 0; i < slaves.gl_pathc; i++) {
        descend(volume, root, slaves.gl_pathv[i], layers - 1);
    }
    if (slaves.gl_pathc == 0) {
        add_disk(volume, root, folder);
    }
    globfree(&slaves);
}

/* The mount table names one device of a btrfs, and sysfs lists the others beside it. */
static void add_btrfs_members(ww_volume *volume, const char *root) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "sys/fs/btrfs/*/devices/%s", volume->block);
    glob_t named = list(root, pattern);
    if (named.gl_pathc > 0) {
        *strrchr(named.gl_pathv[0], '/') = '\0';
        glob_t members = list(named.gl_pathv[0], "*");
        for (size_t i = 0; i < members.gl_pathc; i++) {
            descend(volume, root, members.gl_pathv[i], MOST_LAYERS);
        }
        globfree(&members);
    }
    globfree(&named);
}

/* btrfs and FUSE have numbers of their own, and name the real device as their source. */
static bool find_block(char folder[PATH_MAX], const char *root, const ww_mount *mount) {
    if (major(mount->device) != 0) {
        return ww_sysfs_resolve(folder, "%s/sys/dev/block/%u:%u", root, major(mount->device),
                                minor(mount->device));
    }
    char node[PATH_MAX];
    const char *source = ww_sysfs_resolve(node, "%s%s", root, mount->source) ? node : mount->source;
    return strncmp(mount->source, "/dev/", 5) == 0 &&
           ww_sysfs_resolve(folder, "%s/sys/class/block/%s", root, basename(source));
}

void ww_volume_find(ww_volume *volume, const char *root, const char *path, dev_t device) {
    memset(volume, 0, sizeof *volume);
    ww_mount_find(&volume->mount, root, path, device);
    ww_mount holder = volume->mount;
    char upper[PATH_MAX];
    char folder[PATH_MAX];
    /* In a container the upper layer is the host's, and is not there to be found. */
    if (ww_mount_option(upper, &volume->mount, "upperdir") && *upper == '/' &&
        ww_sysfs_resolve(folder, "%s%s", root, upper)) {
        ww_mount_find(&holder, root, upper, 0);
    }
    if (!find_block(folder, root, &holder)) {
        return;
    }
    char text[WW_SYSFS_TEXT];
    char whole[PATH_MAX];
    snprintf(volume->block, sizeof volume->block, "%.31s", basename(folder));
    snprintf(volume->number, sizeof volume->number, "%.23s", ww_sysfs_read(text, folder, "dev"));
    if (resolve_whole(whole, folder)) {
        snprintf(volume->raid, sizeof volume->raid, "%.15s",
                 ww_sysfs_read(text, whole, "md/level"));
    }
    descend(volume, root, folder, MOST_LAYERS);
    if (strcmp(holder.type, "btrfs") == 0) {
        add_btrfs_members(volume, root);
    }
}

unsigned ww_volume_cost(const ww_volume *volume, const ww_pci_device *gpu) {
    unsigned worst = volume->count ? 0 : WW_DISTANCE_UNKNOWN * WW_PCI_DEPTH;
    for (size_t i = 0; i < volume->count; i++) {
        const ww_pci_device *drive = &volume->drives[i].pci;
        ww_distance distance = ww_pci_distance(drive, gpu);
        worst = (unsigned)ww_max(worst, distance == WW_DISTANCE_SWITCH
                                            ? WW_PCI_DEPTH - ww_pci_shared(drive, gpu)
                                            : distance * WW_PCI_DEPTH);
    }
    return worst;
}

ww_distance ww_cost_distance(unsigned cost) {
    return (ww_distance)(cost / WW_PCI_DEPTH);
}
