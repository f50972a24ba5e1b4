/* A job keeps its heaps to itself, and leaves nothing behind. */
#include "leftovers.h"
#include "scratch.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void use_file(char *word) {
    scratch file = make_scratch("used", 1);
    write_scratch(&file, 0, "12345678", 8);
    open_scratch(&file, WW_ACCESS_READ);
    MUST(ww_heap_get(me.heap, word, (ww_address){file.endpoint, 0}, 8, WW_BLOCKING));
    EQUAL(difference(word, "12345678", 8), 8);
    remove_scratch(&file);
}

static void use_heap(ww_heap_options joining) {
    MUST(ww_heap_create(&me.heap, me.context, &joining));
    MUST(ww_heap_serve_files(me.heap));
    meet();
    char *word = symmetric(16);
    use_file(word + 8);
    meet();
    MUST(ww_heap_put_value(me.heap, at(word, me.next), 1, 8, WW_BLOCKING));
    MUST(ww_team_barrier(me.heap, WW_TEAM_WORLD, WW_BLOCKING));
    EQUAL(load_word(word, 8), 1);
}

static void leave(void) {
    meet();
    ww_heap_destroy(me.heap);
    me.heap = NULL;
    meet();
}

/* PEs that are threads would count each other's open folders. */
static belongings own_belongings(void) {
    belongings held = {0};
    if (!suite.threads || me.pe == 0) {
        held = belongings_of(getpid());
    }
    return held;
}

static uint64_t free_gpu_memory(void) {
    uint64_t size = 0;
    MUST(suite.on_gpu ? ww_memory_available(&size, me.context) : WW_OK);
    return size;
}

static void no_leaks(void) {
    const unsigned jobs = 3;
    use_heap(by_meeting()); /* CUDA and the context keep what they set up for the first */
    leave();
    belongings before = own_belongings();
    uint64_t was_free = free_gpu_memory();
    meet();
    for (unsigned job = 0; job < jobs; job++) {
        use_heap(by_meeting());
        leave();
    }
    belongings after = own_belongings();
    /* A thread stays in /proc for a moment after it is joined. */
    for (double deadline = now() + 1; after.threads > before.threads && now() < deadline;) {
        after = own_belongings();
    }
    /* CUDA's pools may grow now and then, but a leak grows with every job. */
    unsigned slack = suite.on_gpu ? jobs - 1 : 0;
    CHECK(after.descriptors <= before.descriptors + slack &&
              after.shared_mappings <= before.shared_mappings + slack &&
              after.threads <= before.threads + slack,
          "%u descriptors, %u mappings and %u threads became %u, %u and %u", before.descriptors,
          before.shared_mappings, before.threads, after.descriptors, after.shared_mappings,
          after.threads);
    CHECK(free_gpu_memory() + jobs * HEAP_SIZE > was_free,
          "GPU memory was lost, unless another program took it");
}

static double processor_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* The threads for the network and files rest between jobs of work, and wake for the next. */
static void idle(void) {
    const double seconds = 0.3;
    use_heap(by_meeting());
    char *word = symmetric(16);
    pause_for(0.1);
    meet();
    double start = processor_time();
    pause_for(seconds);
    double share = (processor_time() - start) / seconds / (suite.threads ? me.count : 1);
    CHECK(share < (is_hasty() ? 0.3 : 0.08), "an idle PE took %.0f%% of a CPU", 100 * share);
    meet();
    use_file(word + 8);
    meet();
    MUST(ww_team_all_reduce(me.heap, WW_TEAM_WORLD, word, word + 8, 1, WW_DTYPE_U64, WW_MAX,
                            WW_BLOCKING));
    EQUAL(difference(word, "12345678", 8), 8);
}

static void forked_child(void) {
    char *word = symmetric(8);
    pid_t child = fork();
    if (child == 0) {
        ww_status status = ww_heap_put_value(me.heap, at(word, me.next), 1, 8, WW_BLOCKING);
        ww_heap_destroy(me.heap);
        _exit(status);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EQUAL(status, W_EXITCODE(WW_ERR_FORKED, 0));
    MUST(ww_team_barrier(me.heap, WW_TEAM_WORLD, WW_BLOCKING));
    EQUAL(load_word(word, 8), 0);
}

/* A process that is not in the job, and calls at the socket of its parent, which is. */
typedef struct stranger {
    pid_t process;
    int line; /* to it */
} stranger;

enum {
    GOT_NOTHING,
    GOT_DESCRIPTOR,
    COULD_NOT_CALL,
    CALLS = 4
};

static int call_at(const struct sockaddr_un *address, socklen_t length, int type, int line) {
    static const size_t garbage_sizes[CALLS] = {0, 1, 24, 4096};
    char bytes[4096];
    int calls[CALLS];
    memset(bytes, 1, sizeof bytes);
    for (int i = 0; i < CALLS; i++) {
        calls[i] = socket(AF_UNIX, type | SOCK_NONBLOCK, 0);
        if (calls[i] < 0 || connect(calls[i], (const struct sockaddr *)address, length) != 0) {
            return COULD_NOT_CALL;
        }
        if (garbage_sizes[i]) {
            send(calls[i], bytes, garbage_sizes[i], MSG_NOSIGNAL);
        }
    }
    if (write(line, bytes, 1) != 1 || read(line, bytes, 1) != 1) {
        return COULD_NOT_CALL;
    }
    for (int i = 0; i < 8 * CALLS; i++) {
        char control[256];
        struct iovec room = {bytes, sizeof bytes};
        struct msghdr message = {.msg_iov = &room,
                                 .msg_iovlen = 1,
                                 .msg_control = control,
                                 .msg_controllen = sizeof control};
        if (recvmsg(calls[i % CALLS], &message, 0) >= 0 && message.msg_controllen > 0) {
            return GOT_DESCRIPTOR;
        }
    }
    return GOT_NOTHING;
}

/* The job's socket is the one in this process that listens under the library's name. */
static void send_stranger(stranger *visitor, int descriptor) {
    struct sockaddr_un address = {0};
    socklen_t length = sizeof address;
    int listens = 0;
    int type = 0;
    int lines[2];
    if (getsockname(descriptor, (struct sockaddr *)&address, &length) != 0 ||
        address.sun_family != AF_UNIX || memcmp(address.sun_path, "\0warpway", 8) != 0 ||
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){4}) != 0 ||
        getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){4}) != 0 || !listens ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, lines) != 0) {
        return;
    }
    *visitor = (stranger){fork(), lines[0]};
    if (visitor->process == 0) {
        close(descriptor);
        close(lines[0]);
        _exit(call_at(&address, length, type, lines[1]));
    }
    close(lines[1]);
    char called = 0;
    CHECK(read(visitor->line, &called, 1) == 1, "the stranger could not call");
}

static ww_status gather_after_stranger(void *user, void *all, const void *mine, size_t size) {
    stranger *visitor = user;
    for (int descriptor = 3; descriptor < 1024 && !visitor->process; descriptor++) {
        send_stranger(visitor, descriptor);
    }
    return gather(NULL, all, mine, size);
}

static void strangers(void) {
    stranger visitor = {0};
    ww_heap_options joining = by_all_gather();
    joining.all_gather = gather_after_stranger;
    joining.all_gather_user = &visitor;
    use_heap(joining);
    CHECK(sum_over_pes(visitor.process > 0) > 0, "no PE had a socket to call at");
    if (visitor.process > 0) {
        int status = -1;
        send(visitor.line, "", 1, MSG_NOSIGNAL);
        waitpid(visitor.process, &status, 0);
        close(visitor.line);
        EQUAL(status, W_EXITCODE(GOT_NOTHING, 0));
    }
    MUST(ww_team_barrier(me.heap, WW_TEAM_WORLD, WW_BLOCKING));
}

const test hygiene_tests[] = {{"hygiene/no-leaks", no_leaks, BLOCKING, NO_HEAP},
                              {"hygiene/idle", idle, BLOCKING, NO_HEAP},
                              {"hygiene/forked-child", forked_child, BLOCKING, PROCESSES},
                              {"hygiene/strangers", strangers, BLOCKING, NO_HEAP | PROCESSES, 2},
                              {0}};
