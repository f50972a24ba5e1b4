#include "model/sheet.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <string.h>

#define refuse(tensor, format, ...)                                                                \
    ww_fail(WW_ERR_INVALID, "tensor " WW_QUOTED " " format, (tensor)->name.text, ##__VA_ARGS__)

static const ww_dtype converted[] = {[WW_TO_F32] = WW_DTYPE_F32,
                                     [WW_TO_F16] = WW_DTYPE_F16,
                                     [WW_TO_BF16] = WW_DTYPE_BF16,
                                     [WW_TO_FP8_BLOCKS] = WW_DTYPE_F8_E4M3};

static ww_element element_of(ww_dtype dtype) {
    return dtype == WW_DTYPE_F32    ? WW_ELEMENT_F32
           : dtype == WW_DTYPE_F16  ? WW_ELEMENT_F16
           : dtype == WW_DTYPE_BF16 ? WW_ELEMENT_BF16
                                    : WW_ELEMENT_BYTE;
}

static uint64_t product(const uint64_t *sizes, uint32_t begin, uint32_t end) {
    uint64_t result = 1;
    for (uint32_t i = begin; i < end; i++) {
        result *= sizes[i];
    }
    return result;
}

static uint64_t bytes_of(uint64_t elements, ww_dtype dtype) {
    ww_dtype_block block = ww_dtype_block_of(dtype);
    return elements / block.elements * block.bytes;
}

static uint64_t blocks_in(uint64_t elements) {
    return ww_divide_up(elements, WW_SCALE_BLOCK);
}

static ww_status check_slice(const ww_tensor *tensor, const ww_transform *slice) {
    uint32_t dimension = slice->dimension;
    if (dimension >= tensor->rank) {
        return refuse(tensor, "has %" PRIu32 " dimensions, so it has no dimension %" PRIu32,
                      tensor->rank, dimension);
    }
    uint64_t size = tensor->shape[dimension];
    if (slice->start > size || slice->length > size - slice->start) {
        return refuse(tensor,
                      "has size %" PRIu64 " in dimension %" PRIu32 ", but %" PRIu64
                      " were asked for from index %" PRIu64,
                      size, dimension, slice->length, slice->start);
    }
    uint64_t inner = product(tensor->shape, dimension + 1, tensor->rank);
    uint32_t step = ww_dtype_block_of(tensor->dtype).elements;
    if (tensor->bytes > 0 && slice->length > 0 && slice->length < size &&
        (slice->start * inner % step || slice->length * inner % step || size * inner % step)) {
        return refuse(tensor,
                      "is %s, which is stored in blocks of %" PRIu32
                      " elements, and the slice would cut one; slice between blocks",
                      ww_dtype_name(tensor->dtype), step);
    }
    return WW_OK;
}

static ww_status check_conversion(const ww_tensor *tensor, ww_conversion conversion) {
    if ((unsigned)conversion >= WW_COUNT(converted)) {
        return refuse(tensor, "was given the unknown conversion %d", (int)conversion);
    }
    if (element_of(tensor->dtype) == WW_ELEMENT_BYTE) {
        return refuse(tensor, "is %s, and only F32, F16 and BF16 can be cast or quantised",
                      ww_dtype_name(tensor->dtype));
    }
    return conversion == WW_TO_FP8_BLOCKS && tensor->rank < 2
               ? refuse(tensor, "is no matrix, so it cannot be quantised in blocks")
               : WW_OK;
}

ww_status ww_transform_describe(ww_form *form, const ww_tensor *tensor,
                                const ww_transform *transform) {
    WW_REQUIRE(form);
    WW_REQUIRE(tensor);
    WW_REQUIRE(transform);
    uint32_t rank = tensor->rank;
    if (rank > WW_MOST_RANK || !ww_dtype_name(tensor->dtype)) {
        return ww_fail(WW_ERR_INVALID, "the tensor's rank or dtype is not one that a model has");
    }
    *form = (ww_form){.dtype = tensor->dtype};
    if (rank > 0) {
        memcpy(form->shape, tensor->shape, rank * sizeof *form->shape);
    }
    if (transform->sliced) {
        WW_TRY(check_slice(tensor, transform));
        form->shape[transform->dimension] = transform->length;
    }
    if (transform->conversion != WW_KEEP_DTYPE) {
        WW_TRY(check_conversion(tensor, transform->conversion));
        form->dtype = converted[transform->conversion];
    }
    form->bytes = bytes_of(product(form->shape, 0, rank), form->dtype);
    if (transform->conversion == WW_TO_FP8_BLOCKS && form->bytes > 0) {
        form->scale_count = product(form->shape, 0, rank - 2) * blocks_in(form->shape[rank - 2]) *
                            blocks_in(form->shape[rank - 1]);
    }
    return WW_OK;
}

static ww_recast cut_rows(const ww_tensor *tensor, const ww_transform *transform,
                          const ww_form *form) {
    bool cast = form->dtype != tensor->dtype;
    ww_recast recast = {.rows = 1,
                        .from = cast ? element_of(tensor->dtype) : WW_ELEMENT_BYTE,
                        .to = cast ? element_of(form->dtype) : WW_ELEMENT_BYTE};
    uint32_t dimension = transform->dimension;
    if (transform->sliced && transform->length < tensor->shape[dimension]) {
        uint64_t inner = product(tensor->shape, dimension + 1, tensor->rank);
        recast.rows = product(tensor->shape, 0, dimension);
        recast.source = bytes_of(transform->start * inner, tensor->dtype);
    }
    recast.source_pitch = tensor->bytes / recast.rows;
    recast.destination_pitch = form->bytes / recast.rows;
    recast.columns = recast.destination_pitch / WW_ELEMENT_BYTES(recast.to);
    return recast;
}

/* The element of the tensor at which a matrix of the result starts. */
static uint64_t corner_of(uint64_t matrix, const ww_tensor *tensor, const ww_transform *transform,
                          const ww_form *form) {
    uint64_t corner = 0;
    uint64_t stride = 1;
    for (uint32_t dimension = tensor->rank; dimension-- > 0; stride *= tensor->shape[dimension]) {
        if (dimension + 2 < tensor->rank) {
            corner += matrix % form->shape[dimension] * stride;
            matrix /= form->shape[dimension];
        }
        if (transform->sliced && dimension == transform->dimension) {
            corner += transform->start * stride;
        }
    }
    return corner;
}

static ww_status add_matrices(ww_sheet_list *sheets, ww_sheet sheet, const ww_tensor *tensor,
                              const ww_transform_target *target, const ww_form *form) {
    uint32_t last = tensor->rank - 1;
    ww_recast *recast = &sheet.recast;
    *recast = (ww_recast){.destination = (uintptr_t)target->destination,
                          .scales = (uintptr_t)target->scales,
                          .source_pitch = bytes_of(tensor->shape[last], tensor->dtype),
                          .destination_pitch = form->shape[last],
                          .scales_pitch = blocks_in(form->shape[last]) * sizeof(float),
                          .rows = form->shape[last - 1],
                          .columns = form->shape[last],
                          .from = element_of(tensor->dtype),
                          .to = WW_ELEMENT_FP8_BLOCKS};
    uint64_t matrices = product(form->shape, 0, last - 1);
    for (uint64_t i = 0; i < matrices; i++) {
        recast->source = bytes_of(corner_of(i, tensor, &target->transform, form), tensor->dtype);
        WW_TRY(WW_APPEND(*sheets, sheet));
        recast->destination += recast->rows * recast->destination_pitch;
        recast->scales += blocks_in(recast->rows) * recast->scales_pitch;
    }
    return WW_OK;
}

ww_status ww_model_tensor_at(const ww_tensor **tensor, const ww_model *model, size_t index) {
    *tensor = ww_model_tensor(model, index);
    return *tensor ? WW_OK
                   : ww_fail(WW_ERR_INVALID, "there is no tensor %zu; the model has %zu", index,
                             ww_model_tensor_count(model));
}

ww_status ww_sheets_add(ww_sheet_list *sheets, const ww_model *model,
                        const ww_transform_target *target, size_t number) {
    const ww_tensor *tensor = NULL;
    ww_form form;
    WW_TRY(ww_model_tensor_at(&tensor, model, target->tensor));
    WW_TRY(ww_transform_describe(&form, tensor, &target->transform));
    if (form.bytes == 0) {
        return WW_OK;
    }
    if (!target->destination) {
        return ww_fail(WW_ERR_INVALID, "tensor " WW_QUOTED ": the destination is NULL",
                       tensor->name.text);
    }
    ww_sheet sheet = {.tensor = target->tensor, .target = number};
    if (form.scale_count > 0) {
        return target->scales && (uintptr_t)target->scales % sizeof(float) == 0
                   ? add_matrices(sheets, sheet, tensor, target, &form)
                   : refuse(tensor, "is to be quantised, but its scales are NULL or not aligned");
    }
    sheet.recast = cut_rows(tensor, &target->transform, &form);
    sheet.recast.destination = (uintptr_t)target->destination;
    return sheet.recast.destination % WW_ELEMENT_BYTES(sheet.recast.to) == 0
               ? WW_APPEND(*sheets, sheet)
               : refuse(tensor, "is to be cast, but its destination is not aligned for %s",
                        ww_dtype_name(form.dtype));
}
