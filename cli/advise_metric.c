#include "advise_metric.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define ELAPSED ".avg.pct_of_peak_sustained_elapsed"
#define ACTIVE ".avg.pct_of_peak_sustained_active"
#define PER_ISSUE(name) "smsp__average_warps_issue_stalled_" name "_per_issue_active.ratio"
#define PER_WARP(name) "smsp__warp_issue_stalled_" name "_per_warp_active.pct"
#define MISSES(place) "lts__t_sectors_srcunit_tex_aperture_" place "_lookup_miss.sum"
#define CONFLICTS(kind) "l1tex__data_bank_conflicts_pipe_lsu_mem_shared" kind ".sum"
#define PASSES(kind) "l1tex__data_pipe_lsu_wavefronts_mem_shared" kind ".sum"

#define SPEED "SpeedOfLight"
#define PIPES "ComputeWorkloadAnalysis"
#define TRAFFIC "MemoryWorkloadAnalysis"
#define CHART "MemoryWorkloadAnalysis_Chart"
#define TABLES "MemoryWorkloadAnalysis_Tables"
#define LAUNCH "LaunchStats"
#define FIT "Occupancy"
#define WARPS "WarpStateStats"
#define SOURCE "SourceCounters"

#define STALL_FACTS(id, name, label, remark)                                                       \
    [STALL_##id] = {name " stalls", PER_WARP(name), WARPS, PERCENT, true},                         \
    [CYCLES_##id] = {name " cycles", PER_ISSUE(name), WARPS, RATIO, true},

const metric_facts metrics[METRIC_COUNT] = {
    [DURATION] = {"time", "gpu__time_duration.sum", SPEED, SECONDS, false},
    [SM_CLOCK] = {"SM clock", "gpc__cycles_elapsed.avg.per_second", SPEED, HERTZ, false},
    [ELAPSED_CYCLES] = {"cycles", "gpc__cycles_elapsed.max", SPEED, WHOLE, false},
    [ACTIVE_CYCLES] = {"active cycles of an SM", "sm__cycles_active.avg", SPEED, RATIO, false},
    [BRANCHES] = {"branches", "smsp__inst_executed_op_branch.sum", SOURCE, WHOLE, false},
    [INSTRUCTIONS] = {"instructions", "smsp__inst_executed.sum", "InstructionStats", WHOLE, false},
    [COMPUTE] = {"compute throughput", "sm__throughput" ELAPSED, SPEED, PERCENT, false},
    [MEMORY] = {"memory throughput", "gpu__compute_memory_throughput" ELAPSED, SPEED, PERCENT,
                false},
    [DRAM] = {"DRAM throughput", "gpu__dram_throughput" ELAPSED, SPEED, PERCENT, false},
    [L1] = {"L1 throughput", "l1tex__throughput" ACTIVE, SPEED, PERCENT, false},
    [L2] = {"L2 throughput", "lts__throughput" ELAPSED, SPEED, PERCENT, false},
    [DRAM_RATE] = {"DRAM rate", "dram__bytes.sum.per_second", TRAFFIC, BYTES_A_SECOND, false},
    [L1_HITS] = {"L1 hit rate", "l1tex__t_sector_hit_rate.pct", TRAFFIC, PERCENT, false},
    [L2_HITS] = {"L2 hit rate", "lts__t_sector_hit_rate.pct", TRAFFIC, PERCENT, false},
    [PCIE_READS] = {"PCIe reads", "pcie__read_bytes.sum.per_second", CHART, BYTES_A_SECOND, true},
    [PCIE_WRITES] = {"PCIe writes", "pcie__write_bytes.sum.per_second", CHART, BYTES_A_SECOND,
                     true},
    [HOST_SECTORS] = {"sectors of host memory", MISSES("sysmem"), CHART, WHOLE, true},
    [PEER_SECTORS] = {"sectors of peers' memory", MISSES("peer"), CHART, WHOLE, true},
    [ISSUE] = {"issue slots in use", "smsp__issue_active" ACTIVE, "SchedulerStats", PERCENT, false},
    [PIPE_TENSOR] = {"tensor pipe", "sm__pipe_tensor_cycles_active" ELAPSED, PIPES, PERCENT, true},
    [PIPE_FP64] = {"FP64 pipe", "sm__pipe_fp64_cycles_active" ELAPSED, PIPES, PERCENT, true},
    [PIPE_FMA] = {"FMA pipe", "sm__pipe_fma_cycles_active" ELAPSED, PIPES, PERCENT, true},
    [PIPE_ALU] = {"ALU pipe", "sm__pipe_alu_cycles_active" ELAPSED, PIPES, PERCENT, true},
    [PIPE_XU] = {"XU pipe", "sm__inst_executed_pipe_xu" ELAPSED, PIPES, PERCENT, true},
    [GRID] = {"blocks", "launch__grid_size", LAUNCH, WHOLE, false},
    [BLOCK] = {"threads a block", "launch__block_size", LAUNCH, WHOLE, false},
    [SMS] = {"SMs", "launch__sm_count", LAUNCH, WHOLE, false},
    [WAVES] = {"waves of blocks", "launch__waves_per_multiprocessor", LAUNCH, RATIO, false},
    [REGISTERS] = {"registers a thread", "launch__registers_per_thread", LAUNCH, WHOLE, false},
    [STATIC_SHARED] = {"static shared memory", "launch__shared_mem_per_block_static", LAUNCH, BYTES,
                       false},
    [DYNAMIC_SHARED] = {"dynamic shared memory", "launch__shared_mem_per_block_dynamic", LAUNCH,
                        BYTES, false},
    [THEORETICAL] = {"theoretical occupancy", "sm__maximum_warps_per_active_cycle_pct", FIT,
                     PERCENT, false},
    [ACHIEVED] = {"achieved occupancy", "sm__warps_active" ACTIVE, FIT, PERCENT, false},
    [FIT_BLOCKS] = {"blocks that an SM can hold", "launch__occupancy_limit_blocks", FIT, WHOLE,
                    false},
    [FIT_REGISTERS] = {"blocks that fit an SM's registers", "launch__occupancy_limit_registers",
                       FIT, WHOLE, false},
    [FIT_WARPS] = {"blocks that fit an SM's warps", "launch__occupancy_limit_warps", FIT, WHOLE,
                   false},
    [FIT_SHARED] = {"blocks that fit an SM's shared memory", "launch__occupancy_limit_shared_mem",
                    FIT, WHOLE, false},
    [FIT_BARRIERS] = {"blocks that fit an SM's barriers", "launch__occupancy_limit_barriers", FIT,
                      WHOLE, false},
    [THREADS] = {"active threads a warp", "smsp__thread_inst_executed_per_inst_executed.ratio",
                 WARPS, RATIO, false},
    [WARP_CYCLES] = {"cycles between a warp's instructions",
                     "smsp__average_warp_latency_per_inst_issued.ratio", WARPS, RATIO, false},
    [LOCAL_LOADS] = {"local loads", "smsp__sass_inst_executed_op_local_ld.sum", CHART, WHOLE, true},
    [LOCAL_STORES] = {"local stores", "smsp__sass_inst_executed_op_local_st.sum", CHART, WHOLE,
                      true},
    [SPILLS] = {"spill instructions", "derived__local_spilling_requests", TRAFFIC, WHOLE, false},
    [WAVEFRONTS] = {"shared-memory wavefronts", "memory_l1_wavefronts_shared", SOURCE, WHOLE, true},
    [IDEAL_WAVEFRONTS] = {"ideal wavefronts", "memory_l1_wavefronts_shared_ideal", SOURCE, WHOLE,
                          true},
    [LOAD_WAVEFRONTS] = {"wavefronts of shared loads", PASSES("_op_ld"), TABLES, WHOLE, true},
    [LOAD_CONFLICTS] = {"conflicts of shared loads", CONFLICTS("_op_ld"), TABLES, WHOLE, true},
    [STORE_WAVEFRONTS] = {"wavefronts of shared stores", PASSES("_op_st"), TABLES, WHOLE, true},
    [STORE_CONFLICTS] = {"conflicts of shared stores", CONFLICTS("_op_st"), TABLES, WHOLE, true},
    [SECTORS] = {"global sectors", "memory_l2_theoretical_sectors_global", SOURCE, WHOLE, true},
    [IDEAL_SECTORS] = {"ideal sectors", "memory_l2_theoretical_sectors_global_ideal", SOURCE, WHOLE,
                       true},
    [DRAM_BYTES] = {"DRAM traffic", "dram__bytes.sum", TRAFFIC, BYTES, false},
    [LINK_RATE] = {"rate over the link", NULL, NULL, BYTES_A_SECOND, false},
    [SM_IDLE] = {"time that an SM has no warp", NULL, NULL, PERCENT, false},
    [CONFLICT_COST] = {"SM cycles that conflicts take", NULL, NULL, PERCENT, false},
    [LOCAL_SHARE] = {"instructions on local memory", NULL, NULL, PERCENT, false},
    [CONFLICT_SHARE] = {"shared-memory wavefronts that are conflicts", NULL, NULL, PERCENT, false},
    [WASTED_SECTORS] = {"sectors that coalescing would save", NULL, NULL, PERCENT, false},
    STALLS(STALL_FACTS)};

typedef struct alias {
    metric which;
    const char *name;
} alias;

#define STALL_ALIASES(id, name, label, remark)                                                     \
    {CYCLES_##id, "Stall " label},                                                                 \
        {CYCLES_##id, "smsp__average_warp_latency_issue_stalled_" name ".ratio"},

/* Labels, those of older versions, and metrics that come to the same. The better come first. */
static const alias aliases[] = {
    {DURATION, "Duration"},
    {DURATION, "gpu__time_duration.avg"},
    {SM_CLOCK, "SM Frequency"},
    {SM_CLOCK, "sm__cycles_elapsed.avg.per_second"},
    {ELAPSED_CYCLES, "Elapsed Cycles"},
    {ACTIVE_CYCLES, "SM Active Cycles"},
    {BRANCHES, "Branch Instructions"},
    {INSTRUCTIONS, "Executed Instructions"},
    {INSTRUCTIONS, "sm__inst_executed.sum"},
    {COMPUTE, "Compute (SM) Throughput"},
    {COMPUTE, "Compute (SM) [%]"},
    {COMPUTE, "SM [%]"},
    {MEMORY, "Memory Throughput"},
    {MEMORY, "Memory [%]"},
    {DRAM, "DRAM Throughput"},
    {DRAM, "SOL DRAM"},
    {DRAM, "SOL FB"},
    {DRAM, "dram__throughput" ELAPSED},
    {L1, "L1/TEX Cache Throughput"},
    {L1, "SOL L1/TEX Cache"},
    {L1, "SOL TEX"},
    {L1, "l1tex__throughput" ELAPSED},
    {L2, "L2 Cache Throughput"},
    {L2, "SOL L2 Cache"},
    {L2, "SOL L2"},
    {DRAM_RATE, "Memory Throughput"},
    {L1_HITS, "L1/TEX Hit Rate"},
    {L2_HITS, "L2 Hit Rate"},
    {PCIE_READS, "PCIe read bandwidth"},
    {PCIE_WRITES, "PCIe write bandwidth"},
    {HOST_SECTORS, "Missed L2 Cache Sectors For TEX Accessing System Memory"},
    {HOST_SECTORS, "sys" MISSES("sysmem")},
    {HOST_SECTORS, "lts__t_sectors_aperture_sysmem.sum"},
    {PEER_SECTORS, "Missed L2 Cache Sectors For TEX Accessing Peer Memory"},
    {PEER_SECTORS, "sys" MISSES("peer")},
    {PEER_SECTORS, "lts__t_sectors_aperture_peer.sum"},
    {ISSUE, "One or More Eligible"},
    {ISSUE, "Issue Slots Busy"},
    {ISSUE, "sm__inst_issued" ACTIVE},
    {PIPE_TENSOR, "Tensor (All)"},
    {PIPE_TENSOR, "sm__pipe_tensor_cycles_active" ACTIVE},
    {PIPE_TENSOR, "sm__pipe_tensor_cycles_active_v2" ELAPSED},
    {PIPE_TENSOR, "sm__pipe_tensor_op_hmma_cycles_active" ELAPSED},
    {PIPE_TENSOR, "sm__pipe_tensor_op_hmma_cycles_active" ACTIVE},
    {PIPE_FP64, "FP64"},
    {PIPE_FP64, "sm__pipe_fp64_cycles_active" ACTIVE},
    {PIPE_FMA, "FMA"},
    {PIPE_FMA, "sm__pipe_fma_cycles_active" ACTIVE},
    {PIPE_ALU, "ALU"},
    {PIPE_ALU, "sm__pipe_alu_cycles_active" ACTIVE},
    {PIPE_XU, "XU"},
    {PIPE_XU, "sm__inst_executed_pipe_xu" ACTIVE},
    {GRID, "Grid Size"},
    {BLOCK, "Block Size"},
    {SMS, "# SMs"},
    {SMS, "device__attribute_multiprocessor_count"},
    {WAVES, "Waves Per SM"},
    {REGISTERS, "Registers Per Thread"},
    {STATIC_SHARED, "Static Shared Memory Per Block"},
    {DYNAMIC_SHARED, "Dynamic Shared Memory Per Block"},
    {THEORETICAL, "Theoretical Occupancy"},
    {ACHIEVED, "Achieved Occupancy"},
    {FIT_BLOCKS, "Block Limit SM"},
    {FIT_REGISTERS, "Block Limit Registers"},
    {FIT_WARPS, "Block Limit Warps"},
    {FIT_SHARED, "Block Limit Shared Mem"},
    {FIT_BARRIERS, "Block Limit Barriers"},
    {THREADS, "Avg. Active Threads Per Warp"},
    {WARP_CYCLES, "Warp Cycles Per Issued Instruction"},
    {LOCAL_LOADS, "sass__inst_executed_local_loads"},
    {LOCAL_LOADS, "smsp__inst_executed_op_local_ld.sum"},
    {LOCAL_LOADS, "l1tex__t_requests_pipe_lsu_mem_local_op_ld.sum"},
    {LOCAL_STORES, "sass__inst_executed_local_stores"},
    {LOCAL_STORES, "smsp__inst_executed_op_local_st.sum"},
    {LOCAL_STORES, "l1tex__t_requests_pipe_lsu_mem_local_op_st.sum"},
    {LOAD_WAVEFRONTS, PASSES("")},
    {LOAD_CONFLICTS, CONFLICTS("")},
    {SECTORS, "memory_l2_sectors_global"},
    {IDEAL_SECTORS, "memory_l2_sectors_global_ideal"},
    {SPILLS, "Local Memory Spilling Requests"},
    STALLS(STALL_ALIASES)};
#define ALIAS_COUNT (sizeof aliases / sizeof *aliases)

static bool is_named(const char *candidate, const char *name, size_t size) {
    return candidate && (*candidate | 0x20) == (*name | 0x20) &&
           strncasecmp(candidate, name, size) == 0 && !candidate[size];
}

static meaning find(const char *name, size_t size, const char *unit) {
    meaning found = {METRIC_COUNT, 0, 0};
    for (metric i = 0; i < METRIC_COUNT; i++) {
        if (is_named(metrics[i].name, name, size)) {
            return (meaning){i, 0, unit_factor(unit, metrics[i].kind)};
        }
    }
    /* One label serves a percentage and a rate, so the unit has a say. */
    for (size_t i = 0; i < ALIAS_COUNT && found.factor == 0; i++) {
        if (is_named(aliases[i].name, name, size)) {
            metric which = aliases[i].which;
            found = (meaning){which, (uint8_t)(i + 1), unit_factor(unit, metrics[which].kind)};
        }
    }
    return found;
}

meaning metric_find(const char *name, const char *unit) {
    _Static_assert(ALIAS_COUNT < LAST_RANK, "an alias's place is its rank");
    size_t size = strlen(name);
    const char *bracket = strrchr(name, '(');
    if (bracket && name[size - 1] == ')' && strchr(bracket, '_')) {
        return find(bracket + 1, strlen(bracket) - 2, unit);
    }
    return find(name, size, unit);
}

ncu_flags flags_to_collect(metric which) {
    ncu_flags flags;
    snprintf(flags.text, sizeof flags.text, "--section %s%s", metrics[which].section,
             metrics[which].off_details ? " --page raw" : "");
    return flags;
}
