// The metrics that gpufl chooses. gpufl/model/metrics.py says what the default ones mean.
//
// An SM has about four counters for its instructions and stalls, so every such metric that is added
// here displaces another, or costs each kernel one more measured launch. A name that the chip lacks
// is left out. Metrics with `_sass_` in their names patch the kernel, and do not belong here.
#pragma once

#include <array>

#define GPUFL_PERCENT ".avg.pct_of_peak_sustained_elapsed"

namespace gpufl::metric_lists {

inline constexpr auto dram_percent = "gpu__dram_throughput" GPUFL_PERCENT;
inline constexpr auto issue_percent = "sm__issue_active" GPUFL_PERCENT;
inline constexpr auto tensor_percent = "sm__pipe_tensor_cycles_active" GPUFL_PERCENT;

// These two show how many of a range's cycles are its kernel's. Every set has the first.
inline constexpr auto sm_clock = "sm__cycles_elapsed.avg.per_second";
inline constexpr auto busiest_sm = "sm__cycles_active.max";

// On A100 and H100 the tensor pipe also runs this instruction, with which compilers load constants.
// It gives many ordinary kernels a percent of tensor activity.
inline constexpr auto hfma2_percent =
    "sm__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum.pct_of_peak_sustained_elapsed";

// In these lists, an entry is a comma list of metrics that are placed together, and earlier entries
// get the earlier sets.

// The first set has these, since it is all that a kernel gets if it runs once.
inline constexpr std::array essential{
    "dram__bytes_read.sum,dram__bytes_write.sum",
    "dram__bytes_op_read.sum,dram__bytes_op_write.sum",
    dram_percent,
    tensor_percent,
    issue_percent,
    "sm__warps_active.avg.pct_of_peak_sustained_active,sm__warps_active.sum"
    ",sm__cycles_active" GPUFL_PERCENT,
    busiest_sm,
    "lts__t_sectors.sum,lts__t_sectors" GPUFL_PERCENT
    ",l1tex__t_sectors.sum,l1tex__t_sector_hit_rate.pct",
};

// These get a new set if the earlier ones are full. The tensor cores' commonest type comes between
// the two lists.
inline constexpr std::array arithmetic{
    "sm__inst_executed_pipe_fma.sum,sm__inst_executed_pipe_fma" GPUFL_PERCENT,
    "sm__inst_executed_pipe_fp16.sum,sm__inst_executed_pipe_fp16" GPUFL_PERCENT,
    "sm__inst_executed_pipe_fma_type_fp16.sum,sm__inst_executed_pipe_fma_type_fp16" GPUFL_PERCENT,
};
inline constexpr std::array needed{
    "lts__t_sectors_lookup_hit.sum",
    "l1tex__data_pipe_lsu_wavefronts" GPUFL_PERCENT,
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "sm__inst_executed_pipe_alu" GPUFL_PERCENT,
    "sm__inst_executed_pipe_xu" GPUFL_PERCENT,
    "sm__inst_executed_pipe_fp64.sum,sm__inst_executed_pipe_fp64" GPUFL_PERCENT,
};

// These only fill the room that is left.
inline constexpr std::array spare{
    "lts__lts2xbar_cycles_active" GPUFL_PERCENT, "lts__d_sectors" GPUFL_PERCENT,
    "lts__t_tag_requests" GPUFL_PERCENT,         "smsp__warps_issue_stalled_long_scoreboard.sum",
    "sm__inst_executed_pipe_lsu" GPUFL_PERCENT,
};

// A long kernel that is far from the peaks also gets those of these that found no room.
inline constexpr std::array stalls{
    "smsp__warps_issue_stalled_long_scoreboard.sum",
    "smsp__warps_issue_stalled_barrier.sum",
    "smsp__warps_issue_stalled_short_scoreboard.sum",
};

// The source types of tensor operations, the commonest first. Chips name their metrics differently,
// so those are found in the chip's own list.
inline constexpr std::array tensor_types{"bf16", "fp16", "tf32", "fp8",
                                         "fp4",  "int8", "fp64", "int4"};

// `--metrics detailed` stands for the hardware metrics of two sections of Nsight Compute: GPU Speed
// Of Light Throughput, and Memory Workload Analysis.
inline constexpr auto detailed_name = "detailed";
inline constexpr std::array detailed{
    "sm__throughput" GPUFL_PERCENT,
    "gpu__compute_memory_throughput" GPUFL_PERCENT,
    dram_percent,
    "l1tex__throughput.avg.pct_of_peak_sustained_active",
    "lts__throughput" GPUFL_PERCENT,
    "gpc__cycles_elapsed.max",
    "sm__cycles_active.avg",
    "gpc__cycles_elapsed.avg.per_second",
    "dram__cycles_elapsed.avg.per_second",
    "dram__bytes.sum.per_second",
    "gpu__compute_memory_access_throughput" GPUFL_PERCENT,
    "gpu__compute_memory_request_throughput" GPUFL_PERCENT,
    "sm__memory_throughput" GPUFL_PERCENT,
    "l1tex__t_sector_hit_rate.pct",
    "lts__t_sector_hit_rate.pct",
};

}  // namespace gpufl::metric_lists

#undef GPUFL_PERCENT
