/* Tells live saves from dead ones, and clears up after the dead. */
#include "model/site.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/model.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/vfs.h>
#include <unistd.h>

#define PREFIX_LENGTH (sizeof WW_CLAIM_PREFIX - 1)
#define ZFS_SUPER_MAGIC 0x2FC12FC1
#define DAY_SECONDS 86400
#define ENTRIES_PER_SAVE 1000

/* Where there are no locks, every file counts as free. */
static bool try_lock(int descriptor, int kind) {
    return flock(descriptor, kind | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

/* Whoever held the lock before may have removed the file since it was opened. */
static bool lock_named(const ww_site *site, const char *name, int descriptor) {
    struct stat opened;
    struct stat named;
    return try_lock(descriptor, LOCK_EX) && fstat(descriptor, &opened) == 0 &&
           fstatat(site->descriptor, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           opened.st_ino == named.st_ino;
}

static uint32_t target_tag(const ww_site *site) {
    return ~crc32_iscsi((unsigned char *)site->target.text, (int)strlen(site->target.text),
                        UINT32_MAX);
}

ww_status ww_claim_take(ww_site *site) {
    for (int attempt = 0; attempt < 100; attempt++) {
        uint64_t random = 0;
        if (getrandom(&random, sizeof random, 0) != sizeof random) {
            return ww_fail_system(errno, site->folder, "choose a name in the folder");
        }
        snprintf(site->claim, sizeof site->claim, WW_CLAIM_PREFIX "%08" PRIx32 "%016" PRIx64,
                 target_tag(site), random);
        int descriptor =
            openat(site->descriptor, site->claim, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor < 0) {
            return ww_fail_system(errno, site->folder, "create a file in the folder");
        }
        if (lock_named(site, site->claim, descriptor)) {
            site->claim_descriptor = descriptor;
            return WW_OK;
        }
        ww_claim_release(site, site->claim, descriptor);
    }
    return ww_fail(WW_ERR_IO, "%s: files that are made there keep vanishing", site->folder);
}

/* NFS locks only what is open for writing, which another user's file cannot be. */
static int open_lock(const ww_site *site, int flags) {
    flags |= O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int opened = openat(site->descriptor, WW_LOCK_NAME, flags | O_RDWR, 0666);
    return opened < 0 && errno == EACCES
               ? openat(site->descriptor, WW_LOCK_NAME, flags | O_RDONLY, 0666)
               : opened;
}

ww_status ww_claim_folder(int *descriptor, const ww_site *site, double timeout) {
    for (ww_wait wait = {0}; ww_waited(&wait) <= timeout; usleep(2000)) {
        int opened = open_lock(site, O_CREAT);
        if (opened < 0) {
            return ww_site_fail(site, WW_LOCK_NAME, "create");
        }
        if (lock_named(site, WW_LOCK_NAME, opened)) {
            *descriptor = opened;
            return WW_OK;
        }
        flock(opened, LOCK_UN);
        close(opened);
    }
    return ww_fail(WW_ERR_TIMEOUT,
                   "another save has held %s/" WW_LOCK_NAME " for %g s (WARPWAY_TIMEOUT_MS); is "
                   "its process stopped?",
                   site->folder, timeout);
}

void ww_claim_release(const ww_site *site, const char *name, int descriptor) {
    unlinkat(site->descriptor, name, 0);
    /* Closing is not enough: a child that was forked meanwhile shares the lock. */
    flock(descriptor, LOCK_UN);
    close(descriptor);
}

static bool is_local(const ww_site *site) {
    static const uint32_t kinds[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
                                     RAMFS_MAGIC,      ZFS_SUPER_MAGIC};
    struct statfs system;
    bool known = fstatfs(site->descriptor, &system) == 0;
    for (size_t i = 0; known && i < sizeof kinds / sizeof *kinds; i++) {
        if ((uint32_t)system.f_type == kinds[i]) {
            return true;
        }
    }
    return false;
}

/* A shared file system may be mounted so that one machine does not see another's locks. Ranks that
 * save their own files side by side must not take each other for dead. */
static bool lock_tells(const ww_site *site, int descriptor) {
    struct stat state;
    return is_local(site) ||
           (fstat(descriptor, &state) == 0 && time(NULL) - state.st_mtime > DAY_SECONDS);
}

static bool is_dead(const ww_site *site, const char *claim, int descriptor) {
    char tag[9];
    snprintf(tag, sizeof tag, "%08" PRIx32, target_tag(site));
    return try_lock(descriptor, LOCK_SH) &&
           (strncmp(claim + PREFIX_LENGTH, tag, 8) == 0 || lock_tells(site, descriptor));
}

static void sweep_lock(const ww_site *site) {
    int descriptor = open_lock(site, 0);
    if (descriptor < 0) {
        return;
    }
    if (lock_tells(site, descriptor) && lock_named(site, WW_LOCK_NAME, descriptor)) {
        unlinkat(site->descriptor, WW_LOCK_NAME, 0);
    }
    flock(descriptor, LOCK_UN);
    close(descriptor);
}

/* Asked once the save is known to be dead, after which no new index can list its shards. The flush
 * keeps a power cut from bringing back an older one that does. In doubt, the shards stay. */
static bool may_be_listed(const ww_site *site, const char *claim) {
    ww_file *file = NULL;
    ww_shard_index index = {0};
    ww_arena arena = {0};
    ww_site_path path = ww_site_join(site, WW_INDEX_NAME);
    ww_status status = ww_index_open(&file, &index, &arena, path.text);
    bool listed = status != WW_OK && status != WW_ERR_NOT_FOUND;
    for (size_t i = 0; i < index.entries.count && !listed; i++) {
        listed = strncmp(index.entries.items[i].file.text, claim, WW_CLAIM_LENGTH) == 0;
    }
    ww_file_release(file);
    free(index.entries.items);
    ww_arena_free(&arena);
    return listed || ww_site_sync(site) != WW_OK;
}

static void sweep_save(const ww_site *site, struct dirent *const *entries, size_t count) {
    char claim[WW_CLAIM_LENGTH + 1];
    snprintf(claim, sizeof claim, "%.*s", (int)WW_CLAIM_LENGTH, entries[0]->d_name);
    int descriptor =
        openat(site->descriptor, claim, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor >= 0 ? is_dead(site, claim, descriptor) : errno == ENOENT) {
        bool asked = false;
        bool listed = false;
        for (size_t i = 0; i < count; i++) {
            bool shard = ww_text_ends_with(entries[i]->d_name, ".safetensors");
            if (shard && !asked) {
                listed = may_be_listed(site, claim);
                asked = true;
            }
            if (!shard || !listed) {
                unlinkat(site->descriptor, entries[i]->d_name, 0);
            }
        }
    }
    if (descriptor >= 0) {
        flock(descriptor, LOCK_UN);
        close(descriptor);
    }
}

/* This thread's latest sweep. Filling a folder with many small files would take quadratic time if
 * each save listed it, so a listing pays for as many saves as it has thousands of entries. */
static _Thread_local struct {
    dev_t device;
    ino_t folder;
    size_t entries;
} latest;

static int is_hidden_file(const struct dirent *entry) {
    const char *name = entry->d_name;
    latest.entries++;
    return strncmp(name, WW_CLAIM_PREFIX, PREFIX_LENGTH) == 0 &&
           strspn(name + PREFIX_LENGTH, "0123456789abcdef") == WW_CLAIM_LENGTH - PREFIX_LENGTH &&
           (!name[WW_CLAIM_LENGTH] || name[WW_CLAIM_LENGTH] == '-');
}

static int by_bytes(const struct dirent **left, const struct dirent **right) {
    return strcmp((*left)->d_name, (*right)->d_name);
}

void ww_claims_sweep(const ww_site *site) {
    sweep_lock(site);
    struct stat folder = {0};
    fstat(site->descriptor, &folder);
    if (!site->sharded && latest.device == folder.st_dev && latest.folder == folder.st_ino &&
        latest.entries > ENTRIES_PER_SAVE) {
        latest.entries -= ENTRIES_PER_SAVE;
        return;
    }
    latest.device = folder.st_dev;
    latest.folder = folder.st_ino;
    latest.entries = 0;
    struct dirent **entries = NULL;
    int count = scandirat(site->descriptor, ".", &entries, is_hidden_file, by_bytes);
    for (int first = 0, next = 0; first < count; first = next) {
        while (next < count &&
               strncmp(entries[first]->d_name, entries[next]->d_name, WW_CLAIM_LENGTH) == 0) {
            next++;
        }
        sweep_save(site, entries + first, (size_t)(next - first));
    }
    for (int i = 0; i < count; i++) {
        free(entries[i]);
    }
    free((void *)entries);
}
