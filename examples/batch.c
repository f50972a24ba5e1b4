/* Gathers chosen 4 KiB blocks of a file into one buffer. A request that fails fails alone. */
#include "check.h"

#include <inttypes.h>

#define BLOCK UINT64_C(4096)
#define MOST 256

int main(int argc, char **argv) {
    require(argc > 2 && argc <= 2 + MOST, "Usage: example-batch FILE BLOCK_NUMBER...");
    size_t count = (size_t)argc - 2;
    ww_context *context = NULL;
    ww_endpoint file = 0;
    void *buffer = NULL;
    ww_batch *batch = NULL;
    check(ww_context_create(&context, NULL));
    check(ww_file_open(&file, context, argv[1], WW_ACCESS_READ));
    check(ww_memory_alloc(&buffer, context, count * BLOCK));
    check(ww_batch_create(&batch, context, NULL));

    ww_request requests[MOST];
    for (size_t i = 0; i < count; i++) {
        ww_address source = {file, strtoull(argv[2 + i], NULL, 10) * BLOCK};
        requests[i] = (ww_request){WW_GET, (char *)buffer + (i * BLOCK), source, BLOCK, .tag = i};
    }
    check(ww_batch_submit(batch, requests, count));

    ww_completion completions[MOST];
    size_t completed = 0;
    check(ww_batch_wait(completions, &completed, batch, count, MOST, WW_FOREVER));
    for (const ww_completion *done = completions; done < completions + completed; done++) {
        uint32_t crc = 0;
        if (done->status == WW_OK) {
            check(ww_memory_crc32c(&crc, context, requests[done->tag].memory, BLOCK));
            printf("block %s: %08" PRIx32 "\n", argv[2 + done->tag], crc);
        } else {
            printf("block %s: %s\n", argv[2 + done->tag], done->message);
        }
    }
    ww_batch_destroy(batch);
    ww_memory_free(context, buffer);
    ww_context_destroy(context);
    return 0;
}
