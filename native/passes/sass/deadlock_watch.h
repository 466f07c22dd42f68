#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "cupti/callbacks/subscription.h"
#include "format/writer.h"

namespace gpufl {

// To patch a kernel, or to stop patching, CUPTI holds its launch until the context is idle. If a
// kernel on another stream is waiting for that very launch, neither ever ends, and no call can
// free them. This names the two, so that a new run can leave them out. Thread-safe.
class DeadlockWatch {
 public:
  DeadlockWatch(Writer& writer, Millis limit) : writer_(writer), limit_(limit) {}

  // Call enter() and leave() around each launch, and poll() on a timer. A graph has no `kernel`.
  void enter(const DriverCall& call, std::optional<StringId> kernel);
  void leave();
  void poll();

 private:
  struct Launch {
    CUcontext context = nullptr;
    CUstream stream = nullptr;
    std::optional<StringId> kernel;
  };
  struct Suspect {
    StringId held, running;
    Clock::time_point since;
    bool reported = false;
  };

  std::string describe(const Suspect& suspect) const;

  Writer& writer_;
  const Millis limit_;
  std::mutex mutex_;
  Launch last_;
  std::map<std::thread::id, Suspect> suspects_;
  bool cautioned_ = false;
};

}  // namespace gpufl
