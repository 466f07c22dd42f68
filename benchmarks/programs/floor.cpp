// The least that a CUPTI tracer can do: it asks for the activity records that gpufl's kernel pass
// holds on one GPU, and only counts them. Load it through CUDA_INJECTION64_PATH. FLOOR_BUFFER_KIB
// sets the size of a buffer. FLOOR_CALLS says how it gets the host's calls: as `records`, through
// `callbacks`, which a tool that takes stacks needs, or not at all.
#include <cupti.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <vector>

namespace {

const char* setting(const char* name) {
  const char* text = std::getenv(name);
  return text ? text : "";
}

const size_t buffer_bytes = std::atol(setting("FLOOR_BUFFER_KIB")) << 10;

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

// Launching threads would contend for a count, so this only shows that some call came.
void note_call(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {
  if (calls == 0) calls = 1;
}

// Calls `use` with each id of the domain, and with whether that call launches work or waits for it.
template <class Use>
void for_each_call(CUpti_CallbackDomain domain, Use use) {
  for (CUpti_CallbackId id = 1; id < 2048; ++id) {
    const char* name = nullptr;
    if (cuptiGetCallbackName(domain, id, &name) != CUPTI_SUCCESS || !name) continue;
    bool wanted = false;
    for (const char* part :
         {"LaunchKernel", "LaunchCooperative", "GraphLaunch", "Memcpy", "Memset", "Synchronize"}) {
      wanted |= std::string_view(name).find(part) != std::string_view::npos;
    }
    use(id, wanted);
  }
}

void get_calls_as_records() {
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_RUNTIME);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_DRIVER);
  for_each_call(CUPTI_CB_DOMAIN_RUNTIME_API, [](CUpti_CallbackId id, bool wanted) {
    if (!wanted) cuptiActivityEnableRuntimeApi(id, 0);
  });
  for_each_call(CUPTI_CB_DOMAIN_DRIVER_API, [](CUpti_CallbackId id, bool wanted) {
    if (!wanted) cuptiActivityEnableDriverApi(id, 0);
  });
}

void get_calls_through_callbacks() {
  CUpti_SubscriberHandle subscriber = nullptr;
  cuptiSubscribe(&subscriber, note_call, nullptr);
  for (const auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API}) {
    for_each_call(domain, [&](CUpti_CallbackId id, bool wanted) {
      if (wanted) cuptiEnableCallback(1, subscriber, domain, id);
    });
  }
}

}  // namespace

extern "C" int InitializeInjection() {
  cuptiActivityRegisterCallbacks(lend, count);
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                          CUPTI_ACTIVITY_KIND_MEMSET}) {
    cuptiActivityEnable(kind);
  }
  const std::string_view way = setting("FLOOR_CALLS");
  if (way == "records") get_calls_as_records();
  if (way == "callbacks") get_calls_through_callbacks();
  return 1;
}

extern "C" void floor_counts(long* kernels_and_calls) {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  kernels_and_calls[0] = kernels;
  kernels_and_calls[1] = calls;
}
