/* Findings on which of the paths between nodes can run, and on what RDMA can register. */
#include "doctor/doctor.h"
#include "platform/nics.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <warpway/text.h>

/* The port that a PE here would take. */
typedef struct port {
    bool found;
    ww_nic nic;
    ww_gid gid;
    char obstacle[WW_FINDING_TEXT]; /* "" if libibverbs can use it */
    const char *remedy;
} port;

static bool is_connectx(const port *chosen) {
    /* Subfunctions have the driver "mlx5_core.sf". */
    return chosen->found && strncmp(chosen->nic.driver, "mlx5_core", strlen("mlx5_core")) == 0;
}

static void check_node(port *chosen, const ww_doctor *doctor) {
    char node[WW_NIC_NODE];
    char path[PATH_MAX];
    if (!ww_nics_find_node(node, doctor->sysfs, &chosen->nic)) {
        ww_list_add(chosen->obstacle, "", "the kernel does not offer %s to programs",
                    chosen->nic.name);
        chosen->remedy = "run `modprobe ib_uverbs`";
        return;
    }
    snprintf(path, sizeof path, "%s/dev/infiniband/%s", doctor->root, node);
    if (access(path, R_OK | W_OK) != 0) {
        ww_list_add(chosen->obstacle, "", "cannot open /dev/infiniband/%s (%s)", node,
                    strerror(errno));
        chosen->remedy = "install rdma-core, whose udev rules open it to all; give a container "
                         "the device, as with docker run --device /dev/infiniband";
    }
}

static void choose_port(port *chosen, const ww_doctor *doctor, const ww_settings *settings) {
    const char *gpu = doctor->gpu_count ? doctor->gpus[ww_doctor_judged(doctor)].pci_address : NULL;
    *chosen = (port){.remedy = ""};
    chosen->found = ww_nics_choose(&chosen->nic, doctor->sysfs, settings->nic, gpu, 0) == WW_OK;
    if (!chosen->found ||
        ww_gids_choose(&chosen->gid, doctor->sysfs, &chosen->nic, settings->gid_index) != WW_OK) {
        ww_list_add(chosen->obstacle, "", "%s", ww_error_message());
    } else {
        check_node(chosen, doctor);
    }
    /* libmlx5 is also the provider through which libibverbs drives a ConnectX. */
    if (!doctor->libraries.ibverbs || (is_connectx(chosen) && !doctor->libraries.mlx5)) {
        chosen->remedy =
            *chosen->obstacle ? chosen->remedy : "install libibverbs1 and ibverbs-providers";
        ww_list_add(chosen->obstacle, "; and ", "%s is not installed",
                    doctor->libraries.ibverbs ? "libmlx5.so.1" : "libibverbs.so.1");
    }
}

static bool has_capability(const ww_doctor *doctor, int capability) {
    char text[WW_SYSFS_TEXT];
    /* A capability counts only in the first user namespace, which maps every id. */
    if (!strstr(ww_sysfs_read(text, doctor->root, "proc/self/uid_map"), "4294967295")) {
        return false;
    }
    const char *line = strstr(ww_sysfs_read(text, doctor->root, "proc/self/status"), "\nCapEff:");
    return line && (strtoull(line + strlen("\nCapEff:"), NULL, 16) >> capability & 1);
}

static void check_memlock(ww_doctor *doctor, const port *chosen, uint64_t heap_size) {
    if (doctor->memlock == UINT64_MAX) {
        ww_doctor_note(doctor, "memlock", WW_VERDICT_OK, "", "unlimited");
    } else if (has_capability(doctor, CAP_IPC_LOCK)) {
        ww_doctor_note(doctor, "memlock", WW_VERDICT_OK, "", "%s, which CAP_IPC_LOCK lifts",
                       ww_size_format(doctor->memlock).text);
    } else if (chosen->found && doctor->memlock <= heap_size) {
        ww_doctor_note(doctor, "memlock", WW_VERDICT_WARNING,
                       "set `ulimit -l unlimited`, as memlock in /etc/security/limits.conf allows; "
                       "for a container, docker run --ulimit memlock=-1",
                       "limited to %s, too little for RDMA to register a heap of %s",
                       ww_size_format(doctor->memlock).text, ww_size_format(heap_size).text);
    } else {
        ww_doctor_note(doctor, "memlock", WW_VERDICT_INFO,
                       "raise `ulimit -l` if io_uring or RDMA runs out of memory", "limited to %s",
                       ww_size_format(doctor->memlock).text);
    }
}

/* What stands in the way of one way to register GPU memory; NULL for nothing. */
typedef struct hindrance {
    const char *cause;
    const char *remedy;
} hindrance;

static hindrance hinder_peermem(const ww_doctor *doctor, const ww_gpu_info *gpu) {
    if (gpu && !gpu->peer_pages) {
        return (hindrance){"the GPU does not offer GPUDirect RDMA",
                           "use a data-centre or workstation GPU"};
    }
    if (!ww_nics_have_peermem(doctor->sysfs)) {
        return (hindrance){"nvidia_peermem is not loaded",
                           "run `modprobe nvidia_peermem`, which needs NVIDIA's OFED drivers"};
    }
    return (hindrance){gpu ? NULL : "nvidia_peermem is loaded, but there is no GPU", ""};
}

static hindrance hinder_dma_buf(const ww_doctor *doctor, const ww_gpu_info *gpu) {
    char release[WW_SYSFS_TEXT];
    char *end = NULL;
    long major =
        strtol(ww_sysfs_read(release, doctor->root, "proc/sys/kernel/osrelease"), &end, 10);
    long minor = *end == '.' ? strtol(end + 1, NULL, 10) : 0;
    if (gpu && !gpu->dma_buf) {
        return (hindrance){"the GPU's driver does not export it",
                           "use NVIDIA's open kernel modules, and a GPU with GPUDirect RDMA"};
    }
    if (major > 0 && (major < 5 || (major == 5 && minor < 12))) {
        return (hindrance){"RDMA takes it from Linux 5.12 on, and this kernel is older",
                           "use a newer kernel, unless its vendor has added the feature"};
    }
    return (hindrance){gpu ? NULL : "the kernel is new enough, but there is no GPU", ""};
}

/* Returns whether either way is open. */
static bool check_registration(ww_doctor *doctor, const port *chosen) {
    const ww_gpu_info *gpu = doctor->gpu_count ? &doctor->gpus[ww_doctor_judged(doctor)] : NULL;
    const char *const subjects[] = {"dma-buf", "peermem"};
    const char *const works[] = {"the GPU exports it, and the kernel is new enough",
                                 "nvidia_peermem is loaded, and the GPU offers GPUDirect RDMA"};
    const hindrance ways[] = {hinder_dma_buf(doctor, gpu), hinder_peermem(doctor, gpu)};
    bool open = !ways[0].cause || !ways[1].cause;
    bool missed = !open && gpu && chosen->found;
    for (size_t i = 0; i < 2; i++) {
        if (ways[i].cause) {
            ww_doctor_note(doctor, subjects[i], missed ? WW_VERDICT_WARNING : WW_VERDICT_INFO,
                           ways[i].remedy, "%s", ways[i].cause);
        } else {
            ww_doctor_note(doctor, subjects[i], WW_VERDICT_OK, "", "%s", works[i]);
        }
    }
    return open;
}

/* The verdict on a path that cannot run. One for which there is no hardware calls for nothing. */
static ww_verdict judge_absence(bool asked_for, bool has_hardware) {
    if (asked_for) {
        return WW_VERDICT_FAILED;
    }
    return has_hardware ? WW_VERDICT_WARNING : WW_VERDICT_INFO;
}

/* What keeps RDMA from a GPU's heap. */
static hindrance hinder_gpu_heaps(const ww_doctor *doctor, bool registers) {
    if (doctor->gpu_count > 0 && !registers) {
        return (hindrance){"the NIC cannot register GPU memory",
                           "enable dma-buf or nvidia_peermem"};
    }
    if (doctor->gpu_count > 0 && !doctor->gpus[ww_doctor_judged(doctor)].orders_rdma) {
        return (hindrance){"the GPU does not order RDMA writes for its running kernels",
                           "use a newer GPU"};
    }
    return (hindrance){NULL, ""};
}

/* With a `staged` cause, GPU heaps go without RDMA. */
static void note_ready(ww_doctor *doctor, const char *path, const port *chosen, hindrance staged) {
    const char *heaps = doctor->gpu_count ? "" : ", for host heaps";
    ww_doctor_note(doctor, path, staged.cause ? WW_VERDICT_WARNING : WW_VERDICT_OK, staged.remedy,
                   "has what it needs on %s:%d with GID %d%s%s", chosen->nic.name, chosen->nic.port,
                   chosen->gid.index,
                   staged.cause ? "; GPU heaps are staged through pinned memory, since " : heaps,
                   staged.cause ? staged.cause : "");
}

/* NVIDIA's driver maps another device's registers for an administrator, or for anyone if told to.
 */
static void check_doorbells(ww_doctor *doctor, const ww_settings *settings) {
    char text[WW_SYSFS_TEXT];
    bool overridden = strstr(ww_sysfs_read(text, doctor->root, "proc/driver/nvidia/params"),
                             "PeerMappingOverride=1") != NULL;
    if (settings->cpu_doorbell) {
        ww_doctor_note(doctor, "doorbells", WW_VERDICT_INFO, "",
                       "a CPU thread rings mlx5's, since WARPWAY_CPU_DOORBELL is 1");
    } else if (overridden || has_capability(doctor, CAP_SYS_ADMIN)) {
        ww_doctor_note(doctor, "doorbells", WW_VERDICT_OK, "", "kernels may ring mlx5's, since %s",
                       overridden ? "nvidia has PeerMappingOverride=1" : "this process is root");
    } else {
        ww_doctor_note(doctor, "doorbells",
                       settings->network == WW_NETWORK_MLX5 ? WW_VERDICT_WARNING : WW_VERDICT_INFO,
                       "load nvidia with NVreg_RegistryDwords=\"PeerMappingOverride=1;\", or run "
                       "as root, with CAP_SYS_ADMIN",
                       "kernels may not ring mlx5's, so a CPU thread rings for them");
    }
}

static void check_mlx5(ww_doctor *doctor, const port *chosen, const ww_settings *settings,
                       hindrance gpu_heaps) {
    bool connectx = is_connectx(chosen);
    ww_verdict verdict = judge_absence(settings->network == WW_NETWORK_MLX5, connectx);
    if (*chosen->obstacle) {
        ww_doctor_note(doctor, "mlx5", verdict, chosen->remedy, "cannot run, as verbs cannot%s",
                       doctor->libraries.mlx5 ? "" : "; and libmlx5.so.1 is not installed");
    } else if (!connectx) {
        ww_doctor_note(doctor, "mlx5", verdict, "name a ConnectX with WARPWAY_NIC, or use verbs",
                       "cannot run: the driver of %s is not mlx5_core", chosen->nic.name);
    } else if (gpu_heaps.cause) {
        ww_doctor_note(doctor, "mlx5", verdict, gpu_heaps.remedy,
                       "cannot run with GPU heaps, since %s; verbs can stage them",
                       gpu_heaps.cause);
    } else {
        note_ready(doctor, "mlx5", chosen, gpu_heaps);
        if (doctor->gpu_count > 0) {
            check_doorbells(doctor, settings);
        }
    }
}

static void check_ucx(ww_doctor *doctor, int network) {
    if (doctor->libraries.ucx) {
        ww_doctor_note(doctor, "ucx", WW_VERDICT_OK, "",
                       "libucp.so.0 is installed, and keeps to TCP unless UCX_TLS is set%s",
                       network == WW_NETWORK_AUTO ? "; this is the default between nodes" : "");
    } else {
        ww_doctor_note(doctor, "ucx",
                       judge_absence(network == WW_NETWORK_UCX, network == WW_NETWORK_AUTO),
                       "for heaps that span machines, install libucx0, or add UCX's lib folder to "
                       "LD_LIBRARY_PATH",
                       "cannot run: libucp.so.0 is not installed");
    }
}

void ww_check_networks(ww_doctor *doctor, const ww_settings *settings) {
    port chosen;
    choose_port(&chosen, doctor, settings);
    check_memlock(doctor, &chosen, settings->heap_size);
    hindrance gpu_heaps = hinder_gpu_heaps(doctor, check_registration(doctor, &chosen));
    if (*chosen.obstacle) {
        ww_doctor_note(
            doctor, "verbs",
            judge_absence(settings->network == WW_NETWORK_VERBS, chosen.found || *settings->nic),
            chosen.remedy, "cannot run: %s", chosen.obstacle);
    } else {
        note_ready(doctor, "verbs", &chosen, gpu_heaps);
    }
    check_mlx5(doctor, &chosen, settings, gpu_heaps);
    check_ucx(doctor, settings->network);
}
