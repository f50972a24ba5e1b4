/* What a tensor is for. A file does not say, so this goes by the names that models use. */
#ifndef WW_MODEL_ROLES_H
#define WW_MODEL_ROLES_H

#include <warpway/model.h>

/* Whether block-FP8 checkpoints quantise such a tensor, if it is a float. */
bool ww_is_linear_weight(const ww_tensor *tensor);

/* Sets a flag for each of the model's tensors: whether it scales one that is stored quantised. */
ww_status ww_find_stored_scales(bool *is_scale, const ww_model *model);

/* The tensor X, if `scales` is X_scale_inv and has one for each of its blocks of 128 x 128. */
const ww_tensor *ww_owner_of_block_scales(const ww_model *model, const ww_tensor *scales);

#endif
