#pragma once

#include <chrono>
#include <string>

#include "host/failure.h"
#include "host/json.h"

namespace gpufl {

// One connection to the launcher's socket, which takes a JSON line per event. It is opened for one
// step and closed again, so that the host never finds a descriptor of ours to close or inherit.
// Without a launcher, every call does nothing.
class LauncherLink {
 public:
  LauncherLink();
  ~LauncherLink();
  LauncherLink(const LauncherLink&) = delete;
  LauncherLink& operator=(const LauncherLink&) = delete;

  static bool expected();
  bool send(const char* event, Json details = {}) const;
  // Returns when the launcher lets the process go on, or is gone. Otherwise it kills the process.
  void await_verdict() const;
  // The same, for a launcher that only needs a moment. One that is stopped costs a few seconds.
  void await_briefly() const;

 private:
  int socket_ = -1;
};

// For what the user should hear at once: through the launcher, or else on standard error.
void alert(const char* event, const std::string& message, Json details = {});
void print_error(const std::string& message);

// Has the launcher's watchdog time the enclosing scope.
class WatchedStep {
 public:
  // `self_timed` says that the library will report the timeout itself, if it still can.
  WatchedStep(std::chrono::milliseconds deadline, const Failure& on_timeout, bool self_timed);
  ~WatchedStep();
  WatchedStep(const WatchedStep&) = delete;
  WatchedStep& operator=(const WatchedStep&) = delete;

 private:
  LauncherLink link_;
};

}  // namespace gpufl
