#include "platform/sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

char *ww_sysfs_under(char sysfs[PATH_MAX], const char *root) {
    snprintf(sysfs, PATH_MAX, "%s/sys", root);
    return sysfs;
}

char *ww_sysfs_read(char text[WW_SYSFS_TEXT], const char *folder, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(text, 1, WW_SYSFS_TEXT - 1, file) : 0;
    text[size - (size > 0 && text[size - 1] == '\n')] = '\0';
    if (file) {
        fclose(file);
    }
    return text;
}

long ww_sysfs_number(const char *folder, const char *name) {
    char text[WW_SYSFS_TEXT];
    char *end = NULL;
    long number = strtol(ww_sysfs_read(text, folder, name), &end, 0);
    return end > text ? number : -1;
}

bool ww_sysfs_resolve(char real[PATH_MAX], const char *format, ...) {
    char path[2 * PATH_MAX];
    va_list values;
    va_start(values, format);
    vsnprintf(path, sizeof path, format, values);
    va_end(values);
    return realpath(path, real) != NULL;
}
