#include "tally.h"

#include <inttypes.h>

tally counted(void) {
    tally count = {0};
    for (ww_heap_path path = 0; path < PATHS; path++) {
        MUST(ww_heap_count(&count.operations[path], &count.bytes[path], me.heap, path));
    }
    return count;
}

void count_one(tally *expected, ww_heap_path path, uint64_t bytes) {
    expected->operations[path]++;
    expected->bytes[path] += bytes;
}

void check_tally(const tally *expected) {
    tally found = counted();
    for (ww_heap_path path = 0; path < PATHS; path++) {
        const char *name = ww_heap_path_name(path);
        uint64_t operations = found.operations[path];
        CHECK(
            operations == expected->operations[path] && found.bytes[path] == expected->bytes[path],
            "%s counts %" PRIu64 " operations and %" PRIu64 " bytes, not %" PRIu64 " and %" PRIu64,
            name, operations, found.bytes[path], expected->operations[path], expected->bytes[path]);
        unsigned lines = logged_lines(path, operations);
        CHECK(lines == operations, "%s has %u lines in the log, not %" PRIu64, name, lines,
              operations);
        CHECK(!operations || !ww_heap_obstacle(me.heap, path), "%s was taken although %s", name,
              ww_heap_obstacle(me.heap, path));
    }
    EQUAL(me.logged_astray, 0);
}
