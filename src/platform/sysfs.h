/* The small text files and the links of /sys and /proc. */
#ifndef WW_PLATFORM_SYSFS_H
#define WW_PLATFORM_SYSFS_H

#include <limits.h>
#include <stdbool.h>

#define WW_SYSFS_TEXT 4096

/* Returns `sysfs`, which is /sys with `root` before it. */
char *ww_sysfs_under(char sysfs[PATH_MAX], const char *root);

/* Returns `text`, without its last newline. A file that cannot be read gives "". */
char *ww_sysfs_read(char text[WW_SYSFS_TEXT], const char *folder, const char *name);

/* The number that the file starts with, or -1. */
long ww_sysfs_number(const char *folder, const char *name);

/* Follows the links of a path. False, with errno set, if there is no such file. */
bool ww_sysfs_resolve(char real[PATH_MAX], const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
