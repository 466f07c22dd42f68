#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cupti/activity/launch_pause.h"
#include "cupti/callbacks/subscription.h"
#include "cupti/driver/stream_captures.h"
#include "cupti/library/api.h"
#include "format/writer.h"
#include "passes/run_options.h"

namespace gpufl {

enum class ContextFate : uint8_t {
  destroyed,  // by the thread that disarms it, from inside the driver
  lives_on,   // and other threads may be launching on it
};

// One way of measuring. Any method may throw a Failure, and may be called from any thread.
class Pass {
 public:
  virtual ~Pass() = default;

  virtual std::vector<ActivityKind> required_kinds() const { return {}; }

  // Comes when the capture gains CUPTI's subscription, and with null when it has given that up.
  virtual void use_subscription(Subscription*) {}
  // Null unless launches must be held back while the required kinds are switched.
  virtual std::unique_ptr<LaunchPause> pause_launches(Subscription*) { return nullptr; }
  // Comes with each switch of the required kinds, inside that pause.
  virtual void start_tracing(Subscription*) {}
  virtual void stop_tracing() {}
  // Between windows: makes no call to CUPTI until tracing starts again. False if it is too early.
  virtual bool suspend_cupti() { return false; }
  virtual void resume_cupti() {}
  virtual void on_cupti_detached() {}

  virtual void arm(const Context&) {}
  // Collects what is left on the context, which may mean waiting for its kernels.
  virtual void disarm(CUcontext, ContextFate) {}
  virtual void on_driver_call(const DriverCall&) {}

  // These may wait for the GPU. A pass that tracing cannot start beside calls `start_tracing`
  // itself.
  virtual void open_window(const std::function<void()>& /*start_tracing*/) {}
  virtual void close_window() {}

  // Hands finished data to the writer, every 100 ms. It never waits for the GPU.
  virtual void drain() = 0;
  // Also hands over what only the end of the process justifies giving up.
  virtual void salvage() { drain(); }
  // The last drain.
  virtual void finish() { drain(); }
  // Waits up to `limit` for the work that the pass has seen launched, with no call to the driver.
  // False if that work stood still all the while, or if the pass cannot tell.
  virtual bool await_work(Millis) { return false; }
};

// What every pass is made from. It outlives them.
struct PassInputs {
  const Cupti& cupti;
  Writer& writer;
  const RunOptions& options;
  StreamCaptures& stream_captures;
  // Has every launch reach on_driver_call from now on. False if they did already.
  std::function<bool()> watch_launches;
  bool late;  // the host may have used CUDA and NVTX before
};

// A pass whose options have been read and checked. It is made later, once CUPTI has been loaded.
struct PassPlan {
  std::function<std::unique_ptr<Pass>(const PassInputs&)> make;
  Json header;      // the pass's options, as the file header stores them
  Needs needs = 0;  // those that depend on its options; the registry adds the rest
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
