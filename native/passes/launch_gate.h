#pragma once

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "background.h"
#include "cupti/driver.h"

namespace gpufl {

// Keeps the host's launches out while PC sampling is switched. If one meets cuptiPCSamplingDisable,
// the two can deadlock inside CUPTI. Thread-safe.
class LaunchGate {
 public:
  struct Reopen {
    void operator()(LaunchGate* gate) const {
      const std::lock_guard lock(gate->mutex_);
      --gate->holds_;
      gate->changed_.notify_all();
    }
  };
  using Hold = std::unique_ptr<LaunchGate, Reopen>;

  void enter() {
    std::unique_lock lock(mutex_);
    const auto thread = std::this_thread::get_id();
    if (std::count(inside_.begin(), inside_.end(), thread) > 0) return;
    changed_.wait(lock, [&] { return holds_ == 0; });
    inside_.push_back(thread);
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    inside_.erase(std::remove(inside_.begin(), inside_.end(), std::this_thread::get_id()),
                  inside_.end());
    if (holds_ > 0) changed_.notify_all();
  }

  // Returns with the gate shut and the contexts idle. A running kernel may be waiting for a launch,
  // so the gate opens again if they take long; and stays shut for longer next time, since a deep
  // queue would otherwise never drain.
  Hold hold(const std::vector<CUcontext>& contexts) {
    for (Millis patience{1'000};; patience *= 2) {
      Hold held = shut();
      const auto idle = in_background([&] {
        await_nobody_inside();
        for (CUcontext context : contexts) ContextScope(context).synchronize();
      });
      if (ends_within(idle, patience)) return held;
      held.reset();
      idle.wait();
    }
  }

 private:
  Hold shut() {
    const std::lock_guard lock(mutex_);
    ++holds_;
    return Hold(this);
  }

  void await_nobody_inside() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return inside_.empty() || holds_ == 0; });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::thread::id> inside_;
  int holds_ = 0;
};

}  // namespace gpufl
