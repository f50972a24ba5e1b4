/* NVLS: loads and stores on a multicast mapping. */
#ifndef WARPWAY_DETAIL_MULTIMEM_CUH
#define WARPWAY_DETAIL_MULTIMEM_CUH

#define WWI_HAS_NVLS 0

#endif
