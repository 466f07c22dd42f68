#include "cupti/counters/pc_sampler.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <map>

namespace gpufl {
namespace {

constexpr size_t periodic_pcs = 1 << 12;
// The samples of the last 100 ms or so, which are all of a short run's, arrive only during Disable.
// They go to the buffer given at configuration, and what does not fit there is discarded.
constexpr size_t last_pcs = 1 << 17;

constexpr std::string_view stall_prefix = "smsp__pcsamp_warps_issue_stalled_";
constexpr std::string_view not_issued_suffix = "_not_issued";

// The GPU writes its samples to pinned host memory, where they wait for one thread of CUPTI's. That
// thread barely keeps up with a busy H100 at the default period, and an overflow ends the sampling.
// So the buffer has CUPTI's own size at that rate, and holds as many seconds at a lower one.
constexpr uint64_t most_hardware_bytes = 512 << 20, least_hardware_bytes = 32 << 20;
constexpr uint64_t hardware_bytes_per_sample_rate = 32;

size_t hardware_bytes(uint32_t device, uint32_t period) {
  const Driver& driver = Driver::load();
  const auto handle = static_cast<CUdevice>(device);
  int sms = 0, clock_khz = 0;
  if (driver.cuDeviceGetAttribute(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle) ||
      driver.cuDeviceGetAttribute(&clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, handle)) {
    return most_hardware_bytes;
  }
  const uint64_t samples_per_second =
      (static_cast<uint64_t>(sms) * static_cast<uint64_t>(clock_khz) * 1000) >> period;
  const uint64_t steps = samples_per_second * hardware_bytes_per_sample_rate / least_hardware_bytes;
  return std::min((steps + 1) * least_hardware_bytes, most_hardware_bytes);
}

// In a second process that samples the same GPU, enabling succeeds and collecting fails.
void check_collected(const Cupti& cupti, CUptiResult result, const char* call) {
  if (result != CUPTI_ERROR_UNKNOWN) return cupti.check(result, call);
  throw Failure(reason::counters_busy,
                "CUPTI could not collect the PC samples (error 999), as happens when another "
                "process samples the same GPU. Sample one process per GPU at a time.");
}

}  // namespace

PcSampler::Buffer::Buffer(size_t pcs, size_t stalls_per_pc)
    : bytes_(pcs * (sizeof(CUpti_PCSamplingPCData) +
                    stalls_per_pc * sizeof(CUpti_PCSamplingStallReason))) {
  void* memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  data.size = sizeof data;
  data.collectNumPcs = pcs;
  data.pPcData = static_cast<CUpti_PCSamplingPCData*>(memory);
  auto* stalls = reinterpret_cast<CUpti_PCSamplingStallReason*>(data.pPcData + pcs);
  for (size_t at = 0; at < pcs; ++at) {
    data.pPcData[at].size = sizeof(CUpti_PCSamplingPCData);
    data.pPcData[at].stallReason = stalls + at * stalls_per_pc;
  }
}

PcSampler::Buffer::~Buffer() { munmap(data.pPcData, bytes_); }

PcSampler::PcSampler(const Cupti& cupti, Writer& writer, const Context& context, uint32_t period,
                     bool switched, SampledNames& names)
    : cupti_(cupti),
      writer_(writer),
      context_(context),
      switched_(switched),
      symbols_(writer),
      names_(names),
      uncollected_(names.used()) {
  CUpti_PCSamplingEnableParams params{CUpti_PCSamplingEnableParamsSize, nullptr, context.handle};
  GPUFL_CUPTI_CALL(cupti, cuptiPCSamplingEnable, &params);
  try {
    configure(period);
  } catch (...) {
    disable();
    throw;
  }
  enabled_ = true;
}

PcSampler::~PcSampler() {
  attempt([&] { stop(); });
}

std::vector<uint32_t> PcSampler::read_stall_reasons() {
  size_t count = 0;
  CUpti_PCSamplingGetNumStallReasonsParams count_params{
      CUpti_PCSamplingGetNumStallReasonsParamsSize, nullptr, context_.handle, &count};
  GPUFL_CUPTI_CALL(cupti_, cuptiPCSamplingGetNumStallReasons, &count_params);

  std::vector<uint32_t> indices(count);
  std::vector<std::array<char, CUPTI_STALL_REASON_STRING_SIZE + 1>> texts(count);
  std::vector<char*> names;
  names.reserve(count);
  for (auto& text : texts) names.push_back(text.data());
  CUpti_PCSamplingGetStallReasonsParams params{CUpti_PCSamplingGetStallReasonsParamsSize,
                                               nullptr,
                                               context_.handle,
                                               count,
                                               indices.data(),
                                               names.data()};
  if (count > 0) GPUFL_CUPTI_CALL(cupti_, cuptiPCSamplingGetStallReasons, &params);

  // The list also holds totals, and a "_not_issued" twin of each reason that counts a subset of it.
  for (size_t at = 0; at < count; ++at) {
    std::string_view name = names[at];
    if (name.substr(0, stall_prefix.size()) != stall_prefix) continue;
    name.remove_prefix(stall_prefix.size());
    const size_t suffix = name.rfind(not_issued_suffix);
    stalls_[indices[at]] = {writer_.intern(name.substr(0, suffix)), suffix != name.npos};
  }
  if (stalls_.empty()) {
    throw Failure(reason::cupti_incompatible,
                  "PC sampling would record nothing: no stall reasons are listed by " +
                      cupti_.versions() + ". A CUPTI as new as the driver is needed. " +
                      cupti_install_hint(Driver::load()));
  }
  return indices;
}

void PcSampler::configure(uint32_t period) {
  std::vector<uint32_t> indices = read_stall_reasons();
  periodic_ = std::make_unique<Buffer>(periodic_pcs, indices.size());
  last_ = std::make_unique<Buffer>(last_pcs, indices.size());

  std::vector<CUpti_PCSamplingConfigurationInfo> settings(5);
  settings[0].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD;
  settings[0].attributeData.samplingPeriodData.samplingPeriod = period;
  settings[1].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE;
  settings[1].attributeData.collectionModeData.collectionMode =
      CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS;
  settings[2].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON;
  settings[2].attributeData.stallReasonData = {indices.size(), indices.data()};
  settings[3].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER;
  settings[3].attributeData.samplingDataBufferData.samplingDataBuffer = &last_->data;
  settings[4].attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE;
  settings[4].attributeData.hardwareBufferSizeData.hardwareBufferSize =
      hardware_bytes(context_.device, period);
  if (switched_) {
    auto& control = settings.emplace_back();
    control.attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL;
    control.attributeData.enableStartStopControlData.enableStartStopControl = 1;
  }
  CUpti_PCSamplingConfigurationInfoParams params{CUpti_PCSamplingConfigurationInfoParamsSize,
                                                 nullptr, context_.handle, settings.size(),
                                                 settings.data()};
  GPUFL_CUPTI_CALL(cupti_, cuptiPCSamplingSetConfigurationAttribute, &params);
  for (const auto& setting : settings) {
    cupti_.check(setting.attributeStatus, "cuptiPCSamplingSetConfigurationAttribute");
  }
}

CUptiResult PcSampler::disable() const {
  CUpti_PCSamplingDisableParams params{CUpti_PCSamplingDisableParamsSize, nullptr, context_.handle};
  return cupti_.cuptiPCSamplingDisable(&params);
}

void PcSampler::drain() {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && enabled_) drain_locked();
}

void PcSampler::set_running(bool running) {
  const std::lock_guard lock(mutex_);
  if (!enabled_ || started_ == running) return;
  if (started_) {
    CUpti_PCSamplingStopParams params{CUpti_PCSamplingStopParamsSize, nullptr, context_.handle};
    check_collected(cupti_, cupti_.cuptiPCSamplingStop(&params), "cuptiPCSamplingStop");
  } else {
    CUpti_PCSamplingStartParams params{CUpti_PCSamplingStartParamsSize, nullptr, context_.handle};
    GPUFL_CUPTI_CALL(cupti_, cuptiPCSamplingStart, &params);
  }
  started_ = !started_;
  drain_locked();
}

void PcSampler::drain_locked() {
  CUpti_PCSamplingData& data = periodic_->data;
  CUpti_PCSamplingGetDataParams params{CUpti_PCSamplingGetDataParamsSize, nullptr, context_.handle,
                                       &data};
  for (bool more = true; more;) {
    const CUptiResult result = cupti_.cuptiPCSamplingGetData(&params);
    data.hardwareBufferFull |= result == CUPTI_ERROR_OUT_OF_MEMORY;
    if (!data.hardwareBufferFull) check_collected(cupti_, result, "cuptiPCSamplingGetData");
    more = data.remainingNumPcs > 0 && data.totalNumPcs > 0;
    write(data);
  }
}

void PcSampler::stop() {
  const std::lock_guard lock(mutex_);
  if (!enabled_) return;
  enabled_ = false;
  if (const auto failure = attempt([&] { drain_locked(); })) writer_.note_problem(*failure);
  const CUptiResult result = disable();
  // NOLINTNEXTLINE(bugprone-unused-return-value): CUPTI may still write to it, so it must live on
  if (result != CUPTI_SUCCESS) last_.release();
  check_collected(cupti_, result, "cuptiPCSamplingDisable");
  write(last_->data);
}

// Function names are not freed: CUPTI shares each one among all records, activity records too.
void PcSampler::write(CUpti_PCSamplingData& data) {
  rows_.clear();
  std::map<std::pair<const char*, uint32_t>, uint32_t> codes;
  for (size_t at = 0; at < std::min(data.totalNumPcs, data.collectNumPcs); ++at) {
    CUpti_PCSamplingPCData& pc = data.pPcData[at];
    const StringId symbol = symbols_.intern(pc.functionName);
    const char* name = pc.functionName;
    const auto checksum = static_cast<uint32_t>(pc.cubinCrc);
    const auto [code, is_new] = codes.try_emplace({name, checksum});
    if (is_new && name) code->second = names_.code_of(name, checksum, uncollected_);
    const auto first = static_cast<std::ptrdiff_t>(rows_.size());
    for (size_t index = 0; index < pc.stallReasonCount; ++index) {
      const CUpti_PCSamplingStallReason counted = pc.stallReason[index];
      const auto known = stalls_.find(counted.pcSamplingStallReasonIndex);
      if (known == stalls_.end() || counted.samples == 0) continue;
      const Stall stall = known->second;
      auto row = std::find_if(rows_.begin() + first, rows_.end(),
                              [&](const PcSampleRow& twin) { return twin.stall == stall.name; });
      if (row == rows_.end()) {
        row = rows_.insert(row, {pc.cubinCrc, pc.pcOffset, symbol, stall.name, 0, 0,
                                 context_.device, context_.id, code->second, 0});
      }
      (stall.not_issued ? row->not_issued_samples : row->samples) += counted.samples;
    }
    pc.stallReasonCount = 0;
  }
  // Totals go first, so that a torn file shows the samples that it lacks.
  if (data.totalSamples > 0) {
    writer_.append(
        std::vector<PcTotalsRow>{{data.totalSamples, data.droppedSamples,
                                  data.nonUsrKernelsTotalSamples, context_.device, context_.id}});
  }
  writer_.append(rows_);
  data.totalNumPcs = data.totalSamples = data.droppedSamples = data.nonUsrKernelsTotalSamples = 0;
  if (data.hardwareBufferFull) {
    data.hardwareBufferFull = 0;
    throw Failure(reason::cupti_error,
                  "The GPU's sample buffer overflowed. Raise --sampling-period.");
  }
}

}  // namespace gpufl
