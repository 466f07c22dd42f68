#include "session/session.h"

#include <cstdlib>
#include <utility>

#include "cupti/driver/contexts.h"
#include "host/background.h"
#include "host/launcher_link.h"
#include "host/per_process.h"
#include "session/exits/exit_watch.h"
#include "session/exits/signals.h"

namespace gpufl::session {
namespace {

// A program may exit with a kernel that never ends, and must still exit.
constexpr Millis gpu_wait_at_exit{5'000};
// Whoever sends a signal, or calls _exit, expects the process to go at once.
constexpr Millis gpu_wait_at_sudden_end{250};

struct Slot {
  std::mutex mutex;
  std::shared_ptr<Recorder> current;
  std::weak_ptr<Recorder> previous;
};

std::shared_ptr<Recorder> current() {
  auto& slot = per_process<Slot>();
  const std::lock_guard lock(slot.mutex);
  return slot.current;
}

std::shared_ptr<Recorder> latest() {
  auto& slot = per_process<Slot>();
  const std::lock_guard lock(slot.mutex);
  return slot.current ? slot.current : slot.previous.lock();
}

void release(const std::shared_ptr<Recorder>& recorder) {
  exit_watch::stop();
  auto& slot = per_process<Slot>();
  const std::lock_guard lock(slot.mutex);
  if (slot.current == recorder) slot.previous = std::exchange(slot.current, nullptr);
}

std::optional<Failure> end(const std::shared_ptr<Recorder>& recorder, Ending ending,
                           Millis gpu_wait) {
  const bool goes_on = ending.host_goes_on();
  if (recorder->recording()) {
    recorder->note_ending(ending);
    const GpuWait wait(recorder, goes_on ? GpuWait::Host::goes_on : GpuWait::Host::ends);
    if (const auto failure = recorder->stop(ending, wait.ends_within(gpu_wait))) return failure;
  }
  if (goes_on) return std::nullopt;
  // Another thread is stopping it, or its end is waiting for a stream capture.
  recorder->passes().stream_captures().abandon();
  recorder->await_stop(gpu_wait_at_exit);
  return std::nullopt;
}

// No context-destroy callback fires at a normal exit, and static destructors run too late.
void end_at_exit(int status, void*) {
  signals::die_if_signalled();
  attempt([&] {
    if (const auto recorder = latest())
      end(recorder, {Ending::Cause::exit, status}, gpu_wait_at_exit);
  });
  signals::die_if_signalled();
}

void end_suddenly(Ending ending) {
  const auto recorder = current();
  if (!recorder) return;
  if (ending.cause != Ending::Cause::exec && ending.cause != Ending::Cause::failed_exec) {
    end(recorder, ending, gpu_wait_at_sudden_end);
  } else if (recorder->recording() && ending.cause == Ending::Cause::exec) {
    // The exec may fail, and the host's stream captures must then be intact.
    const bool idle = GpuWait(recorder, GpuWait::Host::goes_on).ends_within(gpu_wait_at_sudden_end);
    recorder->suspend_for_exec(idle && !recorder->passes().stream_captures().any_open());
  } else if (recorder->recording()) {
    recorder->resume_after_exec();
  }
}

// Exit handlers run newest first, and ours must run before CUPTI's and PerfWorks'. PerfWorks adds
// more when the first context is armed, so ours is registered once at each of two stages.
template <int stage>
void register_exit_handler() {
  [[maybe_unused]] static const int registered = on_exit(end_at_exit, nullptr);
}

void initialize(const std::shared_ptr<Recorder>& recorder) {
  if (recorder->mode() == Mode::automatic) return recorder->initialize(nullptr);
  // Another thread initializes, so that the caller can return at the deadline even if CUPTI hangs.
  const auto failure = attempt([&] {
    in_background([recorder, context = current_context()] { recorder->initialize(context); });
  });
  if (failure) recorder->abandon(*failure);
}

bool await_ready(Recorder& recorder) {
  if (!recorder.readiness().wait()) return false;
  register_exit_handler<0>();
  // A failure here is ignored, since it only means that a sudden end loses the last moments.
  attempt([] { exit_watch::start(end_suddenly); });
  return true;
}

std::shared_ptr<Recorder> begin(Options options, Mode mode) {
  auto recorder = std::make_shared<Recorder>(std::move(options), mode, register_exit_handler<1>);
  recorder->readiness().begin();
  return recorder;
}

}  // namespace

bool inject(Mode mode) {
  // Under --manual this only tells the launcher, which can then name a host that never shook hands.
  if (mode == Mode::automatic && environment("GPUFL_INJECT_MANUAL_INIT") == "1") {
    LauncherLink().send("cuda_started");
    return true;
  }
  auto& slot = per_process<Slot>();
  std::unique_lock lock(slot.mutex);
  const bool first = !slot.current;
  std::optional<Failure> invalid;
  if (first) {
    std::optional<Options> options;
    invalid = attempt([&] { options.emplace(Settings{}); });
    // After a bad setting, a capture with the default options is begun only to report the failure.
    if (!options) options.emplace(Settings{nullptr, /*use_environment=*/false});
    slot.current = begin(std::move(*options), mode);
  }
  const auto recorder = slot.current;
  lock.unlock();

  if (invalid) {
    recorder->abandon(*invalid);
  } else if (first) {
    initialize(recorder);
  }
  return await_ready(*recorder);
}

void start(const char* const* settings) {
  Options options(Settings{settings});
  if (LauncherLink::expected()) {
    throw Failure(reason::capture_active,
                  "This process already runs under `gpufl launch`. Use either the launcher or an "
                  "in-process capture.");
  }
  auto& slot = per_process<Slot>();
  std::unique_lock lock(slot.mutex);
  if (slot.current) {
    throw Failure(reason::capture_active,
                  "A capture is already running in this process. End it first: they do not nest.");
  }
  if (const auto previous = slot.previous.lock(); previous && previous->busy()) {
    throw Failure(reason::capture_active,
                  "The previous capture is still waiting for the GPU, or for the end of a stream "
                  "capture. Let that finish and try again, or use a new process.");
  }
  const auto recorder = slot.current = begin(std::move(options), Mode::api);
  lock.unlock();

  initialize(recorder);
  if (await_ready(*recorder)) return;
  // The capture may have become ready, and then been failed by another thread's first context.
  if (recorder->recording()) end(recorder, {Ending::Cause::stop}, Millis(0));
  recorder->await_undo();
  release(recorder);
  if (const auto failure = recorder->readiness().failure()) throw Failure(*failure);
}

void stop(Millis gpu_wait) {
  const auto recorder = current();
  if (!recorder || recorder->mode() != Mode::api || !recorder->recording()) {
    throw Failure(reason::no_capture,
                  "No capture begun by gpufl_start is running. Start one first.");
  }
  auto failure = end(recorder, {Ending::Cause::stop}, gpu_wait);
  release(recorder);
  if (const auto not_ready = recorder->readiness().failure()) failure = not_ready;
  if (failure) throw Failure(*failure);
}

GpuWait wait_for_gpu() { return GpuWait(current(), GpuWait::Host::goes_on); }

State state() {
  const auto recorder = current();
  return recorder ? recorder->readiness().state() : State::idle;
}

std::optional<Failure> failure() {
  const auto recorder = current();
  return recorder ? recorder->readiness().failure() : std::nullopt;
}

}  // namespace gpufl::session
