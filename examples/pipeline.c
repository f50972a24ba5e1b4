/* Checksums each chunk of a file while the next ones are read and earlier ones are written out.
 * pipeline_kernel.cu does the same with a kernel of its own. */
#include "check.h"

#include <inttypes.h>

int main(int argc, char **argv) {
    require(argc == 3, "Usage: example-pipeline FILE NEW_FILE");
    ww_context *context = NULL;
    ww_endpoint from = 0;
    ww_endpoint to = 0;
    uint64_t size = 0;
    check(ww_context_create(&context, NULL));
    check(ww_file_open(&from, context, argv[1], WW_ACCESS_READ));
    check(ww_file_open(&to, context, argv[2], WW_ACCESS_CREATE_NEW));
    check(ww_endpoint_size(&size, context, from));

    ww_pipeline_options options = WW_OPTIONS(ww_pipeline_options);
    options.chunk_size = 1 << 20;
    ww_pipeline *pipeline = NULL;
    ww_pipeline_chunk chunk;
    check(ww_pipeline_create(&pipeline, context, (ww_address){from, 0}, size, &options));
    while (check(ww_pipeline_next(&chunk, pipeline)), chunk.size > 0) {
        uint32_t crc = 0;
        check(ww_memory_crc32c(&crc, context, chunk.data, chunk.size));
        printf("%" PRIu64 ": %08" PRIx32 "\n", chunk.offset, crc);
        check(ww_pipeline_write(pipeline, (ww_address){to, chunk.offset}, chunk.size));
    }
    ww_pipeline_destroy(pipeline);
    ww_context_destroy(context);
    return 0;
}
