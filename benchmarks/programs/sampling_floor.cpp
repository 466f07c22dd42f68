// The least that a PC sampler can do: it samples as gpufl's pass does, and only counts the samples.
// Load it through CUDA_INJECTION64_PATH, in a program that makes one context. FLOOR_BUFFER_MIB sets
// the size of the buffer that the GPU writes to, in the place of CUPTI's own.
#include <cupti.h>
#include <cupti_pcsampling.h>
#include <cupti_profiler_target.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace {

constexpr size_t buffer_pcs = 4096, most_stall_reasons = 64;
constexpr uint32_t period = 14;
constexpr std::chrono::milliseconds drain_interval{100};

std::atomic<long> samples;
std::atomic<bool> ended, overflowed;
std::thread* drainer;
CUcontext sampled;
CUpti_PCSamplingData* last;  // It gets the samples that are left at the end.

// This is never freed, since CUPTI may write to it until the process ends.
CUpti_PCSamplingData* new_buffer() {
  auto* data = new CUpti_PCSamplingData{sizeof(CUpti_PCSamplingData), buffer_pcs};
  data->pPcData = new CUpti_PCSamplingPCData[buffer_pcs]{};
  for (size_t at = 0; at < buffer_pcs; ++at) {
    data->pPcData[at].size = sizeof(CUpti_PCSamplingPCData);
    data->pPcData[at].stallReason = new CUpti_PCSamplingStallReason[most_stall_reasons];
  }
  return data;
}

void drain_until_ended() {
  CUpti_PCSamplingData* data = new_buffer();
  CUpti_PCSamplingGetDataParams params{CUpti_PCSamplingGetDataParamsSize, nullptr, sampled, data};
  for (; !ended; std::this_thread::sleep_for(drain_interval)) {
    while (cuptiPCSamplingGetData(&params) == CUPTI_SUCCESS && data->totalNumPcs > 0) {
      samples += static_cast<long>(data->totalSamples);
      for (size_t at = 0; at < data->totalNumPcs; ++at) data->pPcData[at].stallReasonCount = 0;
      data->totalNumPcs = 0;
      if (data->remainingNumPcs == 0) break;
    }
    if (data->hardwareBufferFull) overflowed = true;
  }
}

void arm(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* about) {
  if (sampled) return;
  sampled = static_cast<const CUpti_ResourceData*>(about)->context;
  CUpti_Profiler_Initialize_Params profiler{CUpti_Profiler_Initialize_Params_STRUCT_SIZE};
  cuptiProfilerInitialize(&profiler);
  CUpti_PCSamplingEnableParams enabling{CUpti_PCSamplingEnableParamsSize, nullptr, sampled};
  cuptiPCSamplingEnable(&enabling);

  CUpti_PCSamplingConfigurationInfo settings[4]{};
  settings[0].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD;
  settings[0].attributeData.samplingPeriodData.samplingPeriod = period;
  settings[1].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE;
  settings[1].attributeData.collectionModeData.collectionMode =
      CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS;
  settings[2].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER;
  settings[2].attributeData.samplingDataBufferData.samplingDataBuffer = last = new_buffer();
  const char* mib = std::getenv("FLOOR_BUFFER_MIB");
  settings[3].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE;
  settings[3].attributeData.hardwareBufferSizeData.hardwareBufferSize =
      mib ? std::atol(mib) << 20 : 0;
  CUpti_PCSamplingConfigurationInfoParams params{CUpti_PCSamplingConfigurationInfoParamsSize,
                                                 nullptr, sampled, mib ? 4U : 3U, settings};
  cuptiPCSamplingSetConfigurationAttribute(&params);
  drainer = new std::thread(drain_until_ended);
}

}  // namespace

extern "C" int InitializeInjection() {
  CUpti_SubscriberHandle subscriber = nullptr;
  cuptiSubscribe(&subscriber, arm, nullptr);
  cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  return 1;
}

// Ends the sampling, and gives the number of samples and whether the buffer overflowed.
extern "C" void floor_counts(long* counts) {
  ended = true;
  if (drainer) drainer->join();
  CUpti_PCSamplingDisableParams params{CUpti_PCSamplingDisableParamsSize, nullptr, sampled};
  cuptiPCSamplingDisable(&params);
  if (!last) return;
  counts[0] = samples + static_cast<long>(last->totalSamples);
  counts[1] = overflowed || last->hardwareBufferFull;
}
