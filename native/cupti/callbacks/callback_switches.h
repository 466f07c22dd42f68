#pragma once

#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "cupti/callbacks/driver_calls.h"
#include "cupti/callbacks/host_calls.h"
#include "cupti/library/api.h"

namespace gpufl {

// How many callbacks a run needs. Each level includes those before it, and costs more per launch.
enum class Callbacks : uint8_t { none, modules, instrumentation };

// Switches a subscription's callbacks on and off. Each costs the host time, so some are on only for
// a while. Thread-safe, also inside a callback.
class CallbackSwitches {
 public:
  struct Request {
    Callbacks callbacks = Callbacks::none;
    bool launches = false;     // Call back at each launch, copy and fill.
    bool gated = false;        // Pass those calls through a LaunchGate whenever they are watched.
    bool code = false;         // Call back at loads and unloads, and when memory comes or goes.
    bool graph_sites = false;  // Call back when graph nodes are made, cloned or replaced.
    bool counters = false;     // Call back at changes to graphs, at events, and at unloads.
    bool profiler_api = false;
  };

  CallbackSwitches(const Cupti& cupti, const Request& request) : cupti_(cupti), request_(request) {}

  const Request& request() const { return request_; }
  void open(CUpti_SubscriberHandle handle);
  // Returns the handle, or null if it was already closed. The methods below then do nothing.
  CUpti_SubscriberHandle close();
  bool is_closed() const;

  void enable_requested();
  // Returns false if launches were already watched. A call that is under way stays unseen.
  bool watch_launches();
  bool watches_launches() const;
  void watch_host_calls(const HostCalls& calls);
  void watch_calls(const std::vector<CUpti_CallbackId>& of_driver);
  // Undoes the three kinds of watching above. It must not be used while CUPTI records API calls.
  // `before_any_call` says that CUDA has yet to start, so that no thread is inside a watched call.
  void ignore_launches(bool before_any_call);
  // Enables what true names need: the callbacks for graph nodes, kernel launches and graph replays.
  void watch_names();
  // Has each launch report its module, as the `modules` level does all the time.
  void watch_module_use(bool on);

 private:
  void enable(CUpti_CallbackId resource) const;
  void enable_call(CUpti_CallbackDomain domain, CUpti_CallbackId id);
  void enable(DriverCall::Kind kind);
  void enable_rare_calls();

  const Cupti& cupti_;
  const Request request_;
  mutable std::mutex mutex_;
  CUpti_SubscriberHandle handle_ = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> enabled_calls_;
  bool launches_ = false, host_calls_ = false, graph_nodes_ = false, module_use_ = false;
};

}  // namespace gpufl
