/* Gets by address. */
#include "core/transfer.h"

#include <stdlib.h>

/* A stretch of ranges with one endpoint shares one reference. */
static bool starts_stretch(const ww_range *ranges, size_t index) {
    return index == 0 || ranges[index].address.endpoint != ranges[index - 1].address.endpoint;
}

/* `files` holds the references, since the transfer reorders `segments`. */
static ww_status get_through(ww_segment *segments, ww_file **files, ww_context *context,
                             const ww_range *ranges, size_t count, const ww_io_options *options) {
    ww_status status = WW_OK;
    size_t held = 0;
    for (size_t i = 0; i < count; i++) {
        if (starts_stretch(ranges, i)) {
            status = ww_endpoint_file(&files[held], context, ranges[i].address.endpoint);
            if (status != WW_OK) {
                break;
            }
            held++;
        }
        segments[i] = (ww_segment){.file = files[held - 1],
                                   .offset = ranges[i].address.offset,
                                   .size = ranges[i].size,
                                   .destination = ranges[i].memory};
    }
    if (status == WW_OK) {
        status = ww_transfer_run(context, segments, count, options);
    }
    while (held > 0) {
        ww_file_release(files[--held]);
    }
    return status;
}

ww_status ww_get(ww_context *context, void *destination, ww_address source, uint64_t size,
                 const ww_io_options *options) {
    ww_segment segment;
    ww_file *file = NULL;
    return get_through(&segment, &file, context, &(ww_range){destination, source, size}, 1,
                       options);
}

ww_status ww_get_ranges(ww_context *context, const ww_range *ranges, size_t count,
                        const ww_io_options *options) {
    if (count > 0) {
        WW_REQUIRE(ranges);
    }
    ww_segment *segments = calloc(ww_max(count, 1), sizeof *segments);
    ww_file **files = (ww_file **)calloc(ww_max(count, 1), sizeof(ww_file *));
    ww_status status = segments && files
                           ? get_through(segments, files, context, ranges, count, options)
                           : ww_fail_memory();
    free((void *)files);
    free(segments);
    return status;
}
