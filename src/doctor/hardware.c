/* Findings on the GPUs, and on the PCIe fabric between them and the drives. */
#include "doctor/doctor.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <warpway/text.h>

/* NVIDIA advises against the IOMMU on x86 only; Grace needs it. */
#ifdef __x86_64__
#define IOMMU_HINDERS true
#else
#define IOMMU_HINDERS false
#endif

static void check_driver(ww_doctor *doctor, const char *no_gpus) {
    char version[WW_SYSFS_TEXT];
    char address[WW_PCI_ADDRESS];
    ww_sysfs_read(version, doctor->root, "sys/module/nvidia/version");
    if (doctor->gpu_count > 0) {
        int cuda = doctor->gpus[0].cuda_version;
        ww_doctor_note(doctor, "driver", WW_VERDICT_OK, "", "%s%sCUDA %d.%d", version,
                       *version ? ", " : "", cuda / 1000, cuda % 1000 / 10);
    } else if (ww_pci_find_nvidia(address, doctor->sysfs)) {
        ww_doctor_note(doctor, "driver", WW_VERDICT_WARNING,
                       *version ? "check CUDA_VISIBLE_DEVICES; give a container the GPU, as with "
                                  "docker run --gpus all"
                                : "install NVIDIA's driver and load it",
                       "there is an NVIDIA GPU at %s, but %s", address, no_gpus);
    } else {
        ww_doctor_note(doctor, "driver", WW_VERDICT_WARNING,
                       "use a machine with an NVIDIA GPU; host memory works without one", "%s",
                       no_gpus);
    }
}

void ww_check_link(ww_doctor *doctor, const char *name, const ww_pci_device *device) {
    ww_pci_links links = ww_pci_read_links(doctor->sysfs, device);
    if (!links.now.width || !links.most.width) {
        ww_doctor_note(doctor, "pcie", WW_VERDICT_UNKNOWN, "",
                       "%s: sysfs does not give its link, as in many virtual machines", name);
        return;
    }
    char found[WW_FINDING_TEXT] = "";
    const char *remedy = "";
    ww_list_add(found, "", "%s: Gen%d x%d of at most Gen%d x%d", name, links.now.generation,
                links.now.width, links.most.generation, links.most.width);
    bool poor_slot = links.slot.width && (links.slot.width < links.most.width ||
                                          links.slot.generation < links.most.generation);
    if (poor_slot) {
        ww_list_add(found, "; ", "its slot gives Gen%d x%d", links.slot.generation,
                    links.slot.width);
        remedy = "move it to a faster slot; a virtual machine may make these figures up, so "
                 "measure with `warpway bench io` first";
    } else if (links.now.width < links.most.width) {
        remedy = "lanes are missing: reseat the card, and check its riser and the firmware's "
                 "bifurcation setting";
    } else if (links.now.generation < links.most.generation) {
        ww_list_add(found, "; ", "an idle device lowers its speed, so look again under load");
    }
    if (links.narrowest.width && ww_pci_link_rate(links.narrowest) < ww_pci_link_rate(links.most)) {
        ww_list_add(found, "; ", "the way to the CPU narrows to Gen%d x%d at %s",
                    links.narrowest.generation, links.narrowest.width, links.narrowest_at);
        remedy = *remedy ? remedy : "check that bridge's link, or use a slot that is not behind it";
    }
    bool slowed = links.now.generation < links.most.generation;
    ww_verdict verdict = slowed ? WW_VERDICT_INFO : WW_VERDICT_OK;
    ww_doctor_note(doctor, "pcie", *remedy ? WW_VERDICT_WARNING : verdict, remedy, "%s", found);
}

void ww_list_add_place(char found[WW_FINDING_TEXT], const ww_pci_device *device) {
    if (device->numa_node >= 0) {
        ww_list_add(found, ", ", "NUMA node %d", device->numa_node);
    } else {
        ww_list_add(found, ", ", "NUMA node unknown");
    }
}

void ww_check_gpus(ww_doctor *doctor, const char *no_gpus) {
    check_driver(doctor, no_gpus);
    for (int gpu = 0; gpu < doctor->gpu_count; gpu++) {
        const ww_gpu_info *info = &doctor->gpus[gpu];
        ww_pci_device device = ww_pci_find(doctor->sysfs, info->pci_address);
        char found[WW_FINDING_TEXT] = "";
        ww_list_add(found, "", "cuda:%d: %s, %s, at %s", gpu, info->name,
                    ww_size_format(info->memory).text, info->pci_address);
        ww_list_add_place(found, &device);
        ww_doctor_note(doctor, "gpu", WW_VERDICT_OK, "", "%s", found);
    }
    for (int gpu = 0; gpu < doctor->gpu_count; gpu++) {
        char name[24];
        snprintf(name, sizeof name, "cuda:%d", gpu);
        ww_pci_device device = ww_pci_find(doctor->sysfs, doctor->gpus[gpu].pci_address);
        ww_check_link(doctor, name, &device);
    }
}

static void check_drives(ww_doctor *doctor) {
    const ww_volume *volume = &doctor->volume;
    for (const ww_drive *drive = volume->drives; drive < volume->drives + volume->count; drive++) {
        char found[WW_FINDING_TEXT] = "";
        ww_list_add(found, "", "%s", drive->name);
        if (drive->pci.depth > 0) {
            ww_list_add(found, ", ", "at %s", ww_pci_address(&drive->pci));
            ww_list_add_place(found, &drive->pci);
        }
        if (strncmp(drive->name, "nvme", 4) != 0) {
            ww_doctor_note(doctor, "drive", ww_doctor_obstacle(doctor),
                           "for DMA, keep the data on NVMe; on this drive, use direct",
                           "%s; not NVMe", found);
            continue;
        }
        ww_doctor_note(doctor, "drive", WW_VERDICT_OK, "", "%s", found);
        if (drive->pci.depth > 0) {
            ww_check_link(doctor, drive->name, &drive->pci);
        }
    }
}

static ww_distance distance_to(const ww_doctor *doctor, int gpu) {
    ww_pci_device device = ww_pci_find(doctor->sysfs, doctor->gpus[gpu].pci_address);
    return ww_cost_distance(ww_volume_cost(&doctor->volume, &device));
}

static void check_distance(ww_doctor *doctor, int judged) {
    char found[WW_FINDING_TEXT] = "";
    for (ww_distance distance = 0; ww_distance_name(distance); distance++) {
        char gpus[WW_FINDING_TEXT] = "";
        for (int gpu = 0; gpu < doctor->gpu_count; gpu++) {
            if (distance_to(doctor, gpu) == distance) {
                ww_list_add(gpus, ", ", "cuda:%d", gpu);
            }
        }
        if (*gpus) {
            ww_list_add(found, "; ", "%s: %s", gpus, ww_distance_name(distance));
        }
    }
    ww_distance distance = distance_to(doctor, judged);
    if (distance == WW_DISTANCE_UNKNOWN) {
        ww_doctor_note(doctor, "distance", WW_VERDICT_UNKNOWN, "",
                       "%s, since sysfs does not place both the GPU and the storage", found);
    } else if (distance == WW_DISTANCE_ACROSS_NUMA) {
        ww_doctor_note(doctor, "distance", WW_VERDICT_WARNING,
                       "use a GPU and a drive of the same NUMA node", "%s", found);
    } else {
        ww_doctor_note(doctor, "distance", WW_VERDICT_OK, "", "%s", found);
    }
}

typedef struct bridges {
    char lists[WW_ACS_UNREADABLE + 1][WW_FINDING_TEXT]; /* addresses, by their ww_acs */
} bridges;

static void sort_bridges(bridges *sorted, const char *sysfs, const ww_pci_device *device,
                         unsigned from) {
    for (unsigned i = from; i + 1 < device->depth; i++) {
        char *list = sorted->lists[ww_pci_acs(sysfs, device->chain[i])];
        if (!strstr(list, device->chain[i])) {
            ww_list_add(list, ", ", "%s", device->chain[i]);
        }
    }
}

static void judge_bridges(ww_doctor *doctor, const char *subject, const bridges *sorted, int gpu,
                          const char *goal, bool switched) {
    if (*sorted->lists[WW_ACS_REDIRECTS]) {
        ww_doctor_note(doctor, subject, switched ? WW_VERDICT_WARNING : WW_VERDICT_INFO,
                       switched ? "turn ACS off in the firmware, or boot with "
                                  "pci=disable_acs_redir=ADDRESS; devices are then less isolated"
                                : "",
                       "cuda:%d: redirect is on at %s, %s through the root complex", gpu,
                       sorted->lists[WW_ACS_REDIRECTS],
                       switched ? "which sends DMA" : "but with no shared switch DMA must go");
    } else if (*sorted->lists[WW_ACS_UNREADABLE]) {
        ww_doctor_note(doctor, subject, WW_VERDICT_UNKNOWN,
                       "run this as root, outside any container",
                       "cuda:%d: unreadable at %s, since PCI capabilities need CAP_SYS_ADMIN", gpu,
                       sorted->lists[WW_ACS_UNREADABLE]);
    } else if (*sorted->lists[WW_ACS_DIRECT]) {
        ww_doctor_note(doctor, subject, WW_VERDICT_OK, "",
                       "cuda:%d: no bridge on the way to %s redirects", gpu, goal);
    } else {
        ww_doctor_note(doctor, subject, WW_VERDICT_OK, "", "cuda:%d: no bridge is on the way to %s",
                       gpu, goal);
    }
}

void ww_check_nic_acs(ww_doctor *doctor, int gpu, const ww_nic *nic) {
    ww_pci_device device = ww_pci_find(doctor->sysfs, doctor->gpus[gpu].pci_address);
    ww_pci_device adapter = ww_pci_find(doctor->sysfs, nic->pci_address);
    unsigned shared = ww_pci_shared(&device, &adapter);
    bridges sorted = {0};
    sort_bridges(&sorted, doctor->sysfs, &device, shared);
    sort_bridges(&sorted, doctor->sysfs, &adapter, shared);
    judge_bridges(doctor, "nic acs", &sorted, gpu, nic->name, shared > 0);
}

/* A GPU that shares no switch with a drive is left out unless it is `judged`. */
static void check_acs(ww_doctor *doctor, int gpu, bool judged) {
    const ww_volume *volume = &doctor->volume;
    ww_pci_device device = ww_pci_find(doctor->sysfs, doctor->gpus[gpu].pci_address);
    bridges sorted = {0};
    bool switched = false;
    bool placed = false;
    for (const ww_drive *drive = volume->drives; drive < volume->drives + volume->count; drive++) {
        unsigned shared = ww_pci_shared(&device, &drive->pci);
        switched |= shared > 0;
        placed |= device.depth > 0 && drive->pci.depth > 0;
        sort_bridges(&sorted, doctor->sysfs, &device, shared);
        sort_bridges(&sorted, doctor->sysfs, &drive->pci, shared);
    }
    if (!switched && !judged) {
        return;
    }
    if (!placed) {
        ww_doctor_note(doctor, "acs", WW_VERDICT_UNKNOWN, "",
                       "cuda:%d: the bridges on the way to the storage are not known", gpu);
    } else {
        judge_bridges(doctor, "acs", &sorted, gpu, "the drive", switched);
    }
}

void ww_check_iommu(ww_doctor *doctor, const char *name, const char *address) {
    char folder[PATH_MAX];
    char group[PATH_MAX];
    char type[WW_SYSFS_TEXT];
    ww_pci_folder(folder, doctor->sysfs, address);
    if (access(folder, F_OK) != 0) {
        ww_doctor_note(doctor, "iommu", WW_VERDICT_UNKNOWN, "", "%s: sysfs does not list it", name);
    } else if (!ww_sysfs_resolve(group, "%s/iommu_group", folder)) {
        ww_doctor_note(doctor, "iommu", WW_VERDICT_OK, "",
                       "%s: off, or hidden by a virtual machine", name);
    } else if (!*ww_sysfs_read(type, group, "type")) {
        ww_doctor_note(doctor, "iommu", WW_VERDICT_UNKNOWN, "look for iommu in the kernel's log",
                       "%s: on, but sysfs does not give the mode of group %s", name,
                       basename(group));
    } else if (strcmp(type, "identity") == 0) {
        ww_doctor_note(doctor, "iommu", WW_VERDICT_OK, "", "%s: passthrough", name);
    } else {
        ww_doctor_note(doctor, "iommu",
                       IOMMU_HINDERS ? ww_doctor_obstacle(doctor) : WW_VERDICT_INFO,
                       IOMMU_HINDERS ? "for DMA, boot with intel_iommu=off, amd_iommu=off or "
                                       "iommu=pt; devices are then less isolated"
                                     : "",
                       "%s: translates addresses (%s)", name, type);
    }
}

void ww_check_topology(ww_doctor *doctor) {
    check_drives(doctor);
    const ww_drive *first = doctor->volume.drives;
    if (doctor->gpu_count > 0) {
        int judged = ww_doctor_judged(doctor);
        check_distance(doctor, judged);
        for (int gpu = 0; gpu < doctor->gpu_count; gpu++) {
            check_acs(doctor, gpu, gpu == judged);
        }
        char name[24];
        snprintf(name, sizeof name, "cuda:%d", judged);
        ww_check_iommu(doctor, name, doctor->gpus[judged].pci_address);
    }
    if (doctor->volume.count > 0 && first->pci.depth > 0) {
        ww_check_iommu(doctor, first->name, ww_pci_address(&first->pci));
    }
}
