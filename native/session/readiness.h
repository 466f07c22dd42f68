#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "gpufl.h"
#include "host/background.h"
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

  Readiness(Millis timeout, Observer observer);

  void begin();
  // Moves to ready, unless a failure came first or the deadline has passed.
  void succeed();
  void fail(const Failure& failure);
  // Returns whether the outcome is ready. If none comes by the deadline, it is init_timeout.
  bool wait();

  State state() const;
  std::optional<Failure> failure() const;
  Failure timeout_failure() const;

 private:
  void settle(const std::optional<Failure>& failure);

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
