#pragma once

#include <condition_variable>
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
    std::unique_lock lock(mutex_);
    if (wanted) switch_to(lock, *wanted);
    if (closed_) return std::nullopt;
    ++launching_;
    return counter_.enabled();
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    if (--launching_ == 0) no_launches_.notify_all();
  }

  void switch_to(bool wanted) {
    std::unique_lock lock(mutex_);
    switch_to(lock, wanted);
  }

  void collect() {
    const std::lock_guard lock(mutex_);
    if (counter_.enabled()) counter_.collect();
  }

  // Skips its turn while a switch is waiting for the GPU.
  void write_if_free() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) counter_.write();
  }

  void close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    no_launches_.wait(lock, [&] { return launching_ == 0; });
    const auto failure = attempt([&] { switch_to(lock, false); });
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
  bool closed_ = false;
};

}  // namespace gpufl
