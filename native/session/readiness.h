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

// idle -> initializing -> ready | failed. The first failure latches, also one after ready.
class Readiness {
 public:
  // Told of each outcome before any waiter learns of it, since a host may exit on a failure.
  using Observer = std::function<void(const std::optional<Failure>&, double init_ms)>;

  Readiness(Millis timeout, Observer observer);

  void begin();
  // Ready, unless a failure has latched or the deadline has passed.
  void succeed();
  void fail(const Failure& failure);
  // Returns once settled; at the deadline it settles as init_timeout. True when ready.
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
