/* The mount table. `root` is put before /proc; it is "" outside tests. */
#ifndef WW_PLATFORM_MOUNTS_H
#define WW_PLATFORM_MOUNTS_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct ww_mount {
    char type[32]; /* "" if no mount was found */
    dev_t device;
    char point[PATH_MAX];
    char source[256];
    char options[4 * PATH_MAX]; /* of the mount, then of the file system */
} ww_mount;

/* `path` is absolute and without links. `device`, its st_dev or 0, tells a mount from one that it
 * hides. */
void ww_mount_find(ww_mount *mount, const char *root, const char *path, dev_t device);

/* Whether the mount has the option. `value` receives what follows its "=", or "". */
bool ww_mount_option(char value[PATH_MAX], const ww_mount *mount, const char *name);

#endif
