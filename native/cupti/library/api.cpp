#include "cupti/library/api.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "host/per_process.h"
#include "host/zero_pages.h"

namespace gpufl {
namespace {

struct Diagnosis {
  CUptiResult result;
  const char* reason;
  const char* advice;
};

constexpr std::array<Diagnosis, 14> diagnoses{{
    {CUPTI_ERROR_OUT_OF_MEMORY, reason::out_of_memory,
     "CUPTI found no memory for its buffers. Leave some free, on the GPU and on the host."},
    {CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, reason::insufficient_privileges,
     "GPU counters are for administrators only on this machine. Run as root or with "
     "CAP_SYS_ADMIN, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0. The "
     "kernel pass needs no counters."},
    {CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES, reason::insufficient_privileges,
     "This virtual GPU does not allow profiling. Have it enabled for the VM on the hypervisor."},
    {CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, reason::subscriber_conflict,
     "Another tool holds CUPTI's only subscription: Nsight, cuda-gdb, Proton, or torch.profiler, "
     "which keeps it after it ends. Run without that tool, or use the kernel pass."},
    {CUPTI_ERROR_HARDWARE_BUSY, reason::counters_busy,
     "Another tool holds the GPU's counters. Stop it (for DCGM: `dcgmi profile --pause`), or use "
     "the kernel pass."},
    {CUPTI_ERROR_NOT_SUPPORTED, reason::unsupported_device,
     "This GPU or its mode, such as MPS, does not support the pass. Use the kernel pass."},
    {CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED, reason::unsupported_device,
     "The pass does not work on a MIG instance. Use a whole GPU, or the kernel pass."},
    {CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED, reason::unsupported_device,
     "The pass does not work under WSL here. Use native Linux, or the kernel pass."},
    {CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED, reason::unsupported_device,
     "The pass does not work on this virtual GPU. Use a passed-through GPU."},
    {CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED, reason::unsupported_device,
     "Confidential computing forbids profiling. Use a GPU that has it off."},
    {CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED, reason::unsupported_device,
     "Mining (CMP) cards cannot be profiled. Use another GPU."},
    {CUPTI_ERROR_SLI_DEVICE_NOT_SUPPORTED, reason::unsupported_device,
     "GPUs in SLI cannot be profiled. Turn SLI off."},
    {CUPTI_ERROR_API_NOT_IMPLEMENTED, reason::cupti_incompatible, nullptr},
    {CUPTI_ERROR_NOT_INITIALIZED, reason::cupti_incompatible, nullptr},
}};

struct Loaded {
  std::mutex mutex;
  const Cupti* cupti = nullptr;
  std::atomic<bool> attached{false};
};

std::unique_ptr<Cupti> bind(const CuptiLibrary& library) {
  auto cupti = std::make_unique<Cupti>();
#define X(name) \
  cupti->name.address = reinterpret_cast<decltype(&::name)>(dlsym(library.handle, #name));
  GPUFL_CUPTI_FUNCTIONS(X)
#undef X
  cupti->path = library_path(reinterpret_cast<void*>(cupti->cuptiGetVersion.address));
  cupti->found_by = library.found_by;
  return cupti;
}

}  // namespace

const Cupti& Cupti::load(const CuptiSearch& search) {
  // The driver comes first: without it, some versions of CUPTI crash in cuptiGetVersion.
  const Driver& driver = Driver::load();
  auto& loaded = per_process<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  if (loaded.cupti) return *loaded.cupti;

  auto cupti = bind(open_cupti(search, driver));
  GPUFL_CUPTI_CALL(*cupti, cuptiGetVersion, &cupti->api_version);
  cupti->require_version(18, "gpufl");  // 12.0 is the first to have CUpti_ActivityKernel9.
  if (static_cast<int>(cupti->api_version / 10000) > driver.version / 1000) {
    throw Failure(reason::cupti_incompatible,
                  "The driver is too old for this CUPTI: " + cupti->versions() + ". " +
                      cupti_install_hint(driver));
  }
  loaded.cupti = cupti.release();
  return *loaded.cupti;
}

Cupti Cupti::load_for_host(const CuptiSearch& search) {
  if (!attempt(Driver::load)) return load(search);
  Driver assumed;
  assumed.version = CUDA_VERSION;
  return *bind(open_cupti(search, assumed));
}

void Cupti::check(CUptiResult result, const char* call) const {
  if (result == CUPTI_SUCCESS) return;
  const char* name = nullptr;
  cuptiGetResultString(result, &name);
  const std::string cause = std::string(call) + " failed with " + (name ? name : "error") + " (" +
                            std::to_string(result) + ")";
  for (const auto& diagnosis : diagnoses) {
    if (diagnosis.result != result) continue;
    if (diagnosis.advice) throw Failure(diagnosis.reason, cause + ". " + diagnosis.advice);
    throw Failure(diagnosis.reason, cause + ", using " + versions() +
                                        ". A CUPTI that matches the driver is needed. " +
                                        cupti_install_hint(Driver::load()));
  }
  throw Failure(reason::cupti_error,
                cause + ", using " + versions() + ". Run `gpufl doctor` to see what works here.");
}

void Cupti::require_version(uint32_t least_api_version, const char* feature) const {
  if (api_version >= least_api_version) return;
  throw Failure(reason::cupti_incompatible, std::string(feature) + " needs a newer CUPTI than " +
                                                versions() + ". " +
                                                cupti_install_hint(Driver::load()));
}

void Cupti::load_perfworks() const {
  // CUPTI opens this library by bare name, and its wheel has no RUNPATH, so it would find another
  // toolkit's copy or none. Once it is loaded, the bare name resolves to it. Loading it touches
  // 100 MiB, most of it zeros. So does libnvperf_target.so, which CUPTI never opens.
  load_without_zero_pages(path.substr(0, path.rfind('/') + 1) + "libnvperf_host.so");
}

void Cupti::initialize_counters() const {
  CUpti_Profiler_Initialize_Params params{CUpti_Profiler_Initialize_Params_STRUCT_SIZE, nullptr};
  GPUFL_CUPTI_CALL(*this, cuptiProfilerInitialize, &params);
}

bool Cupti::attach() const { return per_process<Loaded>().attached.exchange(true); }

void Cupti::finalize() const {
  check(cuptiFinalize(), "cuptiFinalize");
  per_process<Loaded>().attached = false;
}

void Cupti::enable_activity(ActivityKind kind) const {
  GPUFL_CUPTI_CALL(*this, cuptiActivityEnable, kind);
}

void Cupti::trace_kernels_serially(bool on) const {
  disable_activity(on ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL : CUPTI_ACTIVITY_KIND_KERNEL);
  if (on && cuptiActivityEnable(CUPTI_ACTIVITY_KIND_KERNEL) == CUPTI_SUCCESS) return;
  enable_activity(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

uint32_t Cupti::cubin_crc(std::string_view image) const {
  CUpti_GetCubinCrcParams params{CUpti_GetCubinCrcParamsSize, image.size(), image.data(), 0};
  GPUFL_CUPTI_CALL(*this, cuptiGetCubinCrc, &params);
  return static_cast<uint32_t>(params.cubinCrc);
}

Context Cupti::identify(CUcontext context) const {
  Context identified{context, 0, 0};
  GPUFL_CUPTI_CALL(*this, cuptiGetContextId, context, &identified.id);
  GPUFL_CUPTI_CALL(*this, cuptiGetDeviceId, context, &identified.device);
  return identified;
}

std::string Cupti::chip_name(uint32_t device) const {
  CUpti_Device_GetChipName_Params params{CUpti_Device_GetChipName_Params_STRUCT_SIZE, nullptr,
                                         device, nullptr};
  GPUFL_CUPTI_CALL(*this, cuptiDeviceGetChipName, &params);
  return params.pChipName;
}

std::string Cupti::version_text() const {
  if (api_version >= 130000) {
    return std::to_string(api_version / 10000) + "." + std::to_string(api_version / 100 % 100);
  }
  // Before 13 the API version was a serial number, from 18 for 12.0 to 28 for 12.9 update 1.
  if (api_version < 18) return "of API version " + std::to_string(api_version);
  return "12." + std::to_string(std::min(api_version - 18, 9U));
}

std::string Cupti::versions() const {
  return "CUPTI " + version_text() + " (" + path + ") on a CUDA " + Driver::load().version_text() +
         " driver";
}

Json Cupti::describe() const {
  return Json()
      .text("version", version_text())
      .number("api_version", api_version)
      .text("path", path)
      .text("found_by", found_by);
}

}  // namespace gpufl
