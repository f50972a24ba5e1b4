/* Findings on cuFile, and on what it needs from the system for DMA. */
#include "core/context.h"
#include "doctor/doctor.h"
#include "platform/cufile_library.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void read_parameters(ww_doctor *doctor) {
    ww_parameter parameter = {0};
    for (size_t i = 0; ww_cufile_parameter_at(&parameter.name, &parameter.value, i); i++) {
        ww_doctor_mind(doctor, WW_APPEND(doctor->parameters, parameter));
    }
    char name[64] = "a version that does not give its number";
    int version = ww_cufile_version();
    if (version > 0) {
        snprintf(name, sizeof name, "version %d.%d", version / 1000, version % 1000 / 10);
    }
    if (ww_doctor_parameter(doctor, "properties.force_compat_mode", 0)) {
        ww_doctor_note(doctor, "cufile", WW_VERDICT_WARNING,
                       "unset CUFILE_FORCE_COMPAT_MODE, and properties.force_compat_mode in "
                       "cufile.json",
                       "%s starts, with compat mode forced", name);
    } else {
        ww_doctor_note(doctor, "cufile", WW_VERDICT_OK, "", "%s starts", name);
    }
}

void ww_check_cufile(ww_doctor *doctor, ww_context *context) {
    if (!context || !context->gpu) {
        ww_doctor_note(doctor, "cufile", WW_VERDICT_INFO, "", "not started, since it needs a GPU");
        return;
    }
    /* cuFile keeps buffers in the CUDA context until the process ends. */
    ww_gpu_keep(context->gpu);
    ww_cufile_tuning tuning = ww_settings_cufile(&context->settings);
    ww_status status = ww_context_enter(context);
    if (status == WW_OK) {
        status = ww_cufile_start(&tuning);
        if (status == WW_OK) {
            read_parameters(doctor);
        }
        ww_context_leave(context);
    }
    if (status != WW_OK) {
        ww_doctor_note(doctor, "cufile", WW_VERDICT_WARNING,
                       "put libcufile 1.15 or newer on the library path, and check cufile.json "
                       "and WARPWAY_CUFILE_*; with no DMA it needs properties.allow_compat_mode",
                       "%s", ww_error_message());
    }
}

static void check_configuration(ww_doctor *doctor) {
    const char *named = getenv("CUFILE_ENV_PATH_JSON");
    char usual[PATH_MAX];
    snprintf(usual, sizeof usual, "%s/etc/cufile.json", doctor->root);
    const char *path = named ? named : usual;
    const char *origin = named ? ", from CUFILE_ENV_PATH_JSON" : "";
    if (access(path, R_OK) == 0) {
        ww_doctor_note(doctor, "cufile.json", WW_VERDICT_OK, "", "%.1000s%s", path, origin);
    } else if (!named && errno == ENOENT) {
        ww_doctor_note(doctor, "cufile.json", WW_VERDICT_INFO, "",
                       "none in /etc or CUFILE_ENV_PATH_JSON, so cuFile's defaults hold");
    } else {
        ww_doctor_note(doctor, "cufile.json", WW_VERDICT_WARNING,
                       "point CUFILE_ENV_PATH_JSON at a file that you may read",
                       "cannot read %.1000s%s: %s", path, origin, strerror(errno));
    }
}

static void check_udev(ww_doctor *doctor) {
    const ww_volume *volume = &doctor->volume;
    if (!*volume->block) {
        ww_doctor_note(doctor, "udev", WW_VERDICT_INFO, "",
                       "no block device is known, so there is no record to look for");
        return;
    }
    char name[64];
    char record[WW_SYSFS_TEXT];
    snprintf(name, sizeof name, "run/udev/data/b%s", volume->number);
    ww_sysfs_read(record, doctor->root, name);
    if (strstr(record, "E:ID_FS_USAGE=") && strstr(record, "E:ID_FS_TYPE=")) {
        ww_doctor_note(doctor, "udev", WW_VERDICT_OK, "", "/%s describes %s", name, volume->block);
    } else {
        ww_doctor_note(doctor, "udev", ww_doctor_obstacle(doctor),
                       "in a container, mount the host's /run/udev read-only; elsewhere, start "
                       "udev and run `udevadm trigger`",
                       "/%s %s, and cuFile refuses files on %s without that", name,
                       *record ? "names no file system" : "is missing", volume->block);
    }
}

/* Adds what it found, and returns the remedy, or "" if nvidia-fs is ready. */
static const char *judge_nvidia_fs(char found[WW_FINDING_TEXT], const ww_doctor *doctor) {
    char text[WW_SYSFS_TEXT];
    char node[PATH_MAX];
    if (!*ww_sysfs_read(text, doctor->root, "proc/driver/nvidia-fs/version")) {
        ww_list_add(found, "", "not loaded");
        return "install nvidia-fs and run `modprobe nvidia_fs`, or use P2PDMA";
    }
    ww_list_add(found, "", "loaded, %s", text);
    if (!ww_sysfs_resolve(node, "%s/dev/nvidia-fs0", doctor->root)) {
        ww_list_add(found, "; ", "/dev/nvidia-fs0 is missing");
        return "give the container the devices /dev/nvidia-fs*";
    }
    const ww_drive *drive = doctor->volume.drives;
    if (doctor->volume.count > 0 && strncmp(drive->name, "nvme", 4) == 0 &&
        !strstr(ww_sysfs_read(text, doctor->root, "proc/driver/nvidia-fs/modules"),
                drive->pci.depth > 0 ? "nvme:" : "nvme_rdma:")) {
        ww_list_add(found, "; ", "the NVMe driver has not registered with it");
        return "install the NVMe driver that NVIDIA patches for GPUDirect Storage, or use P2PDMA";
    }
    return "";
}

/* NVIDIA's own test for a kernel built with P2PDMA is this symbol. Returns -1 if it cannot tell. */
static int kernel_has_p2pdma(const char *root) {
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/kallsyms", root);
    FILE *symbols = fopen(line, "re");
    int has = -1;
    while (symbols && has < 1 && fgets(line, sizeof line, symbols)) {
        has = strstr(line, " p2pdma_pgmap_ops") != NULL;
    }
    if (symbols) {
        fclose(symbols);
    }
    return has;
}

static const char *judge_p2pdma(char found[WW_FINDING_TEXT], const ww_doctor *doctor, int kernel) {
    const ww_volume *volume = &doctor->volume;
    if (kernel < 1) {
        ww_list_add(found, "", "%s",
                    kernel ? "/proc/kallsyms cannot be read" : "the kernel lacks it");
        return "use Linux 6.2 or newer with CONFIG_PCI_P2PDMA, or nvidia-fs";
    }
    ww_list_add(found, "", "the kernel has it");
    for (size_t i = 0; i < volume->count; i++) {
        if (volume->drives[i].multipath) {
            ww_list_add(found, "; ", "%s uses NVMe multipath", volume->drives[i].name);
            return "boot with nvme_core.multipath=N";
        }
    }
    if (!ww_doctor_parameter(doctor, "properties.use_pci_p2pdma", 0)) {
        ww_list_add(found, "; ", "cuFile %s",
                    doctor->parameters.count ? "is not set to use it" : "has not started");
        return "set properties.use_pci_p2pdma in cufile.json; on x86, load the nvidia module with "
               "NVreg_RegistryDwords=\"RMForceStaticBar1=1;RmForceDisableIomapWC=1;\"";
    }
    ww_list_add(found, "; ", "cuFile is set to use it");
    return "";
}

void ww_check_gds(ww_doctor *doctor) {
    check_configuration(doctor);
    check_udev(doctor);
    char module_found[WW_FINDING_TEXT] = "";
    char kernel_found[WW_FINDING_TEXT] = "";
    int kernel = kernel_has_p2pdma(doctor->root);
    const char *module_remedy = judge_nvidia_fs(module_found, doctor);
    const char *kernel_remedy = judge_p2pdma(kernel_found, doctor, kernel);
    /* Either one will do. */
    ww_verdict lack =
        *module_remedy && *kernel_remedy ? ww_doctor_obstacle(doctor) : WW_VERDICT_INFO;
    ww_doctor_note(doctor, "nvidia-fs", *module_remedy ? lack : WW_VERDICT_OK, module_remedy, "%s",
                   module_found);
    lack = kernel < 0 ? WW_VERDICT_UNKNOWN : lack;
    ww_doctor_note(doctor, "p2pdma", *kernel_remedy ? lack : WW_VERDICT_OK, kernel_remedy, "%s",
                   kernel_found);
}
