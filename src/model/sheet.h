/* A sheet is a rectangle of a tensor, and what becomes of it. Every target is one sheet, except
 * that a quantised one has a sheet for each of its matrices. */
#ifndef WW_MODEL_SHEET_H
#define WW_MODEL_SHEET_H

#include "base/containers.h"
#include "kernels/codec.h"

#include <warpway/transform.h>

typedef struct ww_sheet {
    size_t tensor;
    size_t target;
    ww_recast recast; /* whose `source` counts from the tensor's first byte */
} ww_sheet;

typedef WW_ARRAY(ww_sheet) ww_sheet_list;

/* WW_ERR_INVALID past the last. */
ww_status ww_model_tensor_at(const ww_tensor **tensor, const ww_model *model, size_t index);

/* Checks a target and appends its sheets: none if it is empty. Unless it is quantised, what is
 * contiguous is one row. */
ww_status ww_sheets_add(ww_sheet_list *sheets, const ww_model *model,
                        const ww_transform_target *target, size_t number);

#endif
