#include "session/readiness.h"

namespace gpufl {

Readiness::Readiness(Millis timeout, Observer observer)
    : timeout_(timeout), observer_(std::move(observer)) {}

void Readiness::begin() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::idle) return;
  state_ = State::initializing;
  began_ = Clock::now();
}

void Readiness::succeed() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::initializing) return;
  settle(Clock::now() > began_ + timeout_ ? std::optional(timeout_failure()) : std::nullopt);
}

void Readiness::fail(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::failed) settle(failure);
}

bool Readiness::wait() {
  std::unique_lock lock(mutex_);
  if (!settled_.wait_until(lock, began_ + timeout_,
                           [&] { return state_ != State::initializing; })) {
    settle(timeout_failure());
  }
  return state_ == State::ready;
}

State Readiness::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

std::optional<Failure> Readiness::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Failure Readiness::timeout_failure() const {
  return {reason::init_timeout,
          "Initialization did not finish within " + std::to_string(timeout_.count()) +
              " ms. If the machine is just slow, raise the deadline with --init-timeout, "
              "init_timeout= or GPUFL_INJECT_LAUNCH_WAIT_MS; otherwise run `gpufl doctor`."};
}

void Readiness::settle(const std::optional<Failure>& failure) {
  if (state_ == State::initializing) {
    init_ms_ = std::chrono::duration<double, std::milli>(Clock::now() - began_).count();
  }
  state_ = failure ? State::failed : State::ready;
  failure_ = failure;
  attempt([&] { observer_(failure, init_ms_); });
  settled_.notify_all();
}

}  // namespace gpufl
