/* From a path down to the drives that hold it. `root` is put before /sys, /proc and /dev; it is ""
 * outside tests. */
#ifndef WW_PLATFORM_VOLUME_H
#define WW_PLATFORM_VOLUME_H

#include "platform/mounts.h"
#include "platform/pci.h"

#define WW_VOLUME_DRIVES 64

typedef struct ww_drive {
    char name[32];
    bool multipath; /* the kernel's own, for NVMe; each PCI controller is then listed */
    ww_pci_device pci;
} ww_drive;

typedef struct ww_volume {
    ww_mount mount;
    char block[32];  /* the block device that is mounted, such as "md0"; "" if none is known */
    char number[24]; /* its "major:minor" */
    char raid[16];   /* its level, if it is an md array */
    size_t count;
    ww_drive drives[WW_VOLUME_DRIVES];
} ww_volume;

/* `path` and `device` are as for ww_mount_find. */
void ww_volume_find(ww_volume *volume, const char *root, const char *path, dev_t device);

/* How far the farthest drive is: it orders as distances do, and an inner switch before an outer. */
unsigned ww_volume_cost(const ww_volume *volume, const ww_pci_device *gpu);
ww_distance ww_cost_distance(unsigned cost);

#endif
