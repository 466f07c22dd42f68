#include "passes/sass/deadlock_watch.h"

#include <algorithm>
#include <utility>

#include "cupti/code/demangle.h"
#include "host/launcher_link.h"

namespace gpufl {
namespace {

// A long wait that ended still gets a caution: a kernel may have timed out, and misled its program.
constexpr Millis notable_wait{2'000};

}  // namespace

void DeadlockWatch::enter(const DriverCall& call, std::optional<StringId> kernel) {
  const std::lock_guard lock(mutex_);
  const Launch before = std::exchange(last_, {call.context, call.stream, kernel});
  if (kernel && before.kernel && before.context == call.context && before.stream != call.stream) {
    suspects_[std::this_thread::get_id()] = {*kernel, *before.kernel, Clock::now()};
  }
}

void DeadlockWatch::leave() {
  const std::lock_guard lock(mutex_);
  const auto node = suspects_.extract(std::this_thread::get_id());
  if (!node || node.mapped().reported || Clock::now() - node.mapped().since < notable_wait) return;
  if (!std::exchange(cautioned_, true)) writer_.note_caution(describe(node.mapped()));
}

void DeadlockWatch::poll() {
  std::unique_lock lock(mutex_);
  const auto found = std::find_if(suspects_.begin(), suspects_.end(), [&](const auto& entry) {
    return !entry.second.reported && Clock::now() - entry.second.since >= limit_;
  });
  if (limit_ == Millis(0) || found == suspects_.end()) return;
  found->second.reported = true;
  const Suspect suspect = found->second;
  lock.unlock();
  const std::string message = describe(suspect);
  writer_.note_problem({reason::deadlock, message});
  alert("deadlock", message,
        Json().list("symbols",
                    std::vector{writer_.text_of(suspect.running), writer_.text_of(suspect.held)}));
}

std::string DeadlockWatch::describe(const Suspect& suspect) const {
  const auto name = [&](StringId kernel) { return name_for_message(writer_.text_of(kernel)); };
  const auto waited =
      std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - suspect.since);
  return "The sass pass held the launch of " + name(suspect.held) + " for " +
         std::to_string(waited.count()) + " s, to wait for " + name(suspect.running) +
         " on another stream. If they wait for each other, leave both out with --skip-kernel.";
}

}  // namespace gpufl
