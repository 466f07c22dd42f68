#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <optional>
#include <utility>

#include "cupti/counters/sass_counter.h"
#include "cupti/driver/stream_captures.h"
#include "passes/sass/checkpoints.h"

namespace gpufl {

// A context's counter, shared by the threads that launch on it. It switches only while none of them
// is inside a launch, so each launch knows whether it was instrumented.
class SharedCounter {
 public:
  explicit SharedCounter(SassCounter counter) : counter_(std::move(counter)) {}

  // Comes before enter(), and waits a bounded time.
  void await_checkpoint() {
    if (closed_ || !at_checkpoint_) return;
    std::unique_lock lock(mutex_);
    checkpoint_over_.wait_until(lock, checkpoints_.held_until(),
                                [&] { return closed_ || !at_checkpoint_; });
  }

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
    if (counter_.enabled()) checkpoints_.note_launch();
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

  // Call it on a timer. It skips its turn while a switch is waiting for the GPU.
  void save(StreamCaptures& stream_captures) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    const auto failure = attempt([&] {
      const auto turn = !closed_ && counter_.enabled() ? stream_captures.try_turn() : nullptr;
      at_checkpoint_ = turn && Driver::load().cuCtxRecordEvent && checkpoints_.poll();
      if (!at_checkpoint_ || launching_ > 0) return;
      const auto began = Clock::now();
      if (!counter_.collect_if_idle(idle_wait)) return;
      checkpoints_.note_saved(Clock::now() - began);
      at_checkpoint_ = false;
    });
    if (!at_checkpoint_) checkpoint_over_.notify_all();
    counter_.write();
    if (failure) throw Failure(*failure);
  }

  void close() {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    hold_until_ = Clock::now() + Millis(1'000);
    closed_ = true;
    checkpoint_over_.notify_all();
    no_launches_.wait(lock, [&] { return launching_ == 0; });
    const auto failure = attempt([&] { switch_to(lock, false); });
    switched_off_.set_value();
    counter_.write();
    if (failure) throw Failure(*failure);
  }

 private:
  static constexpr Millis idle_wait{20};

  void switch_to(std::unique_lock<std::mutex>& lock, bool wanted) {
    no_launches_.wait(lock, [&] { return launching_ == 0 || counter_.enabled() == wanted; });
    if (wanted && !closed_ && !counter_.enabled()) counter_.enable();
    if (!wanted && counter_.enabled()) counter_.disable();
  }

  std::mutex mutex_;
  std::condition_variable no_launches_, checkpoint_over_;
  SassCounter counter_;
  Checkpoints checkpoints_;
  int launching_ = 0;
  std::atomic<bool> closed_{false}, at_checkpoint_{false};
  std::atomic<Clock::time_point> hold_until_{Clock::time_point::min()};
  std::promise<void> switched_off_;
  const std::shared_future<void> off_ = switched_off_.get_future().share();
};

}  // namespace gpufl
