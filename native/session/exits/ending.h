#pragma once

#include <csignal>
#include <cstdint>

#include "host/json.h"

namespace gpufl {

// Why a capture is ending. It is small enough to pass from a signal handler in one atomic.
struct alignas(8) Ending {
  enum class Cause : uint32_t {
    none,
    stop,         // The host called gpufl_stop.
    exit,         // A normal exit, which runs the exit handlers.
    forked_exit,  // _exit(0) in a forked child, which is how such a child is meant to leave.
    sudden_exit,  // Any other _exit.
    signal,
    exec,
    failed_exec,
  };
  Cause cause = Cause::none;
  int32_t number = 0;  // The exit status, or the signal's number.

  bool host_goes_on() const { return cause == Cause::stop; }

  // Returns whether the process chose or was asked to end. Otherwise its file is marked unfinished.
  bool orderly() const {
    if (cause == Cause::signal) return number != SIGABRT && number != SIGQUIT;
    return cause != Cause::sudden_exit && cause != Cause::exec;
  }

  Json describe() const {
    switch (cause) {
      case Cause::stop:
        return Json().text("cause", "stop");
      case Cause::exit:
        return Json().text("cause", "exit").number("status", number & 255);
      case Cause::forked_exit:
      case Cause::sudden_exit:
        return Json().text("cause", "_exit").number("status", number & 255);
      case Cause::signal:
        return Json().text("cause", "signal").number("signal", number);
      case Cause::exec:
        return Json().text("cause", "exec");
      default:
        return Json().text("cause", "none");
    }
  }
};

}  // namespace gpufl
