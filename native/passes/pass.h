#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cupti/activity/expected_work.h"
#include "cupti/activity/launch_pause.h"
#include "cupti/callbacks/subscription.h"
#include "cupti/code/call_kernels.h"
#include "cupti/driver/stream_captures.h"
#include "cupti/library/api.h"
#include "format/writer.h"
#include "passes/run_options.h"

namespace gpufl {

enum class ContextFate : uint8_t {
  destroyed,  // The calling thread is destroying the context, and is inside the driver.
  lives_on,   // The context stays alive, and other threads may be launching on it.
};

// One way of measuring; passes/registry.cpp lists them all. Any method may throw a Failure, and may
// be called from any thread.
class Pass {
 public:
  virtual ~Pass() = default;

  // Returns the activity kinds that must be enabled for the capture to be ready.
  virtual std::vector<ActivityKind> required_kinds() const { return {}; }

  // Called when the capture gains CUPTI's subscription, and with null when it has none.
  virtual void use_subscription(Subscription*) {}
  // Called before the subscription is given up to another tool.
  virtual void before_giving_way() {}
  // Returns a pause if launches must be held back while the required kinds are switched.
  virtual std::unique_ptr<LaunchPause> pause_launches(Subscription*) { return nullptr; }
  // Called before that pause, when the required kinds are about to be switched off.
  virtual void before_tracing_stops() {}
  // Called at each switch of the required kinds, inside that pause.
  virtual void start_tracing(Subscription*) {}
  virtual void stop_tracing() {}
  // Called before CUPTI is detached between windows. The pass must then make no call to CUPTI until
  // resume_cupti(). It returns false if it cannot promise that yet, and CUPTI then stays attached.
  virtual bool suspend_cupti() { return false; }
  virtual void resume_cupti() {}
  virtual void on_cupti_detached() {}

  // A pass with need::contexts sets each context up here, before the launches that it will see.
  virtual void arm(const Context&) {}
  // Collects what is left on the context, which may mean waiting for its kernels.
  virtual void disarm(CUcontext, ContextFate) {}
  virtual void on_driver_call(const DriverCall&) {}
  // A pass with need::cubins hears of each load and unload, and of the module inside each launch.
  virtual void on_module(ModuleEvent, const Module&) {}

  // These may wait for the GPU. Tracing starts after open_window(), unless the pass has to control
  // that moment and calls `start_tracing` itself.
  virtual void open_window(const std::function<void()>& /*start_tracing*/) {}
  virtual void close_window() {}

  // Hands finished data to the writer, every 100 ms. It never waits for the GPU.
  virtual void drain() = 0;
  // Hands over unfinished data too, even if it is then lost to later drains, as before an exec.
  virtual void salvage() { drain(); }
  // Hands over the last data, at the end of the capture.
  virtual void finish() { drain(); }
  // Waits up to `limit` for the work that the pass has seen launched, with no call to the driver.
  // Returns false if that work stood still all the while, or if the pass cannot tell.
  virtual bool await_work(Millis) { return false; }
};

// What every pass is constructed from. The objects that it refers to outlive the passes.
struct PassInputs {
  const Cupti& cupti;
  Writer& writer;
  const RunOptions& options;
  StreamCaptures& stream_captures;
  const UsedCodes& used_codes;  // It is filled only for need::cubins.
  // Has every launch reach on_driver_call from now on. It returns false if they already did.
  std::function<bool()> watch_launches;
  bool late;  // The host may have used CUDA and NVTX before the capture began.
  std::shared_ptr<ExpectedWork> expected_work;  // It is null without need::expected_work.
};

// A pass whose options have been read and checked. It is made later, once CUPTI has been loaded.
struct PassPlan {
  std::function<std::unique_ptr<Pass>(const PassInputs&)> make;
  Json header;      // The pass's options, as the file header stores them.
  Needs needs = 0;  // The needs that depend on its options. The registry adds the rest.
  const char* name = "";
};

// Returns the plan for a pass whose constructor takes the PassInputs and its own OptionGroup.
template <class PassType, class Options>
PassPlan plan_for(const Options& options) {
  return {
      [options](const PassInputs& inputs) { return std::make_unique<PassType>(inputs, options); },
      options.header()};
}

}  // namespace gpufl
