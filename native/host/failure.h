#pragma once

#include <pthread.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "host/json.h"

namespace gpufl {

// The reason codes, which scripts match on. docs/troubleshooting.md lists them.
namespace reason {
inline constexpr auto activity_not_enabled = "activity_not_enabled";
inline constexpr auto capture_active = "capture_active";
inline constexpr auto counters_busy = "counters_busy";
inline constexpr auto cupti_error = "cupti_error";
inline constexpr auto cupti_incompatible = "cupti_incompatible";
inline constexpr auto cupti_not_found = "cupti_not_found";
inline constexpr auto deadlock = "deadlock";
inline constexpr auto device_launches = "device_launches";
inline constexpr auto window_late = "window_late";
inline constexpr auto driver_not_found = "driver_not_found";
inline constexpr auto init_timeout = "init_timeout";
inline constexpr auto insufficient_privileges = "insufficient_privileges";
inline constexpr auto internal_error = "internal_error";
inline constexpr auto invalid_option = "invalid_option";
inline constexpr auto metric_unavailable = "metric_unavailable";
inline constexpr auto no_capture = "no_capture";
inline constexpr auto out_of_memory = "out_of_memory";
inline constexpr auto output_unwritable = "output_unwritable";
inline constexpr auto size_limit = "size_limit";
inline constexpr auto stale_names = "stale_names";
inline constexpr auto stop_timeout = "stop_timeout";
inline constexpr auto subscriber_conflict = "subscriber_conflict";
inline constexpr auto unsupported_device = "unsupported_device";
}  // namespace reason

// An error with a stable reason code. Its message names the cause and then the remedy.
class Failure : public std::runtime_error {
 public:
  Failure(const char* reason, const std::string& message)
      : std::runtime_error(message), reason_(reason) {}
  const char* reason() const { return reason_; }

 private:
  const char* reason_;
};

inline Json describe(const Failure& failure) {
  return Json().text("reason", failure.reason()).text("message", failure.what());
}

// The failure of last resort. It is built at load time and never destroyed, and copying it
// allocates nothing, so it can be returned even when no memory is left.
inline const Failure& unknown_failure =
    *new Failure(reason::internal_error, "gpufl failed unexpectedly. Please report this.");

// Runs `action` and turns what it throws into a value. Use it only inside an attempt().
template <class Action>
std::optional<Failure> caught(Action&& action) noexcept {
  try {
    try {
      action();
      return std::nullopt;
    } catch (const Failure& failure) {
      return failure;
    } catch (const std::exception& error) {
      return Failure(reason::internal_error,
                     std::string("gpufl failed unexpectedly (") + error.what() +
                         "). Check the memory and thread limits, or report this.");
    }
  } catch (...) {
    return unknown_failure;
  }
}

// Runs `action` and turns what it throws into a value, so that nothing unwinds into the host.
template <class Action>
std::optional<Failure> attempt(Action&& action) noexcept {
  // Cancelling a thread unwinds it, and catching that would abort the host.
  struct Uncancellable {
    int previous = 0;
    Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous); }
    ~Uncancellable() { pthread_setcancelstate(previous, &previous); }
  } uncancellable;
  return caught(action);
}

}  // namespace gpufl
