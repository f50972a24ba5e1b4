/* Findings on RDMA ports, their GIDs, and how far they are from the GPUs. */
#include "platform/nics.h"
#include "doctor/doctor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_GIDS_SHOWN 8

static void add_detail(char found[WW_FINDING_TEXT], const char *label, const char *text) {
    if (*text) {
        ww_list_add(found, ", ", "%s%s", label, text);
    }
}

/* `spare` says that another port works; an unused second port is common. */
static void check_port(ww_doctor *doctor, const ww_nic *nic, bool spare) {
    char found[WW_FINDING_TEXT] = "";
    ww_list_add(found, "", "%s:%d: %s, %s", nic->name, nic->port,
                *nic->state ? nic->state : "state unknown",
                nic->ethernet ? "Ethernet" : "InfiniBand");
    if (nic->active && nic->gbits > 0) {
        ww_list_add(found, ", ", "%g Gbit/s", nic->gbits);
    }
    add_detail(found, "", nic->driver);
    add_detail(found, "firmware ", nic->firmware);
    add_detail(found, "board ", nic->board);
    if (*nic->pci_address) {
        add_detail(found, "at ", nic->pci_address);
        ww_list_add_place(found, &(ww_pci_device){.numa_node = nic->numa_node});
    } else {
        ww_list_add(found, ", ", "made of software");
    }
    ww_nic_fault fault = ww_nics_fault(doctor->sysfs, nic);
    if (fault.cause) {
        ww_doctor_note(doctor, "nic", spare ? WW_VERDICT_INFO : WW_VERDICT_WARNING, fault.remedy,
                       "%s; %s", found, fault.cause);
    } else {
        ww_doctor_note(doctor, "nic", WW_VERDICT_OK, "", "%s", found);
    }
}

static void add_gid(char list[WW_FINDING_TEXT], const ww_gid *gid) {
    ww_list_add(list, ", ", "%d (%s, %s%s%s)", gid->index, ww_gid_type_name(gid->type), gid->text,
                *gid->interface ? " on " : "", gid->interface);
}

static void check_gids(ww_doctor *doctor, const ww_nic *nic, int index) {
    ww_gid chosen;
    ww_status status = ww_gids_choose(&chosen, doctor->sysfs, nic, index);
    if (status != WW_OK) {
        ww_doctor_note(doctor, "gid", WW_VERDICT_WARNING,
                       status == WW_ERR_NOT_FOUND ? "correct WARPWAY_GID_INDEX, or unset it" : "",
                       "%s", ww_error_message());
        return;
    }
    char used[WW_FINDING_TEXT] = "";
    char others[WW_FINDING_TEXT] = "";
    ww_gids gids;
    add_gid(used, &chosen);
    ww_doctor_mind(doctor, ww_gids_read(&gids, doctor->sysfs, nic));
    for (size_t i = 0; i < gids.count; i++) {
        if (i == MOST_GIDS_SHOWN) {
            ww_list_add(others, " ", "and more");
            break;
        }
        if (gids.items[i].index != chosen.index) {
            add_gid(others, &gids.items[i]);
        }
    }
    free(gids.items);
    bool unrouted = nic->ethernet && !ww_gid_is_routable(&chosen);
    const char *remedy = index < 0 ? "give its network interface an IP address, and enable RoCE v2"
                                   : "set WARPWAY_GID_INDEX to a routable RoCE v2 GID, or unset it";
    ww_doctor_note(doctor, "gid", unrouted ? WW_VERDICT_WARNING : WW_VERDICT_OK,
                   unrouted ? remedy : "", "%s:%d: uses %s%s%s%s", nic->name, nic->port, used,
                   unrouted ? ", which crosses no router" : "", *others ? "; also has " : "",
                   others);
}

/* Of the port that a PE on this GPU would take. */
static void check_pair(ww_doctor *doctor, int gpu, const char *named) {
    const char *address = doctor->gpus[gpu].pci_address;
    ww_nic nic;
    ww_nic nearest;
    if (ww_nics_choose(&nic, doctor->sysfs, named, address, 0) != WW_OK ||
        ww_nics_choose(&nearest, doctor->sysfs, NULL, address, 0) != WW_OK) {
        return;
    }
    ww_distance distance = ww_nics_distance(doctor->sysfs, &nic, address);
    ww_distance least = ww_nics_distance(doctor->sysfs, &nearest, address);
    char found[WW_FINDING_TEXT] = "";
    ww_list_add(found, "", "cuda:%d to %s:%d: %s", gpu, nic.name, nic.port,
                ww_distance_name(distance));
    if (least < distance) {
        ww_doctor_note(doctor, "nic distance", WW_VERDICT_WARNING,
                       "unset WARPWAY_NIC, or name the nearer port", "%s; %s:%d is nearer: %s",
                       found, nearest.name, nearest.port, ww_distance_name(least));
    } else if (distance == WW_DISTANCE_UNKNOWN) {
        ww_doctor_note(doctor, "nic distance", WW_VERDICT_UNKNOWN, "",
                       "%s, since sysfs does not place both", found);
    } else if (distance == WW_DISTANCE_ACROSS_NUMA) {
        ww_doctor_note(doctor, "nic distance", WW_VERDICT_WARNING,
                       "use a GPU and a NIC of the same NUMA node, best behind one PCIe switch",
                       "%s, so RDMA crosses the link between processors", found);
    } else if (distance != WW_DISTANCE_SWITCH) {
        ww_doctor_note(doctor, "nic distance",
                       distance == WW_DISTANCE_NUMA_NODE ? WW_VERDICT_WARNING : WW_VERDICT_INFO,
                       "for the full rate, put both behind one PCIe switch",
                       "%s, so RDMA passes through the processor", found);
    } else {
        ww_doctor_note(doctor, "nic distance", WW_VERDICT_OK, "", "%s", found);
    }
    bool judged = gpu == ww_doctor_judged(doctor);
    if (distance == WW_DISTANCE_SWITCH || (judged && distance != WW_DISTANCE_UNKNOWN)) {
        ww_check_nic_acs(doctor, gpu, &nic);
    }
    if (judged && *nic.pci_address) {
        ww_check_iommu(doctor, nic.name, nic.pci_address);
    }
}

void ww_check_nics(ww_doctor *doctor, const ww_settings *settings) {
    ww_nics nics;
    ww_nic any;
    if (ww_nics_read(&nics, doctor->sysfs) != WW_OK) {
        ww_doctor_note(doctor, "nic", WW_VERDICT_UNKNOWN, "", "%s", ww_error_message());
    } else if (nics.count == 0) {
        ww_doctor_note(doctor, "nic", WW_VERDICT_INFO, "",
                       "no RDMA adapter, so no port and no GID");
    }
    bool some_work = ww_nics_choose(&any, doctor->sysfs, NULL, NULL, 0) == WW_OK;
    const char *linked = "";
    for (size_t i = 0; i < nics.count; i++) {
        const ww_nic *nic = &nics.items[i];
        check_port(doctor, nic, some_work);
        if (ww_nics_fault(doctor->sysfs, nic).cause) {
            continue;
        }
        check_gids(doctor, nic, settings->gid_index);
        if (*nic->pci_address && strcmp(nic->pci_address, linked) != 0) {
            ww_pci_device device = ww_pci_find(doctor->sysfs, nic->pci_address);
            ww_check_link(doctor, nic->name, &device);
            linked = nic->pci_address;
        }
    }
    free(nics.items);
    for (int gpu = 0; gpu < doctor->gpu_count; gpu++) {
        check_pair(doctor, gpu, settings->nic);
    }
}
