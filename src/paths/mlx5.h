/* Words for what an mlx5 adapter reports to kernels. The wire itself is ww_wire_mlx5. */
#ifndef WW_PATHS_MLX5_H
#define WW_PATHS_MLX5_H

#include <stdint.h>

/* Of wwi_health.syndrome, whose low byte is the syndrome and whose next is the vendor's. */
const char *ww_mlx5_syndrome_text(uint64_t syndrome);

#endif
