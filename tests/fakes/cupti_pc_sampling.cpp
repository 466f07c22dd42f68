// libcupti.so: PC sampling. At each of a launch's PCs, every microsecond gives nine samples of
// long_scoreboard and one of selected.
//   FAKE_REAL_SIZES=1  makes the hardware's buffer resident, as pinning does.
//   FAKE_BUFFER_MIB=N  refuses any other size of that buffer.
#include <cstring>
#include <deque>

#include "cupti_parts.h"

using namespace fake;

namespace {

constexpr uint64_t decode_lag_ns = 300'000'000;
constexpr const char* reasons[] = {
    "smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued", "smsp__pcsamp_sample_count",
    "smsp__pcsamp_warps_issue_stalled_long_scoreboard", "smsp__pcsamp_warps_issue_stalled_selected",
    "smsp__pcsamp_warps_issue_stalled_selected_not_issued"};
constexpr uint32_t indices[] = {15, 0, 14, 28, 29};

struct Pc {
  CUfunction function;
  uint64_t offset, end;
  uint32_t microseconds;
};

struct Sampler {
  CUpti_PCSamplingData* last = nullptr;
  std::deque<Pc> pcs;
  uint64_t non_user = 0, dropped = setting("FAKE_DROPPED_SAMPLES", 0);
  bool shares_device = false, switched = false, started = false;
  uint64_t stopped_at = 0;
  size_t hardware_bytes = size_t{512} << 20;
  std::string pinned;
};

struct Samplers {
  std::mutex mutex;
  std::map<CUcontext, Sampler> of;
};
Samplers& all() { return state<Samplers>(); }

void be_switching(CUcontext context) {
  context->sampler_switching = true;
  usleep(3000);
  context->sampler_switching = false;
}

void fill(Sampler& sampler, CUpti_PCSamplingData& data, uint64_t until, bool last) {
  data.totalNumPcs = data.remainingNumPcs = 0;
  data.hardwareBufferFull = last && setting("FAKE_OVERFLOW", 0);
  data.droppedSamples = last ? sampler.dropped : 0;
  data.nonUsrKernelsTotalSamples = last ? sampler.non_user : 0;
  data.totalSamples = data.nonUsrKernelsTotalSamples;
  for (const Pc& pc : sampler.pcs) {
    if (pc.end > until) break;
    const bool fits = data.totalNumPcs < data.collectNumPcs;
    if (fits || last) data.totalSamples += 10 * pc.microseconds;
    if (!fits) {
      ++data.remainingNumPcs;
      continue;
    }
    auto& out = data.pPcData[data.totalNumPcs++];
    if (out.size != sizeof out || out.stallReasonCount) misuse("a PC record was not reset");
    out.cubinCrc = cubin_crc;
    out.pcOffset = pc.offset;
    out.functionName = pc.function->name.data();  // The name is shared, so freeing it would crash.
    out.stallReason[0] = {15, 7 * pc.microseconds};
    out.stallReason[1] = {14, 9 * pc.microseconds};
    out.stallReason[2] = {28, pc.microseconds};
    out.stallReasonCount = 3;
  }
  sampler.pcs.erase(sampler.pcs.begin(), sampler.pcs.begin() + data.totalNumPcs);
}

}  // namespace

bool fake::samples_any() {
  const std::lock_guard lock(all().mutex);
  return !all().of.empty();
}

bool fake::samples(CUcontext context) {
  const std::lock_guard lock(all().mutex);
  return all().of.count(context);
}

void fake::sample(const Work& work) {
  const bool patched = counts(work.context), traced = traces_kernels();
  const std::lock_guard lock(all().mutex);
  const auto found = all().of.find(work.context);
  CUfunc_st& function = *work.function;
  const bool sampling = found != all().of.end();
  if ((attached && !function.launched && !sampling && !traced) || (patched && !function.sampled)) {
    function.unplaceable_in_epoch = epoch;
  }
  function.sampled |= sampling;
  const bool unknown = function.unplaceable_in_epoch == epoch;
  const uint32_t microseconds = work.duration / 1000;
  if (!sampling || !microseconds || (found->second.switched && !found->second.started)) return;
  if (patched || unknown || work.function->name.rfind("driver_", 0) == 0) {
    found->second.non_user += 10 * microseconds;
    return;
  }
  const long pcs = setting("FAKE_PCS", 1);
  for (long pc = 0; pc < pcs; ++pc) {
    found->second.pcs.push_back({work.function, 16UL * pc, work.end, microseconds});
  }
}

#define ENTER_SAMPLER()                                                   \
  ENTER();                                                                \
  const std::lock_guard lock(all().mutex);                                \
  if (!all().of.count(params->ctx)) return CUPTI_ERROR_INVALID_OPERATION; \
  [[maybe_unused]] Sampler& sampler = all().of[params->ctx]

extern "C" {

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams* params) {
  ENTER();
  const std::lock_guard lock(all().mutex);
  if (!all().of.try_emplace(params->ctx).second) return CUPTI_ERROR_INVALID_OPERATION;
  for (auto& [context, other] : all().of) {
    if (context == params->ctx || context->device != params->ctx->device) continue;
    other.shares_device = all().of[params->ctx].shares_device = true;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams* params) {
  ENTER_SAMPLER();
  *params->numStallReasons = counters_initialized() ? setting("FAKE_STALL_REASONS", 5) : 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* params) {
  ENTER_SAMPLER();
  for (size_t at = 0; at < params->numStallReasons; ++at) {
    params->stallReasonIndex[at] = indices[at];
    strncpy(params->stallReasons[at], reasons[at], CUPTI_STALL_REASON_STRING_SIZE);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(
    CUpti_PCSamplingConfigurationInfoParams* params) {
  ENTER_SAMPLER();
  for (size_t at = 0; at < params->numAttributes; ++at) {
    auto& info = params->pPCSamplingConfigurationInfo[at];
    info.attributeStatus = CUPTI_SUCCESS;
    if (info.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER) {
      sampler.last = static_cast<CUpti_PCSamplingData*>(
          info.attributeData.samplingDataBufferData.samplingDataBuffer);
    }
    if (info.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL) {
      sampler.switched = info.attributeData.enableStartStopControlData.enableStartStopControl;
    }
    if (info.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE) {
      sampler.hardware_bytes = info.attributeData.hardwareBufferSizeData.hardwareBufferSize;
    }
    if (info.attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD &&
        info.attributeData.samplingPeriodData.samplingPeriod != setting("FAKE_PERIOD", 14)) {
      info.attributeStatus = CUPTI_ERROR_INVALID_OPERATION;
    }
  }
  const long mib = sampler.hardware_bytes >> 20;
  if (mib != setting("FAKE_BUFFER_MIB", mib)) return CUPTI_ERROR_INVALID_OPERATION;
  if (setting("FAKE_REAL_SIZES", 0)) sampler.pinned.assign(sampler.hardware_bytes, 1);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* params) {
  ENTER_SAMPLER();
  auto& data = *static_cast<CUpti_PCSamplingData*>(params->pcSamplingData);
  fill(sampler, data,
       sampler.shares_device ? 0 : std::max(now() - decode_lag_ns, sampler.stopped_at), false);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStart(CUpti_PCSamplingStartParams* params) {
  ENTER_SAMPLER();
  if (!sampler.switched || sampler.started) return CUPTI_ERROR_INVALID_OPERATION;
  sampler.started = true;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingStop(CUpti_PCSamplingStopParams* params) {
  if (in_callback) misuse("sampling was stopped from inside a callback");
  wait_for(params->ctx);
  be_switching(params->ctx);
  ENTER_SAMPLER();
  if (!sampler.started) return CUPTI_ERROR_INVALID_OPERATION;
  sampler.started = false;
  sampler.stopped_at = now();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams* params) {
  wait_for_whole(params->ctx);
  be_switching(params->ctx);
  ENTER_SAMPLER();
  const bool broken = sampler.shares_device;
  if (sampler.last && !broken) fill(sampler, *sampler.last, ~0UL, true);
  all().of.erase(params->ctx);
  return broken ? CUPTI_ERROR_UNKNOWN : CUPTI_SUCCESS;
}

}  // extern "C"
