/* PCI devices as sysfs shows them. `sysfs` is its folder, "/sys" outside tests. */
#ifndef WW_PLATFORM_PCI_H
#define WW_PLATFORM_PCI_H

#include "platform/sysfs.h"

#include <warpway/doctor.h>

#define WW_PCI_ADDRESS 20
#define WW_PCI_DEPTH 16

typedef struct ww_pci_device {
    unsigned depth;                           /* 0 if sysfs has no such device */
    char chain[WW_PCI_DEPTH][WW_PCI_ADDRESS]; /* from the root port down to the device itself */
    char host_bridge[WW_PCI_ADDRESS];
    int numa_node; /* -1 if unknown */
} ww_pci_device;

/* Returns `folder`. The address may be in capitals, as CUDA spells it. */
char *ww_pci_folder(char folder[PATH_MAX], const char *sysfs, const char *address);

ww_pci_device ww_pci_find(const char *sysfs, const char *address);
/* The device that holds `folder`, a path in /sys/devices without links. */
ww_pci_device ww_pci_holder(const char *sysfs, const char *folder);
/* "" for a device that was not found. */
const char *ww_pci_address(const ww_pci_device *device);

/* Whether the bus has a GPU of NVIDIA's, with a driver or without. */
bool ww_pci_find_nvidia(char address[WW_PCI_ADDRESS], const char *sysfs);

/* How many bridges are above both. */
unsigned ww_pci_shared(const ww_pci_device *a, const ww_pci_device *b);
ww_distance ww_pci_distance(const ww_pci_device *a, const ww_pci_device *b);

typedef struct ww_pci_link {
    int generation; /* both are 0 if unknown */
    int width;
} ww_pci_link;

typedef struct ww_pci_links {
    ww_pci_link now;
    ww_pci_link most;      /* that the device can do */
    ww_pci_link slot;      /* the most that its port can do */
    ww_pci_link narrowest; /* of the links between that port and the CPU */
    const char *narrowest_at;
} ww_pci_links;

ww_pci_links ww_pci_read_links(const char *sysfs, const ww_pci_device *device);
/* In proportion to the bandwidth. */
int ww_pci_link_rate(ww_pci_link link);

typedef enum ww_acs {
    WW_ACS_DIRECT,
    WW_ACS_REDIRECTS, /* traffic between peers is sent up to the root complex */
    WW_ACS_UNREADABLE
} ww_acs;

ww_acs ww_pci_acs(const char *sysfs, const char *bridge);

#endif
