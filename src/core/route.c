#include "core/route.h"

/* cuFile takes a few tenths of a second to start, in which a drive moves about this much. */
#define CUFILE_LEAST (1024 * WW_MIB)
/* The driver pins pages one call at a time, about as fast as three threads copy them. */
#define MAPPED_MOST_THREADS 2
#define MAPPED_PUT_LEAST (4 * WW_MIB)

/* Takes `path` unless it was refused or there is an objection. */
static bool consider(ww_route *route, const ww_route_facts *facts, ww_path path,
                     const char *objection, const char *reason) {
    if (facts->refused & (1U << path)) {
        return false;
    }
    route->reasons[path] = objection ? objection : reason;
    if (!objection) {
        route->path = path;
    }
    return !objection;
}

static const char *against_mapped(const ww_route_facts *facts) {
    if (facts->pinned) {
        return NULL;
    }
    if (facts->threads > MAPPED_MOST_THREADS || facts->memory_file_system) {
        return "the driver pins these pages more slowly than the workers copy them";
    }
    return "it may be faster with so few CPUs, but it waits for running kernels; ask for it by "
           "name";
}

static const char *against_cufile(const ww_route_facts *facts) {
    if (!facts->gds) {
        return "GPUDirect Storage is opt-in; set WARPWAY_GDS=1";
    }
    return facts->total < CUFILE_LEAST ? "the transfer is too small to repay starting cuFile"
                                       : NULL;
}

static void route_cached(ww_route *route, const ww_route_facts *facts) {
    if (!facts->on_gpu || facts->put ||
        !consider(route, facts, WW_PATH_MAPPED, against_mapped(facts),
                  "the file is pinned in the page cache")) {
        route->reasons[WW_PATH_STAGED] = facts->memory_file_system
                                             ? "the file system is in memory"
                                             : "the data is in the page cache";
    }
}

/* A file system takes one write to a file at a time, but faults in a mapping side by side. */
static void route_put_to_memory(ww_route *route, const ww_route_facts *facts) {
    bool few = facts->threads <= MAPPED_MOST_THREADS || facts->total < MAPPED_PUT_LEAST;
    if (!consider(route, facts, WW_PATH_MAPPED,
                  few ? "it pays only with many threads at work" : NULL,
                  "the file system is in memory, and many threads can fill a mapping at once")) {
        route->reasons[WW_PATH_STAGED] = "the file system is in memory";
    }
}

static void route_cold(ww_route *route, const ww_route_facts *facts) {
    const char *cold = "the data is not in the page cache";
    if (facts->on_gpu && consider(route, facts, WW_PATH_CUFILE, against_cufile(facts), cold)) {
        return;
    }
    if (!consider(route, facts, WW_PATH_DIRECT, NULL, cold)) {
        route->reasons[WW_PATH_STAGED] = "no path past the page cache works here";
    }
}

ww_route ww_route_choose(const ww_route_facts *facts) {
    ww_route route = {.path = WW_PATH_STAGED};
    bool cached = facts->memory_file_system || facts->residency == WW_RESIDENCY_CACHED;
    if (facts->strict) {
        route.path = facts->pinned ? WW_PATH_MAPPED : WW_PATH_CUFILE;
        route.reasons[route.path] = "WARPWAY_STRICT allows only DMA";
    } else if (facts->total < WW_ROUTE_SMALL && !facts->pinned) {
        route.reasons[WW_PATH_STAGED] = "the transfer is too small to repay any set-up";
    } else if (facts->put && facts->memory_file_system) {
        route_put_to_memory(&route, facts);
    } else if (cached || facts->pinned) {
        route_cached(&route, facts);
    } else if (facts->residency == WW_RESIDENCY_COLD) {
        route_cold(&route, facts);
    } else {
        route.reasons[WW_PATH_STAGED] = "it works on any file";
        route.reasons[WW_PATH_DIRECT] =
            "the system does not say whether the data is cached; if it is not, ask for direct";
    }
    return route;
}
