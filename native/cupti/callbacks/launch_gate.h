#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "host/background.h"
#include "host/sharded.h"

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
    while (!try_to_enter()) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return holds_ == 0; });
    }
  }

  // These two are for a caller that cannot say when it leaves.
  bool is_shut() const { return holds_ > 0; }
  bool opens_within(Millis limit) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, limit, [&] { return holds_ == 0; });
  }

  void leave() {
    inside_.with_own([](Threads& threads) {
      threads.erase(std::remove(threads.begin(), threads.end(), thread_id()), threads.end());
    });
  }

  // For when launches were not watched for a while, so that some may have left unseen.
  void forget_open_launches() {
    inside_.for_each([](Threads& threads) { threads.clear(); });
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
  using Threads = std::vector<uint32_t>;

  Hold shut() {
    const std::lock_guard lock(mutex_);
    ++holds_;
    return Hold(this);
  }

  // A thread that finds the gate open is listed before its shard can next be looked at.
  bool try_to_enter() {
    return inside_.with_own([&](Threads& threads) {
      const uint32_t thread = thread_id();
      if (std::count(threads.begin(), threads.end(), thread) > 0) return true;
      if (holds_ > 0) return false;
      threads.push_back(thread);
      return true;
    });
  }

  void await_nobody_inside() {
    while (holds_ > 0) {
      bool empty = true;
      inside_.for_each([&](const Threads& threads) { empty = empty && threads.empty(); });
      if (empty) return;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  Sharded<Threads> inside_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> holds_{0};
};

}  // namespace gpufl
