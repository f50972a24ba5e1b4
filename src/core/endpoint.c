/* The table from endpoint ids to files. */
#include "core/context.h"

static ww_status insert(ww_endpoint *endpoint, ww_context *context, ww_file *file) {
    size_t index = 0;
    while (index < context->endpoints.count && context->endpoints.items[index]) {
        index++;
    }
    if (index == context->endpoints.count) {
        WW_TRY(WW_APPEND(context->endpoints, NULL));
    }
    context->endpoints.items[index] = file;
    *endpoint = (ww_endpoint)index + 1;
    return WW_OK;
}

ww_status ww_file_open(ww_endpoint *endpoint, ww_context *context, const char *path,
                       ww_access access) {
    (void)access;
    WW_REQUIRE(endpoint);
    WW_REQUIRE(path);
    WW_TRY(ww_context_check(context));
    ww_file *file = NULL;
    WW_TRY(ww_file_acquire(&file, path));
    pthread_mutex_lock(&context->endpoints_lock);
    ww_status status = insert(endpoint, context, file);
    pthread_mutex_unlock(&context->endpoints_lock);
    if (status != WW_OK) {
        ww_file_release(file);
    }
    return status;
}

/* With `close`, the table's own reference passes to the caller. */
static ww_status look_up(ww_file **file, ww_context *context, ww_endpoint endpoint, bool close) {
    WW_TRY(ww_context_check(context));
    pthread_mutex_lock(&context->endpoints_lock);
    size_t index = (size_t)endpoint - 1;
    *file = index < context->endpoints.count ? context->endpoints.items[index] : NULL;
    if (*file && close) {
        context->endpoints.items[index] = NULL;
    } else if (*file) {
        (*file)->references++;
    }
    pthread_mutex_unlock(&context->endpoints_lock);
    return *file ? WW_OK
                 : ww_fail(WW_ERR_INVALID, "endpoint %u is not open in this context", endpoint);
}

ww_status ww_endpoint_file(ww_file **file, ww_context *context, ww_endpoint endpoint) {
    return look_up(file, context, endpoint, false);
}

ww_status ww_endpoint_close(ww_context *context, ww_endpoint endpoint) {
    ww_file *file = NULL;
    WW_TRY(look_up(&file, context, endpoint, true));
    ww_file_release(file);
    return WW_OK;
}

ww_status ww_endpoint_size(uint64_t *size, ww_context *context, ww_endpoint endpoint) {
    WW_REQUIRE(size);
    ww_file *file = NULL;
    WW_TRY(ww_endpoint_file(&file, context, endpoint));
    struct stat state = {0};
    ww_status status = ww_file_stat(&state, file);
    *size = (uint64_t)state.st_size;
    ww_file_release(file);
    return status;
}

ww_status ww_file_pin(ww_context *context, ww_endpoint endpoint) {
    ww_file *file = NULL;
    WW_TRY(ww_endpoint_file(&file, context, endpoint));
    ww_status status = ww_context_enter(context);
    if (status == WW_OK) {
        status = ww_file_pin_whole(file, context->gpu);
        ww_context_leave(context);
    }
    ww_file_release(file);
    return status;
}
