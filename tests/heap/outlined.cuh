/* device.cuh inlines everything, and a kernel that makes every call at every scope would take
 * minutes to compile. A file that includes this before device.cuh can reroute what that header
 * calls to one shared copy:  OUTLINE(wwi_put), then  #define wwi_put outlined_wwi_put. */
#ifndef OUTLINED_CUH
#define OUTLINED_CUH

#include <warpway/detail/machine.cuh>

#include <warpway/detail/collectives.h>

#define OUTLINE(function)                                                                          \
    template <typename... Arguments>                                                               \
    static __device__ __noinline__ ww_status outlined_##function(Arguments... arguments) {         \
        return function(arguments...);                                                             \
    }

#endif
