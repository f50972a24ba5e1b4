/* What warpway/nic.h does, on the sysfs in the folder `sysfs`. */
#ifndef WW_PLATFORM_NICS_H
#define WW_PLATFORM_NICS_H

#include "base/containers.h"

#include <warpway/nic.h>

typedef WW_ARRAY(ww_nic) ww_nics;
typedef WW_ARRAY(ww_gid) ww_gids;

/* "/sys", or what SYSFS_PATH puts in its place, as for libibverbs. */
const char *ww_nics_sysfs(void);

/* In the order of their names and numbers. Free the items after a failure too. */
ww_status ww_nics_read(ww_nics *nics, const char *sysfs);
ww_status ww_gids_read(ww_gids *gids, const char *sysfs, const ww_nic *nic);

/* Why no reliable connection can be made on a port now. Both are NULL if one can. */
typedef struct ww_nic_fault {
    const char *cause;
    const char *remedy;
} ww_nic_fault;

ww_nic_fault ww_nics_fault(const char *sysfs, const ww_nic *nic);

/* The file in /dev/infiniband through which libibverbs opens the adapter. */
#define WW_NIC_NODE 32
bool ww_nics_find_node(char node[WW_NIC_NODE], const char *sysfs, const ww_nic *nic);

ww_status ww_nics_choose(ww_nic *nic, const char *sysfs, const char *name,
                         const char *gpu_pci_address, unsigned turn);
ww_status ww_gids_choose(ww_gid *gid, const char *sysfs, const ww_nic *nic, int index);
/* RoCE v2, and not link-local. */
bool ww_gid_is_routable(const ww_gid *gid);
ww_distance ww_nics_distance(const char *sysfs, const ww_nic *nic, const char *gpu_pci_address);
bool ww_nics_have_peermem(const char *sysfs);

#endif
