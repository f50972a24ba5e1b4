/* Findings on the file system, and on what the kernel allows this process. */
#include "base/numbers.h"
#include "doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCK 4096

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words) != 0) {
        words++;
    }
    return *words;
}

/* Adds to `found` why GPUDirect Storage does not serve the volume, and returns the remedy or "". */
static const char *judge_volume(char found[WW_FINDING_TEXT], const ww_volume *volume) {
    static const char *const served[] = {"ext4",   "xfs",  "nfs",    "nfs4",    "lustre",
                                         "wekafs", "gpfs", "beegfs", "scatefs", NULL};
    const ww_mount *mount = &volume->mount;
    char value[PATH_MAX];
    if (!is_among(mount->type, served)) {
        ww_list_add(found, "; ", "not one that GPUDirect Storage is known to serve");
        return "for DMA, keep the data on ext4 or XFS; in a container, on a mounted volume";
    }
    ww_mount_option(value, mount, "data");
    if (strcmp(mount->type, "ext4") == 0 && strcmp(value, "ordered") != 0) {
        ww_list_add(found, "; ", "the mount table does not say data=ordered");
        return "for DMA, mount it with -o data=ordered, which cuFile looks for";
    }
    ww_mount_option(value, mount, "proto");
    if (strncmp(mount->type, "nfs", 3) == 0 && strncmp(value, "rdma", 4) != 0) {
        ww_list_add(found, "; ", "not over RDMA");
        return "for DMA, mount it with -o proto=rdma";
    }
    if (*volume->raid && strcmp(volume->raid, "raid0") != 0) {
        ww_list_add(found, "; ", "cuFile takes no RAID but level 0");
        return "for DMA, use RAID 0, or stripe over the drives with ww_stripes_open";
    }
    return "";
}

void ww_check_volume(ww_doctor *doctor) {
    static const char *const relevant[] = {"ro", "sync", "data", "dax", "proto", "compress"};
    const ww_volume *volume = &doctor->volume;
    const ww_mount *mount = &volume->mount;
    if (!*mount->type) {
        ww_doctor_note(doctor, "file system", WW_VERDICT_UNKNOWN, "mount /proc",
                       "/proc/self/mountinfo does not list it");
        return;
    }
    char found[WW_FINDING_TEXT] = "";
    ww_list_add(found, "", "%s at %.1000s, from %s", mount->type, mount->point, mount->source);
    if (*volume->raid) {
        ww_list_add(found, ", ", "%s", volume->raid);
    }
    for (size_t i = 0; i < WW_COUNT(relevant); i++) {
        char value[PATH_MAX];
        if (ww_mount_option(value, mount, relevant[i])) {
            ww_list_add(found, ", ", "%s%s%s", relevant[i], *value ? "=" : "", value);
        }
    }
    const char *remedy = judge_volume(found, volume);
    ww_doctor_note(doctor, "file system", *remedy ? ww_doctor_obstacle(doctor) : WW_VERDICT_OK,
                   remedy, "%s", found);
}

static void check_direct(ww_doctor *doctor, const ww_probe_site *site) {
    ww_sample *sample = NULL;
    if (ww_sample_open(&sample, site, WW_GET, false) != WW_OK) {
        ww_doctor_note(doctor, "O_DIRECT", WW_VERDICT_UNKNOWN, "", "not tried: %s",
                       ww_error_message());
        return;
    }
    _Alignas(BLOCK) char block[BLOCK];
    int descriptor = open(sample->name, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (descriptor >= 0 && pread(descriptor, block, sizeof block, 0) >= 0) {
        ww_doctor_note(doctor, "O_DIRECT", WW_VERDICT_OK, "", "a read is accepted");
    } else {
        ww_doctor_note(doctor, "O_DIRECT", WW_VERDICT_WARNING,
                       "to read past the page cache, keep the data on a file system with O_DIRECT, "
                       "such as ext4 or XFS",
                       "refused at %s (%s)", descriptor < 0 ? "open" : "read", strerror(errno));
    }
    if (descriptor >= 0) {
        close(descriptor);
    }
    ww_sample_close(sample);
}

static const char *ring_remedy(int error, long disabled) {
    if (error == ENOMEM) {
        return "raise `ulimit -l`";
    }
    if (disabled > 0) {
        return "set the sysctl kernel.io_uring_disabled to 0, or to 1 with your group in "
               "kernel.io_uring_group";
    }
    return "use Linux 5.11 or newer; in a container, allow io_uring_setup, io_uring_enter and "
           "io_uring_register in its seccomp profile";
}

static void check_ring(ww_doctor *doctor) {
    long disabled = ww_sysfs_number(doctor->root, "proc/sys/kernel/io_uring_disabled");
    char sysctl[64] = "";
    if (disabled >= 0) {
        snprintf(sysctl, sizeof sysctl, "; kernel.io_uring_disabled is %ld", disabled);
    }
    struct io_uring ring;
    int error = -io_uring_queue_init(8, &ring, 0);
    if (error) {
        ww_doctor_note(doctor, "io_uring", WW_VERDICT_WARNING, ring_remedy(error, disabled),
                       "refused (%s)%s", strerror(error), sysctl);
        return;
    }
    io_uring_queue_exit(&ring);
    ww_doctor_note(doctor, "io_uring", WW_VERDICT_OK, "", "a ring starts%s", sysctl);
}

void ww_check_system(ww_doctor *doctor, const ww_probe_site *site) {
    check_direct(doctor, site);
    check_ring(doctor);
}
