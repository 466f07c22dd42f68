#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "cupti/callbacks/driver_calls.h"
#include "format/writer.h"
#include "host/demangle.h"
#include "host/launcher_link.h"

namespace gpufl {

// To patch a kernel, or to stop patching, CUPTI holds its launch until the context is idle. If a
// kernel on another stream is waiting for that very launch, neither ever ends, and no call can
// free them. This names the two, so that a new run can leave them out. Thread-safe.
class DeadlockWatch {
 public:
  DeadlockWatch(Writer& writer, Millis limit) : writer_(writer), limit_(limit) {}

  // Call enter() and leave() around each launch, and poll() on a timer. A graph has no `kernel`.
  void enter(const DriverCall& call, std::optional<StringId> kernel) {
    const std::lock_guard lock(mutex_);
    const Launch before = std::exchange(last_, {call.context, call.stream, kernel});
    if (kernel && before.kernel && before.context == call.context && before.stream != call.stream) {
      suspects_[std::this_thread::get_id()] = {*kernel, *before.kernel, Clock::now()};
    }
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    const auto node = suspects_.extract(std::this_thread::get_id());
    if (!node || node.mapped().reported || Clock::now() - node.mapped().since < notable_wait)
      return;
    if (!std::exchange(cautioned_, true)) writer_.note_caution(describe(node.mapped()));
  }

  void poll() {
    std::unique_lock lock(mutex_);
    const auto found = std::find_if(suspects_.begin(), suspects_.end(), [&](const auto& entry) {
      return !entry.second.reported && Clock::now() - entry.second.since >= limit_;
    });
    if (limit_ == Millis(0) || found == suspects_.end()) return;
    found->second.reported = true;
    const Suspect suspect = found->second;
    lock.unlock();
    const std::string message = describe(suspect);
    writer_.note_problem({reason::deadlock, message});
    alert("deadlock", message,
          Json().list("symbols", std::vector{writer_.text_of(suspect.running),
                                             writer_.text_of(suspect.held)}));
  }

 private:
  // A long wait that ended gets a caution too: a kernel may have timed out and misled its program.
  static constexpr Millis notable_wait{2'000};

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

  std::string describe(const Suspect& suspect) const {
    const auto name = [&](StringId kernel) { return name_for_message(writer_.text_of(kernel)); };
    const auto waited =
        std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - suspect.since);
    return "The sass pass held the launch of " + name(suspect.held) + " for " +
           std::to_string(waited.count()) + " s, to wait for " + name(suspect.running) +
           " on another stream. If they wait for each other, leave both out with --skip-kernel.";
  }

  Writer& writer_;
  const Millis limit_;
  std::mutex mutex_;
  Launch last_;
  std::map<std::thread::id, Suspect> suspects_;
  bool cautioned_ = false;
};

}  // namespace gpufl
