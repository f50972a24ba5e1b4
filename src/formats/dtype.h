#ifndef WW_FORMATS_DTYPE_H
#define WW_FORMATS_DTYPE_H

#include <warpway/model.h>

/* Among the dtypes of safetensors only. */
bool ww_dtype_find(ww_dtype *dtype, ww_string name);

#endif
