// The least that a counter of instructions can do: it has CUPTI count as gpufl's sass pass does,
// and prints only the total. Load it through CUDA_INJECTION64_PATH, in a program that makes one
// context and waits for its work.
#include <cupti.h>
#include <cupti_profiler_target.h>
#include <cupti_sass_metrics.h>
#include <cupti_target.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

constexpr size_t metrics = 2;
CUcontext counted;

template <class Argument>
void call_driver(const char* name, Argument argument) {
  reinterpret_cast<CUresult (*)(Argument)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(argument);
}

void collect(int, void*) {
  call_driver("cuCtxSetCurrent", counted);
  CUpti_SassMetricsGetDataProperties_Params size{
      CUpti_SassMetricsGetDataProperties_Params_STRUCT_SIZE, nullptr, counted};
  cuptiSassMetricsGetDataProperties(&size);
  const size_t count = size.numOfPatchedInstructionRecords, each = size.numOfInstances * metrics;
  std::vector<CUpti_SassMetrics_InstanceValue> values(count * each);
  std::vector<CUpti_SassMetrics_Data> records(count);
  for (size_t at = 0; at < count; ++at) {
    records[at].structSize = sizeof(CUpti_SassMetrics_Data);
    records[at].pInstanceValues = &values[at * each];
  }
  CUpti_SassMetricsFlushData_Params params{CUpti_SassMetricsFlushData_Params_STRUCT_SIZE,
                                           nullptr,
                                           counted,
                                           count,
                                           size.numOfInstances,
                                           records.data()};
  cuptiSassMetricsFlushData(&params);
  unsigned long total = 0;
  for (const auto& value : values) total += value.value;
  if (total > 0) std::fprintf(stderr, "The floor's counts add up to %lu.\n", total);
}

std::vector<CUpti_SassMetrics_Config> wanted_metrics() {
  CUpti_Device_GetChipName_Params chip{CUpti_Device_GetChipName_Params_STRUCT_SIZE};
  cuptiDeviceGetChipName(&chip);
  CUpti_SassMetrics_GetNumOfMetrics_Params count{
      CUpti_SassMetrics_GetNumOfMetrics_Params_STRUCT_SIZE, nullptr, chip.pChipName};
  cuptiSassMetricsGetNumOfMetrics(&count);
  std::vector<CUpti_SassMetrics_MetricDetails> all(count.numOfMetrics);
  CUpti_SassMetrics_GetMetrics_Params list{CUpti_SassMetrics_GetMetrics_Params_STRUCT_SIZE, nullptr,
                                           chip.pChipName, all.size(), all.data()};
  cuptiSassMetricsGetMetrics(&list);
  std::vector<CUpti_SassMetrics_Config> wanted;
  for (const auto& metric : all) {
    const std::string_view name = metric.pMetricName;
    if (name == "smsp__sass_inst_executed" || name == "smsp__sass_thread_inst_executed") {
      wanted.push_back({metric.metricId, CUPTI_SASS_METRICS_OUTPUT_GRANULARITY_GPU});
    }
  }
  return wanted;
}

void arm(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* about) {
  if (counted || domain != CUPTI_CB_DOMAIN_RESOURCE || id != CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    return;
  }
  counted = static_cast<const CUpti_ResourceData*>(about)->context;
  call_driver("cuCtxPushCurrent_v2", counted);
  CUpti_Profiler_Initialize_Params profiler{CUpti_Profiler_Initialize_Params_STRUCT_SIZE};
  cuptiProfilerInitialize(&profiler);
  auto wanted = wanted_metrics();
  CUpti_SassMetricsSetConfig_Params config{CUpti_SassMetricsSetConfig_Params_STRUCT_SIZE, nullptr,
                                           wanted.size(), wanted.data(), 0};
  cuptiSassMetricsSetConfig(&config);
  CUpti_SassMetricsEnable_Params lazily{CUpti_SassMetricsEnable_Params_STRUCT_SIZE, nullptr,
                                        counted, 1};
  cuptiSassMetricsEnable(&lazily);
  call_driver("cuCtxPopCurrent_v2", &counted);
  on_exit(collect, nullptr);
}

}  // namespace

extern "C" int InitializeInjection() {
  CUpti_SubscriberHandle subscriber = nullptr;
  cuptiSubscribe(&subscriber, arm, nullptr);
  cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  // Without these two, CUPTI 13.0 patches only some kernels.
  cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED);
  cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  return 1;
}
