#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "cupti/callbacks/call_recorder.h"
#include "cupti/callbacks/callback_switches.h"
#include "cupti/callbacks/driver_calls.h"
#include "cupti/callbacks/launch_gate.h"
#include "cupti/callbacks/memory_calls.h"
#include "cupti/library/api.h"

namespace gpufl {

struct Module {
  uint32_t id;
  std::string_view cubin;  // It is valid until the module is unloaded.
};

class CallbackListener {
 public:
  virtual ~CallbackListener() = default;
  virtual void on_driver_call(const DriverCall& call) = 0;
  virtual void on_context_created(CUcontext) {}
  virtual void on_context_ending(CUcontext) {}
  virtual void on_module_loaded(const Module&) {}
  virtual void on_module_used(const Module&) {}
  virtual void on_module_unloading(const Module&) {}
  // A graph's node was made, or given other parameters.
  virtual void on_node_set(CUgraphNode, bool /*is_new*/) {}
  virtual void on_node_cloned(CUgraphNode, CUgraphNode /*original*/) {}
  virtual void on_node_ending(CUgraphNode) {}
  virtual void on_callback_failed(const Failure&) {}
};

// Follows some of the driver's calls in CUPTI's own form. It may be given other calls too.
class CallWatch {
 public:
  virtual ~CallWatch() = default;
  virtual std::vector<CUpti_CallbackId> calls() const = 0;
  virtual void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) = 0;
  virtual void on_context_created(CUcontext) {}
};

// CUPTI's one subscription. While it lasts, no other tool can have one.
class Subscription {
 public:
  using Request = CallbackSwitches::Request;
  struct Receivers {
    std::shared_ptr<CallbackListener> listener;
    std::shared_ptr<CallbackListener> code, sites;  // Two more listeners, which are called first.
    std::shared_ptr<LaunchGate> gate;  // Watched launches enter it after the listeners have run.
    std::shared_ptr<CallRecorder> calls;
    std::shared_ptr<MemoryListener> memory;
    std::vector<std::shared_ptr<CallWatch>> watches;  // They are called before the listeners.
  };

  Subscription(const Cupti& cupti, const Request& request);
  ~Subscription();
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;

  // Each of these sets one receiver. The callbacks that came before it are not delivered to it.
  void deliver_to(std::shared_ptr<CallbackListener> listener);
  void deliver_code_events_to(std::shared_ptr<CallbackListener> listener);
  void deliver_call_sites_to(std::shared_ptr<CallbackListener> listener);
  void deliver_memory_calls_to(std::shared_ptr<MemoryListener> listener);
  void record_calls_to(const std::shared_ptr<CallRecorder>& recorder);
  // Also enables the watch's callbacks, again if it has been added before. Starting to record API
  // calls silences those, so this must come after that.
  void add_watch(const std::shared_ptr<CallWatch>& watch);
  // The switches may outlive the subscription, and then do nothing.
  const std::shared_ptr<CallbackSwitches>& switches() const { return switches_; }
  LaunchGate& gate() const { return *receivers_.gate; }
  // Returns null unless the subscription is gated.
  const std::shared_ptr<LaunchGate>& shared_gate() const { return receivers_.gate; }
  // Drops the handle without unsubscribing, which after cuptiFinalize would attach CUPTI again.
  void forget() { switches_->close(); }
  bool is_forgotten() const { return switches_->is_closed(); }

  // Returns whether any subscription in this process has seen a graph being built or launched.
  static bool has_seen_graph();

 private:
  void release() const;

  const Cupti& cupti_;
  const std::shared_ptr<CallbackSwitches> switches_;
  Receivers receivers_;
};

// While it lives, the calling thread's CUDA calls are gpufl's own, and reach no listener.
class OwnCalls {
 public:
  OwnCalls() : outer_(std::exchange(active_, true)) {}
  ~OwnCalls() { active_ = outer_; }
  OwnCalls(const OwnCalls&) = delete;
  OwnCalls& operator=(const OwnCalls&) = delete;

  static bool are_active() { return active_; }

 private:
  static inline thread_local bool active_ = false;
  const bool outer_;
};

// Has `give_way` called whenever another tool in the process is about to subscribe, on that tool's
// thread. CUPTI would refuse it while we hold the subscription, and some tools then fail their job.
void before_others_subscribe(const Cupti& cupti, std::function<void()> give_way);

// Cancels that, and waits for a call of `give_way` that is under way.
void stop_giving_way();

}  // namespace gpufl
