#include "platform/pci.h"

#include "base/numbers.h"

#include <ctype.h>
#include <endian.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VENDOR_NVIDIA 0x10de
#define CLASS_DISPLAY 0x03

char *ww_pci_folder(char folder[PATH_MAX], const char *sysfs, const char *address) {
    snprintf(folder, PATH_MAX, "%s/bus/pci/devices/%s", sysfs, address);
    for (char *c = strrchr(folder, '/'); *c; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    return folder;
}

const char *ww_pci_address(const ww_pci_device *device) {
    return device->depth ? device->chain[device->depth - 1] : "";
}

ww_pci_device ww_pci_holder(const char *sysfs, const char *folder) {
    ww_pci_device device = {.numa_node = -1};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", folder);
    for (char *rest = path, *name = NULL; (name = strsep(&rest, "/"));) {
        /* Intel's VMD puts a second host bridge below the real one. */
        if (!*device.host_bridge && fnmatch("pci????*:??", name, 0) == 0) {
            snprintf(device.host_bridge, WW_PCI_ADDRESS, "%s", name);
        } else if (fnmatch("????*:??:??.[0-7]", name, 0) == 0 && device.depth < WW_PCI_DEPTH) {
            snprintf(device.chain[device.depth++], WW_PCI_ADDRESS, "%s", name);
        }
    }
    if (device.depth > 0) {
        char text[WW_SYSFS_TEXT];
        /* With one node, firmware often names none. */
        bool one = strcmp(ww_sysfs_read(text, sysfs, "devices/system/node/online"), "0") == 0;
        ww_pci_folder(path, sysfs, ww_pci_address(&device));
        device.numa_node = one ? 0 : (int)ww_sysfs_number(path, "numa_node");
    }
    return device;
}

ww_pci_device ww_pci_find(const char *sysfs, const char *address) {
    char link[PATH_MAX];
    char folder[PATH_MAX];
    return ww_pci_holder(sysfs,
                         realpath(ww_pci_folder(link, sysfs, address), folder) ? folder : "");
}

bool ww_pci_find_nvidia(char address[WW_PCI_ADDRESS], const char *sysfs) {
    char pattern[PATH_MAX];
    glob_t all = {0};
    glob(ww_pci_folder(pattern, sysfs, "*"), 0, NULL, &all);
    *address = '\0';
    for (size_t i = 0; i < all.gl_pathc && !*address; i++) {
        if (ww_sysfs_number(all.gl_pathv[i], "vendor") == VENDOR_NVIDIA &&
            ww_sysfs_number(all.gl_pathv[i], "class") >> 16 == CLASS_DISPLAY) {
            snprintf(address, WW_PCI_ADDRESS, "%s", basename(all.gl_pathv[i]));
        }
    }
    globfree(&all);
    return *address;
}

unsigned ww_pci_shared(const ww_pci_device *a, const ww_pci_device *b) {
    unsigned shared = 0;
    while (shared + 1 < ww_min(a->depth, b->depth) &&
           strcmp(a->chain[shared], b->chain[shared]) == 0) {
        shared++;
    }
    return shared;
}

ww_distance ww_pci_distance(const ww_pci_device *a, const ww_pci_device *b) {
    if (a->depth == 0 || b->depth == 0) {
        return WW_DISTANCE_UNKNOWN;
    }
    /* This comes first, since a virtual machine may show every device on one bus. */
    bool nodes_known = a->numa_node >= 0 && b->numa_node >= 0;
    if (nodes_known && a->numa_node != b->numa_node) {
        return WW_DISTANCE_ACROSS_NUMA;
    }
    if (ww_pci_shared(a, b) > 0) {
        return WW_DISTANCE_SWITCH;
    }
    if (strcmp(a->host_bridge, b->host_bridge) == 0) {
        return WW_DISTANCE_ROOT_COMPLEX;
    }
    return nodes_known ? WW_DISTANCE_NUMA_NODE : WW_DISTANCE_UNKNOWN;
}

static ww_pci_link read_link(const char *sysfs, const char *address, bool current) {
    /* The whole part of "2.5 GT/s PCIe" and so on. */
    static const long speeds[] = {2, 5, 8, 16, 32, 64, 128};
    char folder[PATH_MAX];
    ww_pci_folder(folder, sysfs, address);
    long speed = ww_sysfs_number(folder, current ? "current_link_speed" : "max_link_speed");
    long width = ww_sysfs_number(folder, current ? "current_link_width" : "max_link_width");
    for (size_t i = 0; i < WW_COUNT(speeds); i++) {
        if (speed == speeds[i] && width > 0 && width <= 32) {
            return (ww_pci_link){(int)i + 1, (int)width};
        }
    }
    return (ww_pci_link){0};
}

int ww_pci_link_rate(ww_pci_link link) {
    return link.width << link.generation;
}

ww_pci_links ww_pci_read_links(const char *sysfs, const ww_pci_device *device) {
    ww_pci_links links = {.now = read_link(sysfs, ww_pci_address(device), true),
                          .most = read_link(sysfs, ww_pci_address(device), false)};
    if (device->depth >= 2) {
        links.slot = read_link(sysfs, device->chain[device->depth - 2], false);
    }
    for (unsigned i = 0; i + 2 < device->depth; i++) {
        ww_pci_link link = read_link(sysfs, device->chain[i], true);
        if (link.width && (!links.narrowest.width ||
                           ww_pci_link_rate(link) < ww_pci_link_rate(links.narrowest))) {
            links.narrowest = link;
            links.narrowest_at = device->chain[i];
        }
    }
    return links;
}

static bool read_register(uint32_t *value, int config, unsigned offset) {
    uint32_t raw = 0;
    bool whole = pread(config, &raw, sizeof raw, offset) == sizeof raw;
    *value = le32toh(raw);
    return whole;
}

/* Reads no more than it must, since some chips lock up on undefined registers. */
static ww_acs walk_capabilities(int config) {
    uint32_t value = 0;
    /* Without CAP_SYS_ADMIN the file ends after the standard header. */
    if (!read_register(&value, config, PCI_STD_HEADER_SIZEOF)) {
        return WW_ACS_UNREADABLE;
    }
    unsigned at = PCI_CFG_SPACE_SIZE;
    /* The count ends a list that loops. */
    for (int left = PCI_CFG_SPACE_EXP_SIZE / 8;
         left > 0 && at >= PCI_CFG_SPACE_SIZE && read_register(&value, config, at); left--) {
        if (PCI_EXT_CAP_ID(value) == PCI_EXT_CAP_ID_ACS) {
            if (!read_register(&value, config, at + PCI_ACS_CAP)) {
                return WW_ACS_UNREADABLE;
            }
            uint32_t control = value >> (CHAR_BIT * (PCI_ACS_CTRL - PCI_ACS_CAP));
            return control & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC) ? WW_ACS_REDIRECTS
                                                                    : WW_ACS_DIRECT;
        }
        at = PCI_EXT_CAP_NEXT(value);
    }
    return WW_ACS_DIRECT;
}

ww_acs ww_pci_acs(const char *sysfs, const char *bridge) {
    char folder[PATH_MAX];
    char path[PATH_MAX + 8];
    snprintf(path, sizeof path, "%s/config", ww_pci_folder(folder, sysfs, bridge));
    int config = open(path, O_RDONLY | O_CLOEXEC);
    if (config < 0) {
        return WW_ACS_UNREADABLE;
    }
    ww_acs acs = walk_capabilities(config);
    close(config);
    return acs;
}
