// libcupti.so: the host API, with a few of GH100's metrics, and what a GPU says of its counters.
//
// A kernel's values follow from its name. One with "gemm" in it keeps the tensor cores 80% busy, in
// fp16 if it also has "half" and else in bf16. One with "copy" reaches 90% of DRAM's peak. Any
// other is far from every peak. FAKE_UNSUPPORTED names a field of cuptiProfilerDeviceSupported that
// says no.
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>

#include <cmath>
#include <cstring>
#include <set>

#include "cupti_parts.h"

using namespace fake;

struct CUpti_Profiler_Host_Object {
  std::set<std::string> added;
};

namespace {

constexpr int slots_a_pass = 4;

struct Metric {
  const char* name;
  CUpti_MetricType type;
  int slots;                      // How many of the SM's counters it takes.
  double peak;                    // The most that it can count in a nanosecond.
  double percent;                 // The share of that which it reaches,
  const char* busy_in = nullptr;  // except in kernels with this in their names,
  double busy_percent = 0;        // where it reaches this.
};

constexpr auto counter = CUPTI_METRIC_TYPE_COUNTER, ratio = CUPTI_METRIC_TYPE_RATIO,
               throughput = CUPTI_METRIC_TYPE_THROUGHPUT;
const Metric metrics[] = {
    {"gpu__time_duration", counter, 0, 1, 100},
    {"dram__bytes", counter, 0, 3350, 9, "copy", 90},
    {"dram__bytes_read", counter, 0, 3350, 6, "copy", 45},
    {"dram__bytes_write", counter, 0, 3350, 3, "copy", 45},
    {"gpu__dram_throughput", throughput, 0, 0, 9, "copy", 90},
    {"lts__t_sectors", counter, 0, 300, 10, "copy", 50},
    {"lts__t_sectors_lookup_hit", counter, 0, 300, 5},
    {"l1tex__t_sectors", counter, 0, 900, 4},
    {"l1tex__t_sector_hit_rate", ratio, 0, 0, 25},
    {"l1tex__data_pipe_lsu_wavefronts", counter, 0, 230, 12},
    {"l1tex__data_pipe_lsu_wavefronts_mem_shared", counter, 0, 230, 0, "gemm", 10},
    {"l1tex__data_bank_conflicts_pipe_lsu_mem_shared", counter, 0, 230, 0, "gemm", 1},
    {"sm__cycles_active", counter, 0, 1.75, 95},
    {"sm__cycles_elapsed", counter, 0, 1.75, 100},
    {"gpc__cycles_elapsed", counter, 0, 1.75, 100},
    {"sm__warps_active", counter, 0, 14784, 40},
    {"sm__issue_active", counter, 1, 924, 15},
    {"sm__inst_executed", counter, 1, 924, 15},
    {"sm__pipe_tensor_cycles_active", counter, 1, 924, 0, "gemm", 80},
    {"sm__inst_executed_pipe_fma", counter, 2, 924, 5},
    {"sm__inst_executed_pipe_fp64", counter, 1, 462, 0},
    {"sm__inst_executed_pipe_alu", counter, 1, 462, 8},
    {"sm__inst_executed_pipe_xu", counter, 1, 115, 1},
    {"sm__inst_executed_pipe_lsu", counter, 1, 230, 6},
    {"smsp__warps_issue_stalled_long_scoreboard", counter, 1, 14784, 24},
    {"smsp__warps_issue_stalled_barrier", counter, 1, 14784, 2},
    {"sm__ops_path_tensor_op_hgmma_src_bf16_dst_fp32_sparsity_off", counter, 1, 946000, 0, "gemm",
     80},
    {"sm__ops_path_tensor_op_hgmma_src_fp16_sparsity_off", counter, 1, 946000, 0, "gemm", 80},
    {"sm__ops_path_tensor_src_fp64", counter, 4, 59000, 0},
    {"lts__t_sector_hit_rate", ratio, 2 * slots_a_pass, 0, 50},
    {"sm__throughput", throughput, 3 * slots_a_pass, 0, 15, "gemm", 80},
    {"gpu__compute_memory_throughput", throughput, 3 * slots_a_pass, 0, 12, "copy", 90},
};

std::vector<const char*>& suffixes_of(CUpti_MetricType type) {
  static auto& lists = *new std::vector<std::vector<const char*>>{
      {".avg", ".max", ".sum", ".avg.per_second", ".sum.per_second",
       ".avg.pct_of_peak_sustained_active", ".avg.pct_of_peak_sustained_elapsed",
       ".sum.pct_of_peak_sustained_elapsed"},
      {".pct", ".ratio"},
      {".avg.pct_of_peak_sustained_active", ".avg.pct_of_peak_sustained_elapsed"}};
  return lists[type];
}

const Metric* find(std::string_view name, bool needs_suffix) {
  const size_t dot = std::min(name.find('.'), name.size());
  for (const Metric& metric : metrics) {
    if (name.substr(0, dot) != metric.name) continue;
    const auto& suffixes = suffixes_of(metric.type);
    const bool whole = std::count(suffixes.begin(), suffixes.end(), name.substr(dot)) > 0;
    return whole || (dot == name.size() && !needs_suffix) ? &metric : nullptr;
  }
  return nullptr;
}

// A kernel with "hot" in its name slows the SMs' clock while it runs. One SM is always busy.
double on_slowed_clock(std::string_view name, double percent, const MeasuredRange& range) {
  constexpr double hot_ghz = 1.45, idle_ghz = 1.75;
  const double own = hot_ghz * range.duration_ns;
  const double all = own + idle_ghz * (range.range_ns - range.duration_ns);
  if (name == "sm__cycles_elapsed.avg.per_second") return 1e9 * all / range.range_ns;
  if (name == "sm__cycles_active.max") return own;
  return name.find("_elapsed") == name.npos ? percent : percent * own / all;
}

double value_of(const Metric& metric, std::string_view name, const MeasuredRange& range) {
  const auto has = [](std::string_view text, const char* part) {
    return text.find(part) != text.npos;
  };
  const bool other_type = has(name, "_src_") && has(name, "fp16") != has(range.name, "half");
  const bool busy = metric.busy_in && has(range.name, metric.busy_in) && !other_type;
  const double percent = busy ? metric.busy_percent : metric.percent;
  const bool is_clock = has(name, "gpu__time_") || has(name, "__cycles_elapsed");
  const double busy_ns = is_clock ? range.range_ns : range.duration_ns;
  if (has(range.name, "hot") && name.rfind("sm__", 0) == 0)
    return on_slowed_clock(name, percent, range);
  if (has(name, ".pct")) return percent * (has(name, "_elapsed") ? busy_ns / range.range_ns : 1);
  if (has(name, ".ratio")) return percent / 100;
  return std::round(metric.peak * percent / 100 * busy_ns *
                    (has(name, ".per_second") ? 1e9 / range.range_ns : 1));
}

}  // namespace

extern "C" {

CUptiResult cuptiProfilerDeviceSupported(CUpti_Profiler_DeviceSupported_Params* params) {
  ENTER();
  if (!counters_initialized()) return CUPTI_ERROR_NOT_INITIALIZED;
  const char* unsupported = getenv("FAKE_UNSUPPORTED");
  const auto level = [&](const char* field) {
    return unsupported && (!field || !strcmp(field, unsupported))
               ? CUPTI_PROFILER_CONFIGURATION_UNSUPPORTED
               : CUPTI_PROFILER_CONFIGURATION_SUPPORTED;
  };
  params->isSupported = level(nullptr);
  params->architecture = level("architecture");
  params->sli = level("sli");
  params->vGpu = level("vGpu");
  params->confidentialCompute = level("confidentialCompute");
  params->cmp = level("cmp");
  params->wsl = level("wsl");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerGetCounterAvailability(
    CUpti_Profiler_GetCounterAvailability_Params* params) {
  ENTER();
  params->counterAvailabilityImageSize = 8;
  return counters_initialized() ? CUPTI_SUCCESS : CUPTI_ERROR_NOT_INITIALIZED;
}

CUptiResult cuptiProfilerHostGetSupportedChips(
    CUpti_Profiler_Host_GetSupportedChips_Params* params) {
  FAULTS(CUptiResult);
  static const char* const chips[] = {"GH100"};
  params->numChips = std::size(chips);
  params->ppChipNames = chips;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params* params) {
  FAULTS(CUptiResult);
  if (strcmp(params->pChipName, "GH100") != 0 && !params->pCounterAvailabilityImage) {
    return CUPTI_ERROR_INVALID_CHIP_NAME;
  }
  params->pHostObject = new CUpti_Profiler_Host_Object;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostDeinitialize(CUpti_Profiler_Host_Deinitialize_Params* params) {
  delete params->pHostObject;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetBaseMetrics(CUpti_Profiler_Host_GetBaseMetrics_Params* params) {
  static auto& names = *[] {
    auto* by_type = new std::vector<std::vector<const char*>>(CUPTI_METRIC_TYPE__COUNT);
    for (const Metric& metric : metrics) (*by_type)[metric.type].push_back(metric.name);
    return by_type;
  }();
  params->ppMetricNames = names[params->metricType].data();
  params->numMetrics = names[params->metricType].size();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetSubMetrics(CUpti_Profiler_Host_GetSubMetrics_Params* params) {
  if (!find(params->pMetricName, false)) return CUPTI_ERROR_INVALID_METRIC_NAME;
  params->ppSubMetrics = suffixes_of(params->metricType).data();
  params->numOfSubmetrics = suffixes_of(params->metricType).size();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetMetricProperties(
    CUpti_Profiler_Host_GetMetricProperties_Params* params) {
  params->pDescription = "a metric of the stand-in";
  return find(params->pMetricName, false) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_METRIC_NAME;
}

CUptiResult cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params* params) {
  for (size_t index = 0; index < params->numMetrics; ++index) {
    const Metric* metric = find(params->ppMetricNames[index], true);
    if (!metric) return CUPTI_ERROR_INVALID_PARAMETER;
    params->pHostObject->added.insert(metric->name);
  }
  return CUPTI_SUCCESS;
}

// A config image is the number of its passes.
CUptiResult cuptiProfilerHostGetConfigImageSize(
    CUpti_Profiler_Host_GetConfigImageSize_Params* params) {
  params->configImageSize = sizeof(uint64_t);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetConfigImage(CUpti_Profiler_Host_GetConfigImage_Params* params) {
  int slots = 0;
  for (const auto& name : params->pHostObject->added) slots += find(name, false)->slots;
  const uint64_t passes = std::max(1, (slots + slots_a_pass - 1) / slots_a_pass);
  memcpy(params->pConfigImage, &passes, sizeof passes);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostGetNumOfPasses(CUpti_Profiler_Host_GetNumOfPasses_Params* params) {
  memcpy(&params->numOfPasses, params->pConfigImage, sizeof(uint64_t));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostEvaluateToGpuValues(
    CUpti_Profiler_Host_EvaluateToGpuValues_Params* params) {
  FAULTS(CUptiResult);
  uint64_t count = 0;
  MeasuredRange range;
  const size_t offset = sizeof count + params->rangeIndex * sizeof range;
  if (params->counterDataImageSize < offset + sizeof range) return CUPTI_ERROR_INVALID_PARAMETER;
  memcpy(&count, params->pCounterDataImage, sizeof count);
  if (params->rangeIndex >= count) return CUPTI_ERROR_INVALID_PARAMETER;
  memcpy(&range, params->pCounterDataImage + offset, sizeof range);
  range.name[sizeof range.name - 1] = '\0';
  for (size_t index = 0; index < params->numMetrics; ++index) {
    const Metric* metric = find(params->ppMetricNames[index], true);
    if (!metric) return CUPTI_ERROR_INVALID_METRIC_NAME;
    params->pMetricValues[index] = value_of(*metric, params->ppMetricNames[index], range);
  }
  return CUPTI_SUCCESS;
}

}  // extern "C"
