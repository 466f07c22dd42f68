#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "gpufl.h"
#include "host/clock.h"
#include "host/failure.h"

namespace gpufl {

enum class State : int {
  idle = GPUFL_STATE_IDLE,
  initializing = GPUFL_STATE_INITIALIZING,
  ready = GPUFL_STATE_READY,
  failed = GPUFL_STATE_FAILED,
};

// A capture's state, which goes from idle to initializing, and then to ready or failed. The first
// failure is final, even if it comes after ready. Thread-safe.
class Readiness {
 public:
  // The observer gets each outcome before any waiter does, since a host may exit on a failure.
  using Observer = std::function<void(const std::optional<Failure>&, double init_ms)>;

  Readiness(Millis timeout, Observer observer)
      : timeout_(timeout), observer_(std::move(observer)) {}

  void begin() {
    const std::lock_guard lock(mutex_);
    if (state_ != State::idle) return;
    state_ = State::initializing;
    began_ = Clock::now();
  }

  // Moves to ready, unless a failure came first or the deadline has passed.
  void succeed() {
    const std::lock_guard lock(mutex_);
    if (state_ != State::initializing) return;
    settle(Clock::now() > began_ + timeout_ ? std::optional(timeout_failure()) : std::nullopt);
  }

  void fail(const Failure& failure) {
    const std::lock_guard lock(mutex_);
    if (state_ != State::failed) settle(failure);
  }

  // Returns whether the outcome is ready. If none comes by the deadline, it is init_timeout.
  bool wait() {
    std::unique_lock lock(mutex_);
    if (!settled_.wait_until(lock, began_ + timeout_,
                             [&] { return state_ != State::initializing; })) {
      settle(timeout_failure());
    }
    return state_ == State::ready;
  }

  State state() const {
    const std::lock_guard lock(mutex_);
    return state_;
  }

  std::optional<Failure> failure() const {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  Failure timeout_failure() const {
    return {reason::init_timeout,
            "Initialization did not finish within " + std::to_string(timeout_.count()) +
                " ms. If the machine is just slow, raise the deadline with --init-timeout, "
                "init_timeout= or GPUFL_INJECT_LAUNCH_WAIT_MS; otherwise run `gpufl doctor`."};
  }

 private:
  void settle(const std::optional<Failure>& failure) {
    if (state_ == State::initializing) {
      init_ms_ = std::chrono::duration<double, std::milli>(Clock::now() - began_).count();
    }
    state_ = failure ? State::failed : State::ready;
    failure_ = failure;
    attempt([&] { observer_(failure, init_ms_); });
    settled_.notify_all();
  }

  const Millis timeout_;
  const Observer observer_;
  mutable std::mutex mutex_;
  std::condition_variable settled_;
  State state_ = State::idle;
  Clock::time_point began_;
  double init_ms_ = 0;
  std::optional<Failure> failure_;
};

}  // namespace gpufl
