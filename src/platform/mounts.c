#include "platform/mounts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

/* The kernel writes a space, a comma and the like as \ooo. */
static char *unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from; to++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return text;
}

static bool holds(const char *folder, const char *path) {
    size_t size = strlen(folder);
    return strncmp(folder, path, size) == 0 && (size == 1 || !path[size] || path[size] == '/');
}

/* A line is: id parent major:minor root point options [tags] - type source options */
static void consider(ww_mount *mount, size_t *best, char *line, const char *path, dev_t device) {
    char *tail = strstr(line, " - ");
    if (!tail) {
        return;
    }
    *tail = '\0';
    tail += 3;
    char *fields[9];
    for (int i = 0; i < 9; i++) {
        if (!(fields[i] = strsep(i < 6 ? &line : &tail, " \n"))) {
            return;
        }
    }
    char *minor = NULL;
    unsigned long major = strtoul(fields[2], &minor, 10);
    dev_t number = makedev(major, strtoul(minor + (*minor == ':'), NULL, 10));
    const char *point = unescape(fields[4]);
    size_t score = strlen(point) + (number == device ? PATH_MAX : 0);
    if (holds(point, path) && score >= *best) {
        *best = score;
        mount->device = number;
        snprintf(mount->point, sizeof mount->point, "%s", point);
        snprintf(mount->type, sizeof mount->type, "%s", fields[6]);
        snprintf(mount->source, sizeof mount->source, "%s", unescape(fields[7]));
        snprintf(mount->options, sizeof mount->options, "%s,%s", fields[5], fields[8]);
    }
}

void ww_mount_find(ww_mount *mount, const char *root, const char *path, dev_t device) {
    *mount = (ww_mount){.device = device};
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/proc/self/mountinfo", root);
    FILE *table = fopen(name, "re");
    if (!table) {
        return;
    }
    char *line = NULL;
    for (size_t capacity = 0, best = 0; getline(&line, &capacity, table) > 0;) {
        consider(mount, &best, line, path, device);
    }
    free(line);
    fclose(table);
}

bool ww_mount_option(char value[PATH_MAX], const ww_mount *mount, const char *name) {
    size_t size = strlen(name);
    *value = '\0';
    for (const char *at = mount->options; *at; at += *at == ',') {
        const char *end = strchrnul(at, ',');
        if (strncmp(at, name, size) == 0 && (at + size == end || at[size] == '=')) {
            at += size + (at[size] == '=');
            snprintf(value, PATH_MAX, "%.*s", (int)(end - at), at);
            unescape(value);
            return true;
        }
        at = end;
    }
    return false;
}
