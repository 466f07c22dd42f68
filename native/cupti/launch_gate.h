#pragma once

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "background.h"

namespace gpufl {

// Keeps the host's launches out while CUPTI switches something that they would deadlock with, or
// crash on. Thread-safe.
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

  // Returns with the gate shut, once `await_gpu` has run behind it. A running kernel may be waiting
  // for a launch, so the gate opens again if that takes long; and stays shut for longer next time,
  // since a deep queue would otherwise never drain.
  template <class Wait>
  Hold hold(const Wait& await_gpu) {
    for (Millis patience{1'000};; patience *= 2) {
      Hold held = shut();
      const auto idle = in_background([&] {
        await_nobody_inside();
        await_gpu();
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
