/* Turns sorted segments into chunks, and routes them. */
#include "core/route.h"
#include "core/transfer.h"
#include "paths/paths.h"

/* Reading across a gap this small costs less than a second read. */
#define LARGEST_GAP (16 * WW_KIB)
/* The page cache is judged in ranges of this size. */
#define ROUTE_RANGE (8 * WW_MIB)

/* The planning of one file. */
typedef struct planner {
    ww_transfer *transfer;
    ww_file *file;
    ww_route_facts facts;
    unsigned prepared; /* a bit for each path that has accepted the file */
    bool routed;       /* whether `path` stands for `facts` */
    ww_path path;
    const ww_segment *next; /* the first segment that is not wholly queued */
    const ww_segment *run_end;
} planner;

static uint64_t end_of(const ww_segment *segment) {
    return segment->offset + segment->size;
}

static ww_status prepare(planner *plan, ww_path path) {
    if (!(plan->prepared & (1U << path))) {
        WW_TRY(ww_paths[path]->prepare(plan->transfer, plan->file));
        plan->prepared |= 1U << path;
    }
    return WW_OK;
}

static ww_status take_named_path(planner *plan) {
    plan->path = (ww_path)plan->transfer->via;
    ww_status status = prepare(plan, plan->path);
    if (status == WW_ERR_UNAVAILABLE) {
        return ww_path_fail_named(plan->path, plan->file);
    }
    ww_transfer_note(plan->transfer, plan->path, true, "asked for by name");
    return status;
}

static ww_status take_best_path(planner *plan) {
    ww_route route = ww_route_choose(&plan->facts);
    ww_status status = WW_OK;
    /* This ends, since staged accepts every file. */
    while ((status = prepare(plan, route.path)) == WW_ERR_UNAVAILABLE) {
        ww_transfer_note(plan->transfer, route.path, false, ww_error_message());
        plan->facts.refused |= 1U << route.path;
        route = ww_route_choose(&plan->facts);
    }
    for (ww_path path = 0; path < WW_PATH_COUNT; path++) {
        if (route.reasons[path]) {
            ww_transfer_note(plan->transfer, path, path == route.path, route.reasons[path]);
        }
    }
    plan->path = route.path;
    return status;
}

/* Sets plan->path for a range. */
static ww_status route_range(planner *plan, uint64_t begin, uint64_t end) {
    ww_route_facts *facts = &plan->facts;
    bool automatic = plan->transfer->via == WW_VIA_AUTO;
    if (automatic && facts->total >= WW_ROUTE_SMALL && !facts->memory_file_system &&
        !facts->pinned) {
        ww_residency residency = ww_file_residency(plan->file, begin, end - begin);
        plan->routed &= residency == facts->residency;
        facts->residency = residency;
    }
    if (plan->routed) {
        return WW_OK;
    }
    plan->routed = true;
    return automatic ? take_best_path(plan) : take_named_path(plan);
}

/* Chunks end on multiples of the path's window. A chunk therefore still fits in one window when a
 * path rounds it out to whole blocks. */
static ww_status queue_range(planner *plan, ww_path path, uint64_t begin, uint64_t end) {
    uint64_t window = ww_paths[path]->window(plan->transfer);
    while (plan->next < plan->run_end && (begin = ww_max(begin, plan->next->offset)) < end) {
        uint64_t limit = ww_min(end, ww_round_up(begin + 1, window));
        const ww_segment *first = plan->next;
        const ww_segment *last = first;
        while (last + 1 < plan->run_end && last[1].offset < limit &&
               last + 1 - first < WW_SLOT_ENTRIES) {
            last++;
        }
        limit = ww_min(limit, end_of(last));
        ww_chunk chunk = {.segments = first,
                          .count = (uint32_t)(last + 1 - first),
                          .offset = begin,
                          .size = (uint32_t)(limit - begin),
                          .pinned = plan->facts.pinned};
        WW_TRY(WW_APPEND(plan->transfer->queues[path].chunks, chunk));
        plan->next = limit == end_of(last) ? last + 1 : last;
        begin = limit;
    }
    return WW_OK;
}

/* A run is a row of segments that are near enough to be read as one. */
static ww_status plan_run(planner *plan, uint64_t begin, uint64_t end) {
    uint64_t unqueued = begin;
    for (uint64_t at = begin; at < end;) {
        uint64_t limit = ww_min(end, ww_round_up(at + 1, ROUTE_RANGE));
        ww_path previous = plan->path;
        WW_TRY(route_range(plan, at, limit));
        if (at > unqueued && plan->path != previous) {
            WW_TRY(queue_range(plan, previous, unqueued, at));
            unqueued = at;
        }
        at = limit;
    }
    return queue_range(plan, plan->path, unqueued, end);
}

static ww_status plan_file(ww_transfer *transfer, const ww_segment *segments, size_t count,
                           uint64_t begin, uint64_t end) {
    ww_file *file = segments->file;
    struct stat state;
    WW_TRY(ww_file_stat(&state, file));
    WW_TRY(ww_segments_check_size(segments, count, (uint64_t)state.st_size));
    planner plan = {.transfer = transfer,
                    .file = file,
                    .facts = {.total = transfer->total,
                              .to_gpu = transfer->gpu != NULL,
                              .memory_file_system = file->memory_file_system,
                              .pinned = ww_file_pin_holds(file, &state),
                              .threads = (unsigned)transfer->context->settings.threads,
                              .gds = transfer->context->settings.gds,
                              .refused = transfer->refused}};
    if (file->pin_ready && !plan.facts.pinned) {
        ww_transfer_note(transfer, WW_PATH_MAPPED, false,
                         "the file has changed since it was pinned; open and pin it again");
    }
    for (const ww_segment *first = segments; first < segments + count; first = plan.run_end) {
        const ww_segment *last = first;
        while (last + 1 < segments + count && last[1].offset >= end_of(last) &&
               last[1].offset - end_of(last) <= LARGEST_GAP) {
            last++;
        }
        plan.next = first;
        plan.run_end = last + 1;
        WW_TRY(plan_run(&plan, ww_max(begin, first->offset), ww_min(end, end_of(last))));
    }
    return WW_OK;
}

ww_status ww_plan(ww_transfer *transfer, const ww_segment *segments, size_t count, uint64_t begin,
                  uint64_t end) {
    for (size_t first = 0, next = 0; first < count; first = next) {
        while (next < count && segments[next].file == segments[first].file) {
            next++;
        }
        WW_TRY(plan_file(transfer, segments + first, next - first, begin, end));
    }
    return WW_OK;
}
