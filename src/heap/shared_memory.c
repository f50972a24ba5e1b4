#include "heap/shared_memory.h"

#include "base/containers.h"
#include "base/numbers.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct mapping {
    pid_t process; /* a forked child keeps what it inherits, for pointers that it may hold */
    ino_t inode;
    char *reserved;
    uint64_t reserved_size;
    char *start;
    unsigned users;
} mapping;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static WW_ARRAY(mapping) mappings;

ww_status ww_shared_create(int *descriptor, uint64_t size) {
    *descriptor = memfd_create("warpway-heap", MFD_CLOEXEC);
    return *descriptor >= 0 && ftruncate(*descriptor, (off_t)size) == 0
               ? WW_OK
               : ww_fail_system(errno, "the heap", "create shared memory");
}

static ww_status map(char **start, int descriptor, ino_t inode, uint64_t size) {
    mapping made = {
        .process = getpid(), .inode = inode, .reserved_size = size + WW_HUGE_PAGE, .users = 1};
    made.reserved = mmap(NULL, made.reserved_size, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (made.reserved == MAP_FAILED) {
        return ww_fail_system(errno, "the heap", "reserve addresses");
    }
    made.start = (char *)ww_round_up((uintptr_t)made.reserved, WW_HUGE_PAGE);
    bool mapped = mmap(made.start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor,
                       0) != MAP_FAILED;
    ww_status status =
        mapped ? WW_APPEND(mappings, made) : ww_fail_system(errno, "the heap", "map shared memory");
    if (status == WW_OK) {
        *start = made.start;
    } else {
        munmap(made.reserved, made.reserved_size);
    }
    return status;
}

ww_status ww_shared_map(char **start, int descriptor, uint64_t size) {
    struct stat about;
    if (fstat(descriptor, &about) != 0) {
        return ww_fail_system(errno, "the heap", "examine shared memory");
    }
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < mappings.count &&
           (mappings.items[i].inode != about.st_ino || mappings.items[i].process != getpid())) {
        i++;
    }
    ww_status status = WW_OK;
    if (i < mappings.count) {
        mappings.items[i].users++;
        *start = mappings.items[i].start;
    } else {
        status = map(start, descriptor, about.st_ino, size);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void ww_shared_unmap(const char *start) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < mappings.count; i++) {
        mapping *found = &mappings.items[i];
        if (found->start == start && found->process == getpid() && --found->users == 0) {
            munmap(found->reserved, found->reserved_size);
            *found = mappings.items[--mappings.count];
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

void ww_shared_clear(char *start, uint64_t size) {
    uint64_t page = (uint64_t)getpagesize();
    uint64_t head = ww_min(ww_round_up((uintptr_t)start, page) - (uintptr_t)start, size);
    uint64_t body = ww_round_down(size - head, page);
    memset(start, 0, head);
    if (madvise(start + head, body, MADV_REMOVE) != 0) {
        memset(start + head, 0, body);
    }
    memset(start + head + body, 0, size - head - body);
}
