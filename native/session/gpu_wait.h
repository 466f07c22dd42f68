#pragma once

#include <future>
#include <memory>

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
  GpuWait(const std::shared_ptr<Recorder>& recorder, Host host);

  bool ends_within(Millis limit) const {
    return !idle_.valid() || gpufl::ends_within(idle_, limit);
  }

 private:
  std::shared_future<std::optional<Failure>> idle_;
};

}  // namespace gpufl
