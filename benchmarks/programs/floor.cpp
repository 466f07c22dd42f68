// The least that a CUPTI tracer can do: it asks for the activity records that gpufl's kernel pass
// holds, and only counts them. Load it through CUDA_INJECTION64_PATH. FLOOR_CALLS=0 leaves the
// host's calls out, and FLOOR_BUFFER_KIB sets the size of a buffer.
#include <cupti.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <vector>

namespace {

long setting(const char* name) {
  const char* text = std::getenv(name);
  return text ? std::atol(text) : 0;
}

const size_t buffer_bytes = setting("FLOOR_BUFFER_KIB") << 10;

std::atomic<long> kernels, calls;
std::mutex mutex;
auto& spare = *new std::vector<uint8_t*>;  // Never freed: CUPTI may call back during exit.

void lend(uint8_t** buffer, size_t* size, size_t* max_records) {
  const std::lock_guard lock(mutex);
  if (spare.empty()) spare.push_back(static_cast<uint8_t*>(std::malloc(buffer_bytes)));
  *buffer = spare.back();
  spare.pop_back();
  *size = buffer_bytes;
  *max_records = 0;
}

// A floor that recorded nothing would be too low, so the benchmark checks these counts.
void count(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid) {
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS) {
    const auto kind = record->kind;
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ++kernels;
    if (kind == CUPTI_ACTIVITY_KIND_RUNTIME || kind == CUPTI_ACTIVITY_KIND_DRIVER) ++calls;
  }
  const std::lock_guard lock(mutex);
  spare.push_back(buffer);
}

bool is_unwanted(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const char* name = nullptr;
  if (cuptiGetCallbackName(domain, id, &name) != CUPTI_SUCCESS || !name) return false;
  for (const char* part :
       {"LaunchKernel", "LaunchCooperative", "GraphLaunch", "Memcpy", "Memset", "Synchronize"}) {
    if (std::string_view(name).find(part) != std::string_view::npos) return false;
  }
  return true;
}

}  // namespace

extern "C" int InitializeInjection() {
  cuptiActivityRegisterCallbacks(lend, count);
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                          CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET}) {
    cuptiActivityEnable(kind);
  }
  if (!setting("FLOOR_CALLS")) return 1;
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_RUNTIME);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_DRIVER);
  for (CUpti_CallbackId id = 1; id < 2048; ++id) {
    if (is_unwanted(CUPTI_CB_DOMAIN_RUNTIME_API, id)) cuptiActivityEnableRuntimeApi(id, 0);
    if (is_unwanted(CUPTI_CB_DOMAIN_DRIVER_API, id)) cuptiActivityEnableDriverApi(id, 0);
  }
  return 1;
}

extern "C" void floor_counts(long* kernels_and_calls) {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  kernels_and_calls[0] = kernels;
  kernels_and_calls[1] = calls;
}
