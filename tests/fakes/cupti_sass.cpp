// libcupti.so: SASS metrics. Every warp runs three instructions 1, 5 and 1 times. A kernel with
// "cudnn" in its name is never counted.
#include <dlfcn.h>

#include <cstring>
#include <set>
#include <vector>

#include "cupti_parts.h"

using namespace fake;

namespace {

constexpr uint64_t repeats[] = {1, 5, 1};
constexpr const char* metrics[] = {"smsp__sass_inst_executed", "smsp__sass_thread_inst_executed",
                                   "smsp__sass_thread_inst_executed_pred_on",
                                   "smsp__sass_sectors_mem_global",
                                   "smsp__sass_sectors_mem_global_ideal"};
constexpr uint64_t first_metric_id = 0x9000'0000'0000'0001;

struct Totals {
  uint64_t warps = 0, threads = 0;
};

struct Range {
  bool lazy;
  std::set<CUfunction> patched;
  std::map<CUfunction, Totals> totals;
};

struct Sass {
  std::mutex mutex;
  std::map<uint32_t, std::vector<CUpti_SassMetrics_Config>> configs;
  bool was_unset = false;
  std::map<CUcontext, Range> ranges;
};
Sass& sass() { return state<Sass>(); }

template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name));
}

}  // namespace

bool fake::counts(CUcontext context) {
  const std::lock_guard lock(sass().mutex);
  return sass().ranges.count(context);
}

void fake::patch(CUcontext context, CUfunction function) {
  const bool patches_all =
      callback_enabled(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED);
  if (samples(context) || function->overlooked_by_sass) return;
  if (function->name.find("cudnn") != std::string::npos) return;
  {
    const std::lock_guard lock(sass().mutex);
    const auto found = sass().ranges.find(context);
    if (found == sass().ranges.end() || !found->second.lazy) return;
    if (!patches_all && !found->second.patched.empty()) return;
    if (!found->second.patched.insert(function).second) return;
  }
  wait_for_whole(context);
}

void fake::count(const Work& work) {
  const bool zeroed = traces_kernels();
  const std::lock_guard lock(sass().mutex);
  const auto found = sass().ranges.find(work.context);
  if (found == sass().ranges.end() || !found->second.patched.count(work.function)) return;
  const uint64_t blocks = zeroed ? 0 : uint64_t{work.grid[0]} * work.grid[1] * work.grid[2];
  const uint64_t threads = work.block[0] * work.block[1] * work.block[2];
  Totals& totals = found->second.totals[work.function];
  totals.warps += blocks * ((threads + 31) / 32);
  totals.threads += blocks * threads;
}

void fake::forget_counts(CUmodule module) {
  const std::lock_guard lock(sass().mutex);
  for (auto& [context, range] : sass().ranges) {
    for (CUfunction function : range.patched) {
      if (function->module == module) range.totals.erase(function);
    }
  }
}

#define ENTER_RANGE()                                                          \
  ENTER();                                                                     \
  const std::lock_guard lock(sass().mutex);                                    \
  if (!sass().ranges.count(params->ctx)) return CUPTI_ERROR_INVALID_OPERATION; \
  Range& range = sass().ranges[params->ctx]

extern "C" {

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params* params) {
  ENTER();
  params->pChipName = "GH100";
  return counters_initialized() ? CUPTI_SUCCESS : CUPTI_ERROR_NOT_INITIALIZED;
}

CUptiResult cuptiSassMetricsGetNumOfMetrics(CUpti_SassMetrics_GetNumOfMetrics_Params* params) {
  ENTER();
  params->numOfMetrics = std::size(metrics);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSassMetricsGetMetrics(CUpti_SassMetrics_GetMetrics_Params* params) {
  ENTER();
  for (size_t at = 0; at < params->numOfMetrics; ++at) {
    params->pMetricsList[at] = {first_metric_id + at, metrics[at], ""};
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSassMetricsSetConfig(CUpti_SassMetricsSetConfig_Params* params) {
  ENTER();
  CUcontext current = nullptr;
  driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent")(&current);
  if (!current) return CUPTI_ERROR_INVALID_CONTEXT;
  const std::lock_guard lock(sass().mutex);
  if (sass().was_unset) return CUPTI_ERROR_OUT_OF_MEMORY;
  if (sass().configs.count(params->deviceIndex)) return CUPTI_ERROR_INVALID_OPERATION;
  sass().configs[params->deviceIndex].assign(params->pConfigs,
                                             params->pConfigs + params->numOfMetricConfig);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSassMetricsUnsetConfig(CUpti_SassMetricsUnsetConfig_Params* params) {
  ENTER();
  const std::lock_guard lock(sass().mutex);
  sass().was_unset = true;
  return sass().configs.erase(params->deviceIndex) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION;
}

CUptiResult cuptiSassMetricsEnable(CUpti_SassMetricsEnable_Params* params) {
  ENTER();
  seen_api_callback = true;
  const std::lock_guard lock(sass().mutex);
  const bool done =
      sass().configs.count(params->ctx->device) &&
      sass().ranges.emplace(params->ctx, Range{params->enableLazyPatching != 0}).second;
  return done ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION;
}

CUptiResult cuptiSassMetricsDisable(CUpti_SassMetricsDisable_Params* params) {
  if (!wait_for_whole(params->ctx)) return CUPTI_ERROR_UNKNOWN;
  ENTER_RANGE();
  params->numOfDroppedRecords = range.totals.size() * std::size(repeats);
  sass().ranges.erase(params->ctx);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSassMetricsGetDataProperties(CUpti_SassMetricsGetDataProperties_Params* params) {
  if (!wait_for_whole(params->ctx)) return CUPTI_ERROR_UNKNOWN;
  ENTER_RANGE();
  params->numOfPatchedInstructionRecords = range.totals.size() * std::size(repeats);
  params->numOfInstances = !range.totals.empty();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSassMetricsFlushData(CUpti_SassMetricsFlushData_Params* params) {
  ENTER_RANGE();
  if (params->numOfPatchedInstructionRecords < range.totals.size() * std::size(repeats)) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  CUpti_SassMetrics_Data* record = params->pMetricsData;
  for (const auto& [function, totals] : range.totals) {
    for (size_t at = 0; at < std::size(repeats); ++at, ++record) {
      record->cubinCrc = cubin_crc;
      record->pcOffset = 16 * at;
      record->functionName = strdup(function->name.c_str());
      auto* value = record->pInstanceValues;
      for (const auto& config : sass().configs[params->ctx->device]) {
        const uint64_t base = config.metricId == first_metric_id ? totals.warps : totals.threads;
        const bool exact = config.outputGranularity == CUPTI_SASS_METRICS_OUTPUT_GRANULARITY_GPU;
        const bool of_memory = config.metricId > first_metric_id + 2;  // The kernels use no memory.
        *value++ = {config.metricId, of_memory ? 0 : base * repeats[at] + !exact};
      }
    }
  }
  range.totals.clear();
  return CUPTI_SUCCESS;
}

}  // extern "C"
