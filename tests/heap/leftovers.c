#include "leftovers.h"

#include "suite.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static DIR *open_folder(pid_t process, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    DIR *folder = opendir(path);
    if (!folder) {
        complain(__FILE__, __LINE__, "cannot open %s", path);
        give_up();
    }
    return folder;
}

static FILE *open_file(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) {
        complain(__FILE__, __LINE__, "cannot open %s", path);
        give_up();
    }
    return file;
}

static void note_descriptors(belongings *held, pid_t process) {
    DIR *folder = open_folder(process, "fd");
    for (struct dirent *entry; (entry = readdir(folder));) {
        char path[300];
        char target[64] = "";
        snprintf(path, sizeof path, "/proc/%d/fd/%s", process, entry->d_name);
        held->descriptors += readlink(path, target, sizeof target - 1) > 0;
        if (strncmp(target, "socket:[", 8) == 0 && held->socket_count < COUNT(held->sockets)) {
            held->sockets[held->socket_count++] = strtoul(target + 8, NULL, 10);
        }
    }
    closedir(folder);
}

static void note_mappings(belongings *held, pid_t process) {
    char line[512];
    snprintf(line, sizeof line, "/proc/%d/maps", process);
    FILE *maps = open_file(line);
    while (fgets(line, sizeof line, maps)) {
        const char *path = strchr(line, '/');
        if (!strstr(line, " rw-s ") || !path || strstr(path, "nvidia") || strstr(path, "cuda")) {
            continue;
        }
        held->shared_mappings++;
        bool temporary = strncmp(path, "/dev/shm/", 9) == 0 || strncmp(path, "/tmp/", 5) == 0;
        if (temporary && held->file_count < COUNT(held->files)) {
            sscanf(path, "%127[^\n]", held->files[held->file_count++]);
        }
    }
    fclose(maps);
}

belongings belongings_of(pid_t process) {
    belongings held = {0};
    note_descriptors(&held, process);
    note_mappings(&held, process);
    DIR *folder = open_folder(process, "task");
    for (struct dirent *entry; (entry = readdir(folder));) {
        held.threads += entry->d_name[0] != '.';
    }
    closedir(folder);
    return held;
}

static unsigned sockets_left(const belongings *held) {
    unsigned left = 0;
    FILE *sockets = open_file("/proc/net/unix");
    for (char line[512]; fgets(line, sizeof line, sockets);) {
        char inode[32] = "";
        sscanf(line, "%*s %*s %*s %*s %*s %*s %31s", inode);
        for (unsigned i = 0; i < held->socket_count; i++) {
            left += strstr(line, "warpway") && held->sockets[i] == strtoul(inode, NULL, 10);
        }
    }
    fclose(sockets);
    return left;
}

/* The conductor sees to the temporary folder. */
void check_nothing_left(const belongings *held) {
    for (double deadline = now() + 2; sockets_left(held) && now() < deadline;) {
        pause_for(0.01);
    }
    EQUAL(sockets_left(held), 0);
    for (unsigned i = 0; i < held->file_count; i++) {
        CHECK(access(held->files[i], F_OK) != 0, "%s is left", held->files[i]);
    }
}
