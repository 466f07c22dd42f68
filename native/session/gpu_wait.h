#pragma once

#include <algorithm>
#include <future>
#include <memory>

#include "cupti/driver/contexts.h"
#include "host/background.h"
#include "session/recorder.h"

namespace gpufl {

// Waits for the calling thread's context, the active primary contexts, and those that a capture has
// met. The driver's own wait can be neither timed nor interrupted, so it runs on a thread that can
// be abandoned. A device fault that it finds is noted in the capture.
class GpuWait {
 public:
  // What the process does after the wait. If it goes on, its stream captures must stay valid.
  enum class Host : uint8_t { goes_on, ends };

  // `recorder` may be null.
  GpuWait(const std::shared_ptr<Recorder>& recorder, Host host) {
    const Driver* driver = Driver::if_loaded();
    if (!driver || !driver->initialized()) return;
    idle_ = in_background([recorder = recorder && recorder->recording() ? recorder : nullptr, host,
                           current = current_context()] { wait(recorder.get(), host, current); });
  }

  bool ends_within(Millis limit) const {
    return !idle_.valid() || gpufl::ends_within(idle_, limit);
  }

 private:
  static constexpr Millis record_wait_limit{2'000};

  // Returns whether the wait must use the fence, which leaves stream captures intact. Passes that
  // arm contexts see stream captures begin and end, and need no fence. Tracing alone, and a capture
  // that has not started, cannot see them. The fence holds up every launch until the GPU is idle,
  // so cheaper waits come first, and it is not used on work that may be hung.
  static bool must_fence(Recorder* recorder, const LiveContexts& contexts) {
    if (recorder && recorder->passes().arms_contexts()) return false;
    for (CUcontext context : contexts) ContextScope(context).synchronize_default_stream();
    return !recorder || recorder->passes().await_work(record_wait_limit);
  }

  static void wait(Recorder* recorder, Host host, CUcontext current) {
    const bool goes_on = host == Host::goes_on;
    tolerate_stream_captures();
    const LiveContexts contexts(current);
    const bool fenced = goes_on && must_fence(recorder, contexts);
    const auto wait_for = [&](CUcontext context) {
      // With a stream capture open, Recorder::stop puts off the end, and the wait, until it closes.
      if (goes_on && recorder && recorder->passes().stream_captures().any_open()) return;
      const ContextScope scope(context);
      const CUresult result = fenced ? scope.fence() : scope.synchronize();
      if (recorder) recorder->note_result(result);
    };
    for (CUcontext context : contexts) wait_for(context);
    if (!recorder) return;
    recorder->contexts().for_each([&](CUcontext context) {
      if (std::count(contexts.begin(), contexts.end(), context) == 0) wait_for(context);
    });
  }

  std::shared_future<std::optional<Failure>> idle_;
};

}  // namespace gpufl
