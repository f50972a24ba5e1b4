/* Blocking gets and puts by address. */
#include "core/transfer.h"

#include <stdlib.h>

static ww_status split(ww_segment_list *segments, ww_holdings *held, ww_context *context,
                       const ww_order *order, const ww_range *ranges, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ww_store *store = NULL;
        WW_TRY(ww_endpoint_hold(&store, held, context, ranges[i].address.endpoint));
        WW_TRY(ww_store_check(store, order->operation, ranges[i]));
        WW_TRY(
            ww_store_split(segments, store, ranges[i], order->operation == WW_PUT && !order->dry));
    }
    return WW_OK;
}

static ww_status run_ranges(ww_context *context, ww_order order, const ww_range *ranges,
                            size_t count) {
    if (count > 0) {
        WW_REQUIRE(ranges);
    }
    ww_segment_list segments = {0};
    ww_holdings held = {0};
    ww_status status = split(&segments, &held, context, &order, ranges, count);
    if (status == WW_OK) {
        order.segments = segments.items;
        order.count = segments.count;
        status = ww_order_run(context, &order);
    }
    ww_holdings_release(&held);
    free(segments.items);
    return status;
}

ww_status ww_get_ranges(ww_context *context, const ww_range *ranges, size_t count,
                        const ww_io_options *options) {
    return run_ranges(context, (ww_order){.operation = WW_GET, .options = options}, ranges, count);
}

ww_status ww_put_ranges(ww_context *context, const ww_range *ranges, size_t count,
                        const ww_io_options *options) {
    return run_ranges(context, (ww_order){.operation = WW_PUT, .options = options}, ranges, count);
}

ww_status ww_get(ww_context *context, void *destination, ww_address source, uint64_t size,
                 const ww_io_options *options) {
    return ww_get_ranges(context, &(ww_range){destination, source, size}, 1, options);
}

ww_status ww_put(ww_context *context, ww_address destination, const void *source, uint64_t size,
                 const ww_io_options *options) {
    return ww_put_ranges(context, &(ww_range){(void *)source, destination, size}, 1, options);
}

ww_status ww_explain(ww_context *context, ww_operation operation, ww_range range,
                     const ww_io_options *options) {
    ww_io_options given;
    WW_TRY(ww_options_copy(&given, sizeof given, options));
    WW_REQUIRE(given.report);
    ww_order order = {.operation = operation, .options = options, .dry = true};
    return run_ranges(context, order, &range, 1);
}
