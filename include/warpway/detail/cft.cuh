/* The fabric instructions of the cft path. */
#ifndef WARPWAY_DETAIL_CFT_CUH
#define WARPWAY_DETAIL_CFT_CUH

#define WWI_CFT_CUDA 0
#define WWI_HAS_CFT 0

#endif
