/* Spreads a file over several, best each on its own drive, and reads it back as one range. */
#include "check.h"

int main(int argc, char **argv) {
    require(argc > 2, "Usage: example-stripes FILE NEW_STRIPE_FILE...");
    ww_context *context = NULL;
    ww_endpoint file = 0;
    ww_endpoint stripes = 0;
    uint64_t size = 0;
    void *memory = NULL;
    void *again = NULL;
    check(ww_context_create(&context, NULL));
    check(ww_file_open(&file, context, argv[1], WW_ACCESS_READ));
    check(ww_endpoint_size(&size, context, file));
    check(ww_memory_alloc(&memory, context, size));
    check(ww_memory_alloc(&again, context, size));
    check(ww_get(context, memory, (ww_address){file, 0}, size, NULL));

    check(ww_stripes_open(&stripes, context, (const char *const *)argv + 2, (size_t)argc - 2,
                          1 << 20, WW_ACCESS_CREATE_NEW));
    check(ww_put(context, (ww_address){stripes, 0}, memory, size, NULL));
    check(ww_endpoint_flush(context, stripes));
    check(ww_get(context, again, (ww_address){stripes, 0}, size, NULL));

    uint32_t written = 0;
    uint32_t read = 0;
    check(ww_memory_crc32c(&written, context, memory, size));
    check(ww_memory_crc32c(&read, context, again, size));
    require(read == written, "the bytes have changed");
    printf("%s in %d files\n", ww_size_format(size).text, argc - 2);
    ww_memory_free(context, memory);
    ww_memory_free(context, again);
    ww_context_destroy(context);
    return 0;
}
