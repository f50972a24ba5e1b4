/* What the doctor's checks share. Each check adds findings, and none can fail. */
#ifndef WW_DOCTOR_DOCTOR_H
#define WW_DOCTOR_DOCTOR_H

#include "base/containers.h"
#include "core/options.h"
#include "doctor/pairing.h"
#include "platform/gpu.h"

#include <warpway/nic.h>

#define WW_FINDING_TEXT 2048

typedef struct ww_installed {
    bool ibverbs;
    bool mlx5;
    bool ucx;
} ww_installed;

struct ww_doctor {
    const char *root;  /* put before /sys, /proc, /run, /dev and /etc; "" outside tests */
    const char *sysfs; /* where PCI devices and NICs are looked up */
    char device[16];
    int chosen; /* the GPU of the probes, or -1 */
    int gpu_count;
    ww_gpu_info gpus[WW_MOST_GPUS];
    ww_volume volume;
    ww_installed libraries;
    uint64_t memlock; /* UINT64_MAX for no limit */

    WW_ARRAY(ww_finding) findings;
    WW_ARRAY(ww_probe) probes;
    WW_ARRAY(ww_parameter) parameters;
    ww_arena texts;
    bool short_of_memory;
};

/* `subject` and `remedy` must be constants. */
void ww_doctor_note(ww_doctor *doctor, const char *subject, ww_verdict verdict, const char *remedy,
                    const char *format, ...) __attribute__((format(printf, 5, 6)));

/* Takes the status of WW_APPEND; a want of memory is reported once, at the end. */
static inline void ww_doctor_mind(ww_doctor *doctor, ww_status appended) {
    doctor->short_of_memory |= appended != WW_OK;
}

/* A copy that is safe to print and lasts as long as the doctor. */
const char *ww_doctor_keep(ww_doctor *doctor, const char *text);

/* Adds to a list, after `separator` unless it is the first item. */
void ww_list_add(char list[WW_FINDING_TEXT], const char *separator, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void ww_list_add_place(char found[WW_FINDING_TEXT], const ww_pci_device *device);

/* The verdict on what only stands in the way of GPUDirect Storage. */
static inline ww_verdict ww_doctor_obstacle(const ww_doctor *doctor) {
    return doctor->chosen >= 0 ? WW_VERDICT_WARNING : WW_VERDICT_INFO;
}

/* The GPU that findings about a single one speak of. */
static inline int ww_doctor_judged(const ww_doctor *doctor) {
    return doctor->chosen >= 0 && doctor->chosen < doctor->gpu_count ? doctor->chosen : 0;
}

/* cuFile's setting, or `fallback` if it did not give one. */
uint64_t ww_doctor_parameter(const ww_doctor *doctor, const char *name, uint64_t fallback);

/* What the doctor was asked about. */
typedef struct ww_probe_site {
    char path[PATH_MAX]; /* absolute and without links, as are the two below */
    char folder[PATH_MAX];
    char file[PATH_MAX]; /* the one to read; "" for a scratch file */
    dev_t device;
} ww_probe_site;

ww_status ww_probe_site_find(ww_probe_site *site, const char *path);

#define WW_PROBE_SIZE (UINT64_C(2) << 20)

/* A file to try. */
typedef struct ww_sample {
    int descriptor;
    char name[PATH_MAX + 32];
    bool remove; /* the name is a scratch file's */
    uint64_t size;
    uint64_t bytes[WW_PROBE_SIZE / sizeof(uint64_t)]; /* its first `size` */
} ww_sample;

/* For a put it is always a scratch file, which has a name in the folder only if it must or if
 * `named` is set. */
ww_status ww_sample_open(ww_sample **sample, const ww_probe_site *site, ww_operation operation,
                         bool named);
ww_status ww_sample_read(void *bytes, const ww_sample *sample);
void ww_sample_close(ww_sample *sample);

/* These read the doctor's facts and the files under its root. `no_gpus` says why it has none. */
void ww_check_gpus(ww_doctor *doctor, const char *no_gpus);
void ww_check_volume(ww_doctor *doctor);
void ww_check_topology(ww_doctor *doctor);
void ww_check_gds(ww_doctor *doctor);
void ww_check_heaps(ww_doctor *doctor);
void ww_check_nics(ww_doctor *doctor, const ww_settings *settings);
void ww_check_networks(ww_doctor *doctor, const ww_settings *settings);

/* Parts of those, for one device or pair. */
void ww_check_link(ww_doctor *doctor, const char *name, const ww_pci_device *device);
void ww_check_iommu(ww_doctor *doctor, const char *name, const char *address);
void ww_check_nic_acs(ww_doctor *doctor, int gpu, const ww_nic *nic);

/* These try things out. */
void ww_check_system(ww_doctor *doctor, const ww_probe_site *site);
void ww_check_cufile(ww_doctor *doctor, ww_context *context);
/* After the other checks, whose remedies it passes on. */
void ww_check_paths(ww_doctor *doctor, ww_context *context, const ww_probe_site *site);
void ww_check_strict(ww_doctor *doctor, const ww_context_options *options,
                     const ww_probe_site *site);

#endif
