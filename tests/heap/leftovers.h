/* What a process holds, by /proc. Only its own things count, since other programs run too. */
#ifndef LEFTOVERS_H
#define LEFTOVERS_H

#include <stdint.h>
#include <sys/types.h>

typedef struct belongings {
    unsigned descriptors;
    unsigned threads;
    unsigned shared_mappings;
    unsigned socket_count;
    unsigned long sockets[128]; /* inodes */
    unsigned file_count;
    char files[16][128]; /* with a name in /dev/shm or /tmp, other than code and CUDA's own */
} belongings;

belongings belongings_of(pid_t process);

/* For a process that has been killed. */
void check_nothing_left(const belongings *held);

#endif
