#include "callsites/torch/operators/observer.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "callsites/torch/operators/open_operators.h"
#include "host/background.h"

namespace gpufl {
namespace {

using torch::OpenOperators;

// Calibrating takes about a millisecond. But it waits for the loader's lock, which the thread that
// asked may hold, and then the observer is added once that thread has moved on.
constexpr Millis calibration_wait{2000};

// Unlike the library's other state, this lives on in a forked child, and so does the observer.
struct State {
  std::mutex mutex;
  bool wanted = false, calibration_begun = false, calibrated = false, exiting = false;
  torch::Api api{};
  uint64_t handle = 0;  // It is 0 while PyTorch does not have the observer.
  std::atomic<bool> observing{false};
};
State state;

void reconcile_locked();

torch::Pointer on_start(const torch::RecordFunction& record) noexcept {
  if (!state.observing.load(std::memory_order_acquire)) {
    // This is how a forked child, such as a data loader's worker, gets rid of the observer.
    if (const std::unique_lock lock(state.mutex, std::try_to_lock); lock) reconcile_locked();
  } else if (state.api.is_operator(record)) {
    if (auto* open = OpenOperators::of_thread(true)) open->enter(state.api, record);
  }
  return {};
}

// PyTorch calls this for every start, also after an exception or the observer's removal.
void on_end(const torch::RecordFunction& record, void*) noexcept {
  if (auto* open = OpenOperators::of_thread()) open->leave(record);
}

// PyTorch guards its list of observers with a mutex that it holds around nothing else. So this is
// safe on any thread, also inside an operator.
void reconcile_locked() {
  if (!state.calibrated || state.exiting) return;
  state.observing = state.wanted;
  if (state.wanted && !state.handle)
    state.handle = state.api.add_global_observer({on_start, on_end});
  if (!state.wanted && state.handle) state.api.remove_observer(std::exchange(state.handle, 0));
}

// That list is a static object, which calibrating has made. So it is destroyed after this has run.
void stop_changing_observers() {
  const std::lock_guard lock(state.mutex);
  state.exiting = true;
}

void note_unknown(const std::string& part) {
  CallTree::of_process().note_gap(
      "No operators were recorded, since gpufl does not know this "
      "PyTorch's form of " +
      part +
      ". Update gpufl, or use a release "
      "of PyTorch from 2.1 on.");
}

void calibrate(const Libtorch& libtorch) {
  try {
    const torch::Api api = torch::calibrate(libtorch);
    std::atexit(stop_changing_observers);
    const std::lock_guard lock(state.mutex);
    state.api = api;
    state.calibrated = true;
    reconcile_locked();
  } catch (const torch::Unknown& unknown) {
    note_unknown(unknown.part);
  } catch (const std::exception&) {
    note_unknown("a call to an operator");
  }
}

// A fork must not catch PyTorch's mutex in the hands of one of gpufl's threads.
void guard_forks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { state.mutex.lock(); }, [] { state.mutex.unlock(); },
                     [] {
                       state.observing = state.wanted = false;
                       state.calibration_begun = state.calibrated;
                       state.mutex.unlock();
                     });
}

bool awaits_pytorch() {
  const std::lock_guard lock(state.mutex);
  return state.wanted && !state.calibration_begun;
}

}  // namespace

void follow_operators(bool wanted) {
  if (wanted) guard_forks();
  {
    const std::lock_guard lock(state.mutex);
    state.wanted = wanted;
    reconcile_locked();
  }
  poll_operators();
}

void poll_operators() {
  const Libtorch* libtorch = awaits_pytorch() ? Libtorch::find() : nullptr;
  if (!libtorch) return;
  std::unique_lock lock(state.mutex);
  if (std::exchange(state.calibration_begun, true)) return;
  lock.unlock();
  ends_within(in_background([libtorch] { calibrate(*libtorch); }), calibration_wait);
}

StackId with_operators(StackId outer) {
  auto* open = state.observing ? OpenOperators::of_thread() : nullptr;
  return open ? open->appended_to(outer) : outer;
}

void note_work_of_operators() {
  if (auto* open = OpenOperators::of_thread()) open->note_work();
}

}  // namespace gpufl
