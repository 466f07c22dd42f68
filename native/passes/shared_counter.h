#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <optional>
#include <utility>

#include "cupti/sass_counter.h"

namespace gpufl {

// A context's counter, shared by the threads that launch on it. It switches only while none of them
// is inside a launch, so each launch knows whether it was instrumented.
class SharedCounter {
 public:
  explicit SharedCounter(SassCounter counter) : counter_(std::move(counter)) {}

  // Switches if asked to, and returns the state that now holds until leave(). Once closed it
  // returns nothing, and leave() must not follow.
  std::optional<bool> enter(std::optional<bool> wanted) {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!closed_) lock.lock();
    if (!closed_ && wanted) switch_to(lock, *wanted);
    if (closed_) {
      if (lock) lock.unlock();
      // Until it is off, a launch would still be counted. A hung GPU must not hold that up for
      // long.
      off_.wait_until(hold_until_.load());
      return std::nullopt;
    }
    ++launching_;
    return counter_.enabled();
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    if (--launching_ == 0) no_launches_.notify_all();
  }

  void switch_to(bool wanted) {
    if (closed_) return;
    std::unique_lock lock(mutex_);
    switch_to(lock, wanted);
  }

  void collect() {
    if (closed_) return;
    const std::lock_guard lock(mutex_);
    if (counter_.enabled()) counter_.collect();
  }

  // Skips its turn while a switch is waiting for the GPU.
  void write_if_free() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) counter_.write();
  }

  void close() {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    hold_until_ = Clock::now() + Millis(1'000);
    closed_ = true;
    no_launches_.wait(lock, [&] { return launching_ == 0; });
    const auto failure = attempt([&] { switch_to(lock, false); });
    switched_off_.set_value();
    counter_.write();
    if (failure) throw Failure(*failure);
  }

 private:
  void switch_to(std::unique_lock<std::mutex>& lock, bool wanted) {
    no_launches_.wait(lock, [&] { return launching_ == 0 || counter_.enabled() == wanted; });
    if (wanted && !closed_ && !counter_.enabled()) counter_.enable();
    if (!wanted && counter_.enabled()) counter_.disable();
  }

  std::mutex mutex_;
  std::condition_variable no_launches_;
  SassCounter counter_;
  int launching_ = 0;
  std::atomic<bool> closed_{false};
  std::atomic<Clock::time_point> hold_until_{Clock::time_point::min()};
  std::promise<void> switched_off_;
  const std::shared_future<void> off_ = switched_off_.get_future().share();
};

}  // namespace gpufl
