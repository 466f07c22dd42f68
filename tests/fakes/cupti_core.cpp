// libcupti.so: versions, the one subscriber, and the hooks into the stand-in driver.
#include <dlfcn.h>

#include <map>
#include <set>

#include "cupti_parts.h"

using namespace fake;

namespace {

struct Core {
  std::mutex mutex;
  CUpti_CallbackFunc callback = nullptr;
  std::set<std::pair<int, uint32_t>> enabled;
  // A call goes on entering CUPTI until it is disabled in the way in which it was enabled.
  std::set<std::pair<int, uint32_t>> hooked;
  std::map<uint32_t, int> threads_inside;  // By the id of the driver's call.
  std::atomic<bool> counters_initialized{false};
};
Core& core() { return state<Core>(); }
constexpr uint32_t whole_domain = ~0U;

bool notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (!callback_enabled(domain, id)) return false;
  std::unique_lock lock(core().mutex);
  const auto callback = core().callback;
  lock.unlock();
  const bool outer = in_callback;
  in_callback = true;
  if (callback) callback(nullptr, domain, id, data);
  in_callback = outer;
  return true;
}

void count_call(CUpti_CallbackId id, int change) {
  const std::lock_guard lock(core().mutex);
  core().threads_inside[id] += change;
}

const Hooks hooks{
    [](CUpti_CallbackId id, const CUpti_CallbackData& data) {
      if (in_callback) return;
      count_call(id, data.callbackSite == CUPTI_API_ENTER ? 1 : -1);
      static thread_local uint64_t entered;
      if (data.callbackSite == CUPTI_API_ENTER) entered = time_of_call(id);
      if (notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data)) seen_api_callback = true;
      Work call{CUPTI_ACTIVITY_KIND_DRIVER};
      call.value = id;
      call.correlation = data.correlationId;
      call.start = entered;
      if (data.callbackSite == CUPTI_API_EXIT) trace(call);
    },
    [](CUpti_CallbackId id, CUcontext context) {
      const CUpti_ResourceData data{context};
      notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
    },
    patch,
    [](CUpti_CallbackId id, CUcontext context, CUmodule module) {
      CUpti_ModuleResourceData about{module->id, module->cubin.size(), module->cubin.data()};
      const CUpti_ResourceData data{context, {}, &about};
      notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
    },
    [](CUpti_CallbackId id, CUgraphNode node, CUgraphNode original) {
      CUpti_GraphData about{};
      about.node = node;
      about.originalNode = original;
      const CUpti_ResourceData data{nullptr, {}, &about};
      const bool known = id != CUPTI_CBID_RESOURCE_GRAPH_NODE_SET_PARAMS || FAKE_MAJOR >= 13;
      if (known) notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
    },
    [](const Work& work) {
      Work traced = work;
      if (measure(work)) traced.start = traced.end = 0;
      trace(traced);
      if (!work.function) return;
      sample(work);
      count(work);
    },
    [](CUmodule module) {
      forget_counts(module);
      leave_stale_name(module);
    },
    counts,
    [](CUcontext context) { return counts(context) && !seen_api_callback; },
    traces_replays,
    trace_replay,
};

// Like the real CUPTI, the stand-in finds the driver by dlopen.
const bool has_driver = [] {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* set = driver ? dlsym(driver, "fake_set_hooks") : nullptr;
  if (set) reinterpret_cast<decltype(&fake_set_hooks)>(set)(&hooks);
  return set != nullptr;
}();

}  // namespace

bool fake::callback_enabled(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const std::lock_guard lock(core().mutex);
  return core().enabled.count({domain, id}) || core().enabled.count({domain, whole_domain});
}

void fake::silence_callback(std::optional<CUpti_CallbackId> call) {
  const std::lock_guard lock(core().mutex);
  auto& enabled = core().enabled;
  enabled.erase(enabled.lower_bound({CUPTI_CB_DOMAIN_DRIVER_API, call.value_or(0)}),
                enabled.upper_bound({CUPTI_CB_DOMAIN_DRIVER_API, call.value_or(whole_domain)}));
}

bool fake::wait_for_whole(CUcontext context) {
  void* invalidate = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "fake_invalidate_captures");
  if (reinterpret_cast<decltype(&fake_invalidate_captures)>(invalidate)()) return false;
  wait_for(context);
  return true;
}

bool fake::counters_initialized() { return core().counters_initialized; }

extern "C" {

CUptiResult cuptiGetVersion(uint32_t* version) {
  if (!has_driver) misuse("cuptiGetVersion was called with no driver");
  ENTER();
  *version = fake::version();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult, const char** text) {
  *text = "CUPTI_ERROR";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  ENTER();
  const std::lock_guard lock(core().mutex);
  if (core().callback) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  core().callback = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&core());
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  ENTER();
  if (!handle) return CUPTI_ERROR_INVALID_PARAMETER;
  const std::lock_guard lock(core().mutex);
  core().callback = nullptr;
  core().enabled.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  ENTER();
  const std::lock_guard lock(core().mutex);
  if (!handle || !core().callback) return CUPTI_ERROR_INVALID_PARAMETER;
  // 13.5 has names for some calls that it refuses.
  const bool retired =
      domain == CUPTI_CB_DOMAIN_DRIVER_API && id == CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoD;
  if (retired && version() >= 130500) return CUPTI_ERROR_INVALID_PARAMETER;
  auto& enabled = core().enabled;
  if (enable) {
    enabled.insert({domain, id});
    core().hooked.insert({domain, id});
  } else {
    const bool unhooked = core().hooked.erase({domain, id}) > 0;
    if (unhooked && domain == CUPTI_CB_DOMAIN_DRIVER_API && core().threads_inside[id] > 0) {
      misuse("a call was unhooked under way: its thread's correlation id stands still from now on");
    }
    enabled.erase(enabled.lower_bound({domain, id == whole_domain ? 0 : id}),
                  enabled.upper_bound({domain, id}));
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle,
                              CUpti_CallbackDomain domain) {
  ENTER();
  return cuptiEnableCallback(enable, handle, domain, whole_domain);
}

int fake_is_launch_hooked() {
  const std::lock_guard lock(core().mutex);
  const auto has = [](uint32_t id) {
    return core().hooked.count({CUPTI_CB_DOMAIN_DRIVER_API, id});
  };
  return has(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) || has(whole_domain);
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  *name = domain == CUPTI_CB_DOMAIN_DRIVER_API ? call_name(id) : nullptr;
  return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

// All cubins get one checksum. The real CUPTI reads only 26 bytes, so its checksums collide too.
CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams* params) {
  if (in_callback) misuse("a cubin's checksum was taken in a callback: a deadlock");
  ENTER();
  params->cubinCrc = cubin_crc;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() {
  ENTER();
  forget_activity();
  void* restart = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "fake_restart_correlation");
  reinterpret_cast<decltype(&fake_restart_correlation)>(restart)();
  const std::lock_guard lock(core().mutex);
  core().callback = nullptr;
  core().enabled.clear();
  core().hooked.clear();
  ++epoch;
  attached = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream stream, uint8_t, uint32_t* id) {
  ENTER();
  *id = default_stream;
  return stream ? CUPTI_ERROR_NOT_SUPPORTED : CUPTI_SUCCESS;
}

CUptiResult cuptiGetContextId(CUcontext context, uint32_t* id) {
  ENTER();
  *id = context->id;
  return context->alive ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_CONTEXT;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  ENTER();
  *id = node->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t* id) {
  ENTER();
  *id = graph->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec executable, uint32_t* id) {
  ENTER();
  *id = executable->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) {
  ENTER();
  *device = context->device;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params*) {
  ENTER();
  // PerfWorks is opened by bare name and with no RUNPATH, as in NVIDIA's wheel.
  void* perfworks = dlopen("libnvperf_host.so", RTLD_LAZY);
  void* is_intact = perfworks ? dlsym(perfworks, "fake_perfworks") : nullptr;
  if (!is_intact || !reinterpret_cast<bool (*)()>(is_intact)()) return CUPTI_ERROR_UNKNOWN;
  core().counters_initialized = true;
  return CUPTI_SUCCESS;
}

// Tests call these to see what a capture has left behind.
int fake_attached() { return attached; }
int fake_slows_launches() {
  return callback_enabled(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) +
         callback_enabled(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED);
}

}  // extern "C"
