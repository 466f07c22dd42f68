#pragma once

#include <mutex>

#include "cupti/callbacks/driver_calls.h"
#include "cupti/callbacks/host_calls.h"
#include "cupti/library/api.h"

namespace gpufl {

// Each level includes the ones before it, and costs more per launch.
enum class Callbacks : uint8_t { none, modules, instrumentation };

// Which callbacks a subscription gets. Each costs the host time, so some are on only for a while.
// Thread-safe, also inside a callback.
class CallbackSwitches {
 public:
  struct Request {
    Callbacks callbacks = Callbacks::none;
    bool launches = false;  // each launch, copy and fill
    bool gated = false;     // whenever those are watched, they pass through a gate
    bool code = false;      // loads, unloads and managed memory
    bool profiler_api = false;
  };

  CallbackSwitches(const Cupti& cupti, const Request& request) : cupti_(cupti), request_(request) {}

  const Request& request() const { return request_; }
  void open(CUpti_SubscriberHandle handle);
  // Returns the handle, or null if it was closed already. The rest do nothing from then on.
  CUpti_SubscriberHandle close();
  bool is_closed() const;

  void enable_requested();
  // False if it was watching them already. A call that is under way stays unseen.
  bool watch_launches();
  bool watches_launches() const;
  void watch_host_calls(const HostCalls& calls);
  // Switches those two off. Not for use beside CUPTI's activity records of calls.
  void ignore_launches();
  // Graphs' nodes; and kernels' launches and replays, unless all launches were wished for.
  void watch_names();
  // Has each launch tell its module, as the `modules` level does throughout.
  void watch_module_use(bool on);

 private:
  void enable(CUpti_CallbackId resource) const;
  void enable_call(CUpti_CallbackDomain domain, CUpti_CallbackId id) const;
  void enable(DriverCall::Kind kind) const;
  void enable_rare_calls() const;

  const Cupti& cupti_;
  const Request request_;
  mutable std::mutex mutex_;
  CUpti_SubscriberHandle handle_ = nullptr;
  bool launches_ = false, host_calls_ = false, graph_nodes_ = false, module_use_ = false;
};

}  // namespace gpufl
