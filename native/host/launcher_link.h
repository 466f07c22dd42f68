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
  // Returns once the launcher lets the process go on, or is gone. It may kill the process instead.
  void await_verdict() const;
  // Does the same, but gives up after a few seconds, in case the launcher has been suspended.
  void await_briefly() const;

 private:
  int socket_ = -1;
};

// Tells the user at once, through the launcher if there is one, or else on standard error.
void alert(const char* event, const std::string& message, Json details = {});
void print_error(const std::string& message);

// Has the launcher's watchdog enforce a deadline on the enclosing scope.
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
