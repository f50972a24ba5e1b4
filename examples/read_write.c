/* Reads a file into GPU memory, or host memory if there is no GPU, and writes a durable copy. */
#include "check.h"

int main(int argc, char **argv) {
    require(argc == 3, "Usage: example-read-write FILE NEW_FILE");
    ww_context *context = NULL;
    ww_endpoint from = 0;
    ww_endpoint to = 0;
    uint64_t size = 0;
    void *memory = NULL;
    ww_io_options options = WW_OPTIONS(ww_io_options);
    check(ww_context_create(&context, NULL));
    check(ww_file_open(&from, context, argv[1], WW_ACCESS_READ));
    check(ww_file_open(&to, context, argv[2], WW_ACCESS_CREATE_NEW));
    check(ww_endpoint_size(&size, context, from));
    check(ww_memory_alloc(&memory, context, size));
    check(ww_report_create(&options.report));

    check(ww_get(context, memory, (ww_address){from, 0}, size, &options));
    check(ww_put(context, (ww_address){to, 0}, memory, size, &options));
    check(ww_endpoint_flush(context, to));

    printf("%s through %s\n", ww_size_format(size).text, ww_context_device(context));
    const ww_note *note = NULL;
    for (size_t i = 0; (note = ww_report_note(options.report, i)); i++) {
        printf("%s %s: %s\n", note->used ? "took" : "skipped", ww_path_name(note->path),
               note->reason);
    }
    ww_report_destroy(options.report);
    ww_memory_free(context, memory);
    ww_context_destroy(context);
    return 0;
}
