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

  // These two are for a caller that cannot report when it leaves, and so never calls enter().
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

  // Call this when launches were not watched for a while, since some threads may have left unseen.
  void forget_open_launches() {
    inside_.for_each([](Threads& threads) { threads.clear(); });
  }

  // Shuts the gate, runs `await_gpu` behind it, and returns with the gate still shut. A running
  // kernel may be waiting for a launch, so the gate reopens if the wait takes long. The next
  // attempt then waits twice as long, since a deep queue would otherwise never drain.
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

  // Shuts the gate without waiting for the GPU, so every launch under way must have entered it.
  // Returns null, with the gate open again, if one is still inside after `limit`.
  Hold hold_within(Millis limit) {
    Hold held = shut();
    if (!holds_within(limit, [&] { return is_empty(); })) held.reset();
    return held;
  }

 private:
  using Threads = std::vector<uint32_t>;

  Hold shut() {
    const std::lock_guard lock(mutex_);
    ++holds_;
    return Hold(this);
  }

  // The gate is checked under the shard's lock, so await_nobody_inside() cannot miss a thread.
  bool try_to_enter() {
    return inside_.with_own([&](Threads& threads) {
      const uint32_t thread = thread_id();
      if (std::count(threads.begin(), threads.end(), thread) > 0) return true;
      if (holds_ > 0) return false;
      threads.push_back(thread);
      return true;
    });
  }

  bool is_empty() {
    bool empty = true;
    inside_.for_each([&](const Threads& threads) { empty = empty && threads.empty(); });
    return empty;
  }

  void await_nobody_inside() {
    while (holds_ > 0 && !is_empty()) std::this_thread::sleep_for(std::chrono::microseconds(200));
  }

  Sharded<Threads> inside_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> holds_{0};
};

}  // namespace gpufl
