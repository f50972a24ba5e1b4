/* The conductor. It forks the workers, hands them one test at a time, and replaces those that die
 * or hang. It never starts CUDA itself, so it can always fork. */
#include "board.h"

#include <fnmatch.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MOST_RUNS 384
#define MOST_ABANDONED 20
#define WATCHDOG_TIMEOUTS 6

static const char usage[] =
    "usage: heap-suite cpu|cuda threads|processes [OPTION]...\n"
    "  --pes N          1 to 8 (4)\n"
    "  --rounds N       of each litmus test (1000000); below 100000 the other tests shrink too,\n"
    "                   and below 32 further\n"
    "  --network NAME   ucx, verbs or mlx5 (WARPWAY_NETWORK)\n"
    "  --node-size N    1 puts the network between all PEs, 2 between pairs (WARPWAY_NODE_SIZE)\n"
    "  --timeout-ms N   the heaps' deadline (5000); the watchdog waits 6 times as long\n"
    "  --only PATTERN   tests whose names match, as in the shell: 'tma/*', '@(a|b)/*'\n"
    "  --skip PATTERN   all but those, for example 'kill/*'\n";

settings suite = {.pes = 4, .rounds = 1000000, .timeout_ms = 5000};
shared_board *board;

static const char *only = "*";
static const char *skip = "";
static run runs[MOST_RUNS];
static size_t run_count;
static pid_t workers[MOST_PES];
static char folder[] = "/tmp/heap-suite-XXXXXX";

/* The flags go to the library as a user's would, through its variables. */
static void read_variables(void) {
    const char *network = getenv("WARPWAY_NETWORK");
    const char *node_size = getenv("WARPWAY_NODE_SIZE");
    suite.network = network && *network ? network : "auto";
    suite.node_size = node_size ? (int)strtol(node_size, NULL, 10) : 0;
}

static bool parse(int argc, char **argv) {
    static const struct option options[] = {{"pes", 1, NULL, 'p'},        {"rounds", 1, NULL, 'r'},
                                            {"timeout-ms", 1, NULL, 't'}, {"only", 1, NULL, 'o'},
                                            {"skip", 1, NULL, 's'},       {"network", 1, NULL, 'w'},
                                            {"node-size", 1, NULL, 'n'},  {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'p') {
            suite.pes = (int)strtol(optarg, NULL, 10);
        } else if (option == 'r') {
            suite.rounds = strtoull(optarg, NULL, 10);
        } else if (option == 't') {
            suite.timeout_ms = strtoull(optarg, NULL, 10);
        } else if (option == 'o') {
            only = optarg;
        } else if (option == 's') {
            skip = optarg;
        } else if (option == 'w' || option == 'n') {
            setenv(option == 'w' ? "WARPWAY_NETWORK" : "WARPWAY_NODE_SIZE", optarg, 1);
        } else {
            return false;
        }
    }
    if (argc - optind != 2) {
        return false;
    }
    read_variables();
    suite.on_gpu = strcmp(argv[optind], "cuda") == 0;
    suite.threads = strcmp(argv[optind + 1], "threads") == 0;
    return (suite.on_gpu || strcmp(argv[optind], "cpu") == 0) &&
           (suite.threads || strcmp(argv[optind + 1], "processes") == 0) && suite.pes >= 1 &&
           suite.pes <= MOST_PES && suite.rounds > 0 && suite.timeout_ms >= 10 &&
           suite.node_size >= 0;
}

static void plan_run(const test *planned, unsigned family, const char *suffix) {
    run next = {.test = planned, .actors = planned->actors & family, .pes = suite.pes};
    snprintf(next.name, sizeof next.name, "%s%s", planned->name,
             planned->actors == BLOCKING ? "" : suffix);
    if (!next.actors || suite.pes < planned->least_pes ||
        (suite.threads && (planned->flags & PROCESSES)) ||
        (!spans_nodes(suite.pes) && (planned->flags & ACROSS)) ||
        fnmatch(only, next.name, FNM_EXTMATCH) != 0 ||
        fnmatch(skip, next.name, FNM_EXTMATCH) == 0) {
        return;
    }
    if (planned->most_pes && planned->most_pes < suite.pes) {
        next.pes = planned->most_pes;
    }
    if (spans_nodes(suite.pes) && ((planned->flags & ONE_NODE) || !spans_nodes(next.pes))) {
        printf("%-4s %-44s %s\n", "skip", next.name,
               planned->flags & ONE_NODE ? "needs every peer mapped" : "has PEs for one node only");
        return;
    }
    if (run_count == MOST_RUNS || ww_meeting_create(&next.meeting, next.pes) != WW_OK) {
        printf("cannot plan %s: %s\n", next.name, ww_error_message());
        exit(1);
    }
    runs[run_count++] = next;
}

static void plan(void) {
    const test *const subjects[] = {startup_tests, allocation_tests, team_tests,    transfer_tests,
                                    word_tests,    collective_tests, tma_tests,     ordering_tests,
                                    refusal_tests, file_tests,       network_tests, hygiene_tests,
                                    failure_tests};
    for (size_t i = 0; i < COUNT(subjects); i++) {
        for (const test *planned = subjects[i]; planned->name; planned++) {
            if (!suite.on_gpu || !(planned->flags & TOUCHES_HEAP)) {
                plan_run(planned, HOST, "/host");
            }
            if (suite.on_gpu) {
                plan_run(planned, STREAMS, "/stream");
                plan_run(planned, KERNELS, "/kernel");
            }
        }
    }
}

static void hire(int pes) {
    for (int pe = 0; pe < (suite.threads ? 1 : pes); pe++) {
        if (workers[pe]) {
            continue;
        }
        workers[pe] = fork();
        if (workers[pe] < 0) {
            perror("fork");
            exit(1);
        }
        if (workers[pe] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            exit(work(pe, suite.threads ? suite.pes : 1));
        }
    }
}

static void kill_workers(void) {
    for (int pe = 0; pe < MOST_PES; pe++) {
        if (workers[pe] > 0) {
            kill(workers[pe], SIGKILL);
            waitpid(workers[pe], NULL, 0);
            workers[pe] = 0;
        }
        sem_init(&board->start[pe], 1, 0);
    }
}

/* Whether a PE is through with the run, one way or another. */
static bool is_through(int pe) {
    int index = suite.threads ? 0 : pe;
    int status = 0;
    if (workers[index] && waitpid(workers[index], &status, WNOHANG) > 0) {
        workers[index] = 0;
        if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED) {
            kill_workers();
            rmdir(folder);
            exit(SKIPPED);
        }
        if (!board->progress.doomed[pe]) {
            printf("  the process of PE %d ended: %s %d\n", pe,
                   WIFEXITED(status) ? "status" : "signal",
                   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
            board->progress.abandoned = true;
        }
    }
    return !workers[index] || board->progress.finished[pe];
}

static void watch(int pes) {
    double last_progress = now();
    for (unsigned heard = 0;;) {
        unsigned busy = 0;
        for (int pe = 0; pe < pes; pe++) {
            busy |= (unsigned)!is_through(pe) << pe;
        }
        if (!busy) {
            return;
        }
        if (heard != board->progress.bell) {
            heard = board->progress.bell;
            last_progress = now();
        }
        double timeouts = board->progress.abandoned ? 3 : WATCHDOG_TIMEOUTS;
        if (now() - last_progress > timeouts * (double)suite.timeout_ms / 1000) {
            printf("  the watchdog ends the test; the PEs of mask %#x are still in it\n", busy);
            board->progress.abandoned = true;
            return;
        }
        struct timespec soon;
        clock_gettime(CLOCK_REALTIME, &soon);
        soon.tv_nsec += 20000000;
        soon.tv_sec += soon.tv_nsec / 1000000000;
        soon.tv_nsec %= 1000000000;
        sem_timedwait(&board->done, &soon);
    }
}

static bool conduct(const run *current) {
    double start = now();
    memset(&board->progress, 0, sizeof board->progress);
    board->run = current;
    hire(current->pes);
    for (int pe = 0; pe < current->pes; pe++) {
        sem_post(&board->start[pe]);
    }
    watch(current->pes);
    unsigned complaints = 0;
    for (int pe = 0; pe < current->pes; pe++) {
        complaints += board->progress.complaints[pe];
    }
    bool passed = !complaints && !board->progress.abandoned;
    printf("%-4s %-44s %5.2f s", passed ? "ok" : "FAIL", current->name, now() - start);
    if (complaints) {
        printf(", %u failed checks", complaints);
    }
    printf("\n");
    if (board->progress.abandoned) {
        kill_workers();
    }
    return passed;
}

/* Sanitizers report leaks and races through the exit status. */
static bool dismiss(void) {
    board->run = NULL;
    for (int pe = 0; pe < MOST_PES; pe++) {
        sem_post(&board->start[pe]);
    }
    alarm(60);
    bool clean = true;
    for (int pe = 0; pe < MOST_PES; pe++) {
        int status = 0;
        if (workers[pe] && (waitpid(workers[pe], &status, 0) < 0 || status != 0)) {
            printf("FAIL the process of PE %d ended with wait status %#x\n", pe, status);
            clean = false;
        }
    }
    if (rmdir(folder) != 0) {
        printf("FAIL something is left in the temporary folder %s\n", folder);
        clean = false;
    }
    return clean;
}

int main(int argc, char **argv) {
    if (!parse(argc, argv)) {
        fputs(usage, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED || !mkdtemp(folder)) {
        perror("heap-suite");
        return 1;
    }
    setenv("TMPDIR", folder, 1);
    suite.folder = folder;
    if (suite.threads) {
        /* A stream that shares a hardware queue with a waiting one would wait too. */
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    }
    sem_init(&board->done, 1, 0);
    kill_workers();
    plan();

    double start = now();
    size_t passed = 0;
    for (size_t i = 0, abandoned = 0; i < run_count && abandoned < MOST_ABANDONED; i++) {
        passed += conduct(&runs[i]);
        abandoned += board->progress.abandoned;
    }
    bool clean = dismiss();
    printf("%zu of %zu passed in %.1f s\n", passed, run_count, now() - start);
    return clean && run_count && passed == run_count ? 0 : 1;
}
