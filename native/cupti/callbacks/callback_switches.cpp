#include "cupti/callbacks/callback_switches.h"

#include <utility>

#include "cupti/callbacks/memory_calls.h"

namespace gpufl {

using Kind = DriverCall::Kind;

void CallbackSwitches::open(CUpti_SubscriberHandle handle) {
  const std::lock_guard lock(mutex_);
  handle_ = handle;
}

CUpti_SubscriberHandle CallbackSwitches::close() {
  const std::lock_guard lock(mutex_);
  return std::exchange(handle_, nullptr);
}

bool CallbackSwitches::is_closed() const {
  const std::lock_guard lock(mutex_);
  return !handle_;
}

void CallbackSwitches::enable(CUpti_CallbackId resource) const {
  GPUFL_CUPTI_CALL(cupti_, cuptiEnableCallback, 1U, handle_, CUPTI_CB_DOMAIN_RESOURCE, resource);
}

void CallbackSwitches::enable_call(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const CUptiResult result = cupti_.cuptiEnableCallback(1U, handle_, domain, id);
  if (result == CUPTI_SUCCESS) enabled_calls_.emplace(domain, id);
  // An older CUPTI lacks the newest forms of a call, and 13.5 names some that it then refuses.
  if (result != CUPTI_ERROR_INVALID_PARAMETER) cupti_.check(result, "cuptiEnableCallback");
}

void CallbackSwitches::enable(Kind kind) {
  for (const auto id : callback_ids(cupti_, kind)) enable_call(CUPTI_CB_DOMAIN_DRIVER_API, id);
}

void CallbackSwitches::enable_requested() {
  std::unique_lock lock(mutex_);
  enable(CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  enable(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  if (request_.code || request_.callbacks >= Callbacks::modules) {
    enable(CUPTI_CBID_RESOURCE_MODULE_LOADED);
    enable(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
  }
  if (request_.graph_sites) {
    enable(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED);
    enable(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
  }
  // This callback comes at each launch, also for a module that is older than the capture. Without
  // it, CUPTI 13.0 patches only some kernels for SASS counts.
  if (request_.callbacks >= Callbacks::modules) enable(CUPTI_CBID_RESOURCE_MODULE_PROFILED);
  if (request_.callbacks == Callbacks::instrumentation) {
    // This enables more than we listen to, because CUPTI 13.0 overlooks a module whose thread has
    // not yet passed through an API callback. With lazy loading, nearly any call can load a module.
    GPUFL_CUPTI_CALL(cupti_, cuptiEnableDomain, 1U, handle_, CUPTI_CB_DOMAIN_DRIVER_API);
    launches_ = true;
    return;
  }
  enable_rare_calls();
  // A sampler must see every replay, and can do without the other launches.
  if (request_.callbacks == Callbacks::modules) enable(Kind::graph_launch);
  lock.unlock();
  if (request_.launches) watch_launches();
}

void CallbackSwitches::enable_rare_calls() {
  for (const Kind kind : {Kind::graph_instantiate, Kind::begin_capture, Kind::end_capture}) {
    enable(kind);
  }
  if (request_.code) {
    for (const auto id : memory_callback_ids()) enable_call(CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  if (request_.code || request_.callbacks >= Callbacks::modules) enable(Kind::module_load);
  if (request_.graph_sites || request_.callbacks >= Callbacks::modules ||
      (graph_nodes_ && !cupti_.reports_node_updates())) {
    enable(Kind::graph_update);
  }
  if (request_.counters) {
    for (const Kind kind :
         {Kind::graph_update, Kind::graph_edit, Kind::graph_destroy, Kind::event_record,
          Kind::event_time, Kind::module_unload, Kind::library_unload})
      enable(kind);
  }
  if (!request_.profiler_api) return;
  enable(Kind::profiler_start);
  enable(Kind::profiler_stop);
}

bool CallbackSwitches::watch_launches() {
  const std::lock_guard lock(mutex_);
  if (!handle_ || std::exchange(launches_, true)) return false;
  for (const Kind kind : {Kind::launch, Kind::graph_launch, Kind::transfer}) enable(kind);
  return true;
}

bool CallbackSwitches::watches_launches() const {
  const std::lock_guard lock(mutex_);
  return launches_;
}

void CallbackSwitches::watch_host_calls(const HostCalls& calls) {
  const std::lock_guard lock(mutex_);
  if (!handle_ || std::exchange(host_calls_, true)) return;
  for (const auto& [domain, id] : calls.with_rows()) enable_call(domain, id);
}

void CallbackSwitches::watch_calls(const std::vector<CUpti_CallbackId>& of_driver) {
  const std::lock_guard lock(mutex_);
  if (!handle_) return;
  for (const auto id : of_driver) enable_call(CUPTI_CB_DOMAIN_DRIVER_API, id);
}

// Disabling a domain leaves its calls' hooks, through which they go on entering CUPTI. Disabling a
// single call removes its hook, but CUPTI then misses the return of a thread that is inside it, and
// gives all of that thread's later calls the same correlation id.
void CallbackSwitches::ignore_launches(bool before_any_call) {
  const std::lock_guard lock(mutex_);
  if (!handle_) return;
  launches_ = host_calls_ = false;
  for (const auto& [domain, id] : std::exchange(enabled_calls_, {})) {
    if (before_any_call) cupti_.cuptiEnableCallback(0U, handle_, domain, id);
  }
  for (const auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API}) {
    GPUFL_CUPTI_CALL(cupti_, cuptiEnableDomain, 0U, handle_, domain);
  }
  enable_rare_calls();
}

void CallbackSwitches::watch_names() {
  const std::lock_guard lock(mutex_);
  if (!handle_ || std::exchange(graph_nodes_, true)) return;
  enable(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED);
  enable(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING);
  if (cupti_.reports_node_updates()) {
    enable(CUPTI_CBID_RESOURCE_GRAPH_NODE_SET_PARAMS);
  } else {
    enable(Kind::graph_update);
  }
  if (request_.launches) return;
  enable(Kind::launch);
  enable(Kind::graph_launch);
}

void CallbackSwitches::watch_module_use(bool on) {
  if (request_.callbacks >= Callbacks::modules) return;
  const std::lock_guard lock(mutex_);
  if (!handle_ || std::exchange(module_use_, on) == on) return;
  GPUFL_CUPTI_CALL(cupti_, cuptiEnableCallback, uint32_t{on}, handle_, CUPTI_CB_DOMAIN_RESOURCE,
                   CUpti_CallbackId{CUPTI_CBID_RESOURCE_MODULE_PROFILED});
}

}  // namespace gpufl
