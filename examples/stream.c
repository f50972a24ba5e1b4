/* Copies a file through one small buffer. The stream's order alone keeps the gets and puts apart,
 * and the host waits only at the end. */
#include "check.h"

int main(int argc, char **argv) {
    require(argc == 3, "Usage: example-stream FILE NEW_FILE");
    const uint64_t most = 1 << 20;
    ww_context *context = NULL;
    ww_endpoint from = 0;
    ww_endpoint to = 0;
    uint64_t size = 0;
    void *buffer = NULL;
    check(ww_context_create(&context, NULL));
    check(ww_file_open(&from, context, argv[1], WW_ACCESS_READ));
    check(ww_file_open(&to, context, argv[2], WW_ACCESS_CREATE_NEW));
    check(ww_endpoint_size(&size, context, from));
    check(ww_memory_alloc(&buffer, context, most));

    ww_io_options options = WW_OPTIONS(ww_io_options);
    ww_stream *stream = NULL;
    check(ww_cuda_stream_create(&options.stream, context)); /* or any cudaStream_t */
    check(ww_stream_create(&stream, context, &options));
    for (uint64_t at = 0; at < size; at += most) {
        uint64_t step = size - at < most ? size - at : most;
        check(ww_stream_get(stream, buffer, (ww_address){from, at}, step));
        /* A kernel launched on options.stream here runs between the two. */
        check(ww_stream_put(stream, (ww_address){to, at}, buffer, step));
    }
    check(ww_stream_wait(stream, WW_FOREVER));

    printf("%s through %s\n", ww_size_format(size).text, ww_context_device(context));
    ww_stream_destroy(stream);
    ww_cuda_stream_destroy(context, options.stream);
    ww_memory_free(context, buffer);
    ww_context_destroy(context);
    return 0;
}
