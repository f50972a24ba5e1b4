/* Which drives belong with which GPU. */
#ifndef WW_DOCTOR_PAIRING_H
#define WW_DOCTOR_PAIRING_H

#include "platform/volume.h"

#define WW_MOST_GPUS 64

/* ww_drives_nearest and ww_drives_pair on the machine under `root`, where the paths lie too. */
ww_status ww_pairing_nearest(const char **nearest, size_t *nearest_count, const char *root,
                             const char *const *paths, size_t count, const ww_pci_device *gpu);
ww_status ww_pairing_share(int *owners, const char *root, const char *const *paths, size_t count,
                           const ww_pci_device *gpus, int gpu_count);

#endif
