/* What the adviser says of each finding. */
#include "advise_verdict.h"

#define FEW(limit, use) {THEORETICAL, ACHIEVED, limit, use, BLOCK, MEMORY, COMPUTE}
#define WAITING {ACHIEVED, MEMORY, COMPUTE, ISSUE, WARP_CYCLES}
#define PIPE(pipe) {COMPUTE, pipe, ISSUE, MEMORY}

const advice advice_on[FINDING_COUNT] = {
    [UNKNOWN] = {"unknown",
                 NULL,
                 "profiling",
                 "unknown, for want of metrics",
                 "Profile again with the metrics that are missing.",
                 "More metrics take more passes; limit the launches with -k and -c.",
                 {COMPUTE, MEMORY, DRAM, THEORETICAL, ACHIEVED, GRID}},
    [UNKNOWN_IF_LINK] =
        {"unknown",
         NULL,
         "host-and-peer-memory",
         "unknown: every unit is nearly idle, as when a kernel waits for host or peer memory",
         "Profile again with the missing counts of traffic over a link. If they are 0, the grid "
         "is too small or the kernel waits on latency.",
         "If the link is full, more blocks or warps would gain nothing.",
         {MEMORY, DRAM, L1, COMPUTE, GRID, SMS}},
    [DRAM_BOUND] = {"memory_bandwidth",
                    "dram",
                    "memory-bandwidth",
                    "memory bandwidth, of DRAM",
                    "Move fewer bytes: use a narrower type, fuse it with the kernel before or "
                    "after, or reuse data from shared memory. Under 80% of peak, also put more "
                    "bytes in flight, with 16-byte loads or cp.async.",
                    "A narrower type loses precision, and fusing costs registers. Over 80% of "
                    "peak, more warps only lengthen the queue.",
                    {DRAM, DRAM_RATE, DRAM_BYTES, L2_HITS, COMPUTE}},
    [L2_BOUND] = {"memory_bandwidth",
                  "l2",
                  "memory-bandwidth",
                  "memory bandwidth, of the L2 cache",
                  "Read shared data once for each block, into shared memory or registers, with "
                  "larger tiles; combine atomics within a block first.",
                  "Larger tiles lower occupancy, and leave fewer blocks for a small problem.",
                  {L2, DRAM, L2_HITS, L1_HITS, COMPUTE}},
    [L1_BOUND] = {"memory_bandwidth",
                  "l1",
                  "memory-bandwidth",
                  "memory bandwidth, of L1 and shared memory",
                  "Make fewer, wider accesses, and keep what a thread reuses in registers.",
                  "More registers lower occupancy, or spill. If the cause is bank conflicts or "
                  "scattered accesses, cure that instead.",
                  {L1, L2, DRAM, L1_HITS, CONFLICT_SHARE, COMPUTE}},
    [MEMORY_BOUND] = {"memory_bandwidth",
                      NULL,
                      "memory-bandwidth",
                      "memory bandwidth",
                      "Move fewer bytes: use a narrower type, fuse it with the kernel before or "
                      "after, or reuse data from registers.",
                      "A narrower type loses precision, and fusing costs registers.",
                      {MEMORY, DRAM, L2, L1, DRAM_RATE, COMPUTE}},
    [LINK_BOUND] = {"link",
                    NULL,
                    "host-and-peer-memory",
                    "the link to host or peer memory",
                    "Compare the rate with a plain copy's over that link. If it is near, move "
                    "fewer bytes, or keep those that are read again on the GPU. If not, put more "
                    "aligned 16-byte accesses in flight.",
                    "A copy on the GPU costs memory, and gains nothing for data that is read once. "
                    "Once the link is full, more blocks only take SMs from other work.",
                    {LINK_RATE, HOST_SECTORS, PEER_SECTORS, DRAM, COMPUTE, GRID}},
    [TENSOR_BOUND] = {"compute", "tensor", "compute", "compute, on the tensor cores",
                      "Use a narrower type, skip tiles that are masked or padding, or use the "
                      "GPU's newest instruction: wgmma in place of mma.sync on sm_90.",
                      "FP8 needs scales and loses precision; wgmma needs tiles of 64 rows.",
                      PIPE(PIPE_TENSOR)},
    [FP64_BOUND] = {"compute", "fp64", "compute", "compute, in double precision",
                    "Use float where it is enough. Look for literals without f, and for exp or "
                    "sqrt in place of expf or sqrtf.",
                    "Long sums and ill-conditioned problems need the precision.", PIPE(PIPE_FP64)},
    [FMA_BOUND] = {"compute", "fma", "compute", "compute, in multiply-adds",
                   "Give matrix products to the tensor cores, and work on pairs of F16 or BF16 "
                   "elsewhere. Hoist what a loop does not change.",
                   "Both round their inputs, and tensor cores waste the padding of small tiles.",
                   PIPE(PIPE_FMA)},
    [ALU_BOUND] = {"compute", "alu", "compute", "compute, in integer and logic instructions",
                   "Do more for each index that is worked out: wider elements, 32-bit indices, "
                   "sizes known at compile time, and no division.",
                   "32-bit indices overflow on large tensors, and each fixed size is more code.",
                   PIPE(PIPE_ALU)},
    [XU_BOUND] = {"compute", "xu", "compute", "compute, in special functions and conversions",
                  "Take a reciprocal once and multiply, fold constants into exp2, and convert "
                  "pairs at a time.",
                  "The last bits of the results change.", PIPE(PIPE_XU)},
    [COMPUTE_BOUND] =
        {"compute",
         NULL,
         "compute",
         "compute",
         "Run fewer instructions: hoist what a loop does not change, use wider "
         "loads, and give matrix products to the tensor cores.",
         "Unrolling and hoisting cost registers, and tensor cores round their inputs.",
         {COMPUTE, ISSUE, INSTRUCTIONS, MEMORY}},
    [FEW_BY_REGISTERS] = {"occupancy", "registers", "occupancy",
                          "low occupancy, limited by registers",
                          "Ask for more blocks with __launch_bounds__(THREADS, BLOCKS), keep fewer "
                          "values live, or give a rare, heavy branch a kernel of its own.",
                          "Too low a cap makes the compiler spill; check with -Xptxas -v.",
                          FEW(FIT_REGISTERS, REGISTERS)},
    [FEW_BY_SHARED] = {"occupancy",
                       "shared_memory",
                       "occupancy",
                       "low occupancy, limited by shared memory",
                       "Use smaller tiles or fewer stages, let buffers share space, or give a "
                       "block more threads for the same memory.",
                       "Smaller tiles reuse less, and fewer stages hide less latency.",
                       {THEORETICAL, ACHIEVED, FIT_SHARED, STATIC_SHARED, DYNAMIC_SHARED, BLOCK,
                        MEMORY, COMPUTE}},
    [FEW_BY_SMALL_BLOCKS] = {"occupancy",
                             "block_size",
                             "occupancy",
                             "low occupancy, limited by the block size: too small",
                             "Use blocks of 128 or 256 threads.",
                             "A larger block waits longer at barriers, and holds its place until "
                             "its slowest warp ends.",
                             {THEORETICAL, ACHIEVED, FIT_BLOCKS, BLOCK, MEMORY, COMPUTE}},
    [FEW_BY_LARGE_BLOCKS] = {"occupancy",
                             "block_size",
                             "occupancy",
                             "low occupancy, limited by the block size: it packs badly",
                             "Use a size that divides an SM's threads, such as 256.",
                             "Smaller blocks share less through shared memory.",
                             {THEORETICAL, ACHIEVED, FIT_WARPS, BLOCK, MEMORY, COMPUTE}},
    [FEW_BY_BARRIERS] = {"occupancy",
                         "barriers",
                         "occupancy",
                         "low occupancy, limited by named barriers",
                         "Use fewer barrier numbers, and make them constants.",
                         "Warps that share a barrier wait for each other.",
                         {THEORETICAL, ACHIEVED, FIT_BARRIERS, BLOCK, MEMORY, COMPUTE}},
    [FEW_BY_IMBALANCE] =
        {"occupancy",
         "imbalance",
         "occupancy",
         "low occupancy, though there is room: warps end early or unevenly",
         "Give warps and blocks equal work, and more of it if they are very short.",
         "Sharing work out as it runs costs atomics, and may scatter accesses.",
         {ACHIEVED, THEORETICAL, WAVES, SM_IDLE, MEMORY, COMPUTE}},
    [FEW_WARPS] = {"occupancy",
                   NULL,
                   "occupancy",
                   "low occupancy",
                   "Find the limiter with the missing metrics, and use less of it.",
                   "Fewer registers can spill, and smaller tiles reuse less.",
                   {THEORETICAL, ACHIEVED, REGISTERS, BLOCK, MEMORY, COMPUTE}},
    [WAITS_FOR_MEMORY] = {"latency", "memory", "latency", "latency, of loads from memory",
                          "Put more bytes in flight for each thread: 16-byte loads, several before "
                          "the first is used, or a cp.async pipeline.",
                          "They cost registers or shared memory, and do nothing for a load whose "
                          "address comes from the last.",
                          WAITING},
    [WAITS_FOR_QUEUE] = {"latency", "memory_queue", "latency",
                         "latency, of a full queue of memory instructions",
                         "Make fewer, wider loads and stores, and combine atomics within a warp.",
                         "Wide accesses need aligned addresses, and a path for the remainder.",
                         WAITING},
    [WAITS_FOR_SHARED] = {"latency", "shared_memory", "latency",
                          "latency, of shared memory, shuffles or special functions",
                          "Read shared memory in wider words and a step ahead of their use, and "
                          "interleave chains that do not depend on each other.",
                          "Values in flight cost registers.", WAITING},
    [WAITS_FOR_BARRIER] = {"latency", "barrier", "latency", "latency, of barriers",
                           "Share the work between barriers evenly among the warps, or use smaller "
                           "blocks, so that one runs while another waits.",
                           "Smaller blocks share less. Warps that are meant to wait for a producer "
                           "cost nothing.",
                           WAITING},
    [WAITS_FOR_RESULTS] = {"latency", "arithmetic", "latency", "latency, of dependent arithmetic",
                           "Give each thread several chains that do not depend on each other, such "
                           "as four partial sums.",
                           "They cost registers, and change the order of rounding.", WAITING},
    [WAITS_FOR_CODE] = {"latency", "instructions", "latency",
                        "latency, of branches, or of fetching code and constants",
                        "Unroll a tiny loop; roll up or stop inlining a huge one; give very short "
                        "threads more work.",
                        "Each is the other's fault when overdone.", WAITING},
    [WAITS_FOR_OTHERS] = {"latency", "fences", "latency", "latency, of fences and sleeps",
                          "Fence once for a batch, at the narrowest scope that is right. If it "
                          "polls, profile what it waits for.",
                          "Too narrow a scope gives stale data, and polling harder slows the rest.",
                          WAITING},
    [WAITS] = {"latency", NULL, "latency", "latency, at good occupancy",
               "Give each thread more independent work: several loads before the first is used, "
               "and several chains of arithmetic.",
               "It costs registers, and so occupancy.", WAITING},
    [BANK_CONFLICTS] = {"bank_conflicts",
                        NULL,
                        "bank-conflicts",
                        "bank conflicts in shared memory",
                        "Pad each row by one access, or swizzle: XOR the column with the row.",
                        "Padding costs shared memory and can break the alignment of 16-byte "
                        "copies; a swizzle costs index arithmetic. Neither helps random look-ups.",
                        {CONFLICT_SHARE, CONFLICT_COST, L1, DRAM}},
    [SPILLING] = {"spills",
                  NULL,
                  "spills",
                  "spills, or arrays in local memory",
                  "Allow more registers, in __launch_bounds__ or -maxrregcount, or keep fewer "
                  "values live. If -Xptxas -v shows a stack frame but no spills, index arrays by "
                  "constants.",
                  "More registers lower occupancy.",
                  {LOCAL_SHARE, SPILLS, LOCAL_LOADS, LOCAL_STORES, REGISTERS, THEORETICAL, MEMORY}},
    [DIVERGENCE] = {"divergence",
                    NULL,
                    "divergence",
                    "divergence within warps",
                    "Let whole warps take one way: choose by warp, or sort the work by kind. Make "
                    "short branches arithmetic.",
                    "Sorting costs a pass and can scatter accesses; without a branch, every thread "
                    "pays for both ways.",
                    {THREADS, COMPUTE, ISSUE}},
    [UNCOALESCED] = {"uncoalesced",
                     NULL,
                     "coalescing",
                     "uncoalesced global accesses",
                     "Let neighbouring threads touch neighbouring addresses: swap the indices, "
                     "split a structure into arrays, or transpose through shared memory.",
                     "Another layout may slow the kernels that share it, and a true gather cannot "
                     "be coalesced.",
                     {WASTED_SECTORS, SECTORS, L1, L2, DRAM}},
    [SMALL_GRID] = {"small_grid",
                    NULL,
                    "grid-size",
                    "a grid too small for the GPU",
                    "Split the work into more blocks, along the reduction if need be; or batch "
                    "launches, or run them on several streams.",
                    "A split reduction needs a merge, which small problems do not repay. A kernel "
                    "that leaves SMs to others on purpose should stay as it is.",
                    {GRID, SMS, WAVES, SM_IDLE, ACHIEVED, MEMORY, COMPUTE}},
    [GRID_TAIL] = {"small_grid",
                   "tail",
                   "grid-size",
                   "a last wave of blocks that is nearly empty",
                   "Make the grid a whole number of waves, or many waves of smaller blocks.",
                   "Smaller blocks repeat more set-up, and a grid fitted to one GPU misfits the "
                   "next unless it is worked out at run time.",
                   {WAVES, GRID, SMS, SM_IDLE, MEMORY, COMPUTE}},
    [TOO_SHORT] = {"launch",
                   NULL,
                   "short-kernels",
                   "its launch: it ends before the GPU fills",
                   "Nothing, unless there are many. Then batch them into one launch, fuse them "
                   "with a neighbour, or replay them from a CUDA graph.",
                   "A batch delays its first item, and a graph fixes shapes and addresses.",
                   {GRID, SMS, MEMORY, COMPUTE}},
};
