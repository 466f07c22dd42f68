#include "callsites/samples/host_sampler.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "host/background.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

// A thread's calls already say where it is, so it is left alone until it has made none for a while.
constexpr uint64_t least_pause_ns = 500'000;
// It is then sampled at each interval, or at this fraction of its pause if that is longer. So a
// pause of a second takes about 140 samples, and one of a day 500.
constexpr uint64_t interval_ns = 1'000'000, pause_fraction = 32;
// A thread that calls CUDA again is noticed within this time.
constexpr uint64_t longest_rest_ns = 100'000'000;
constexpr size_t rows_per_batch = 1024;

thread_local size_t own_index = 0;

// Keeps the sampler's thread to 1% of the cores that it may run on, and to a tenth of one, however
// many threads it reads and however deep their stacks are. It inherits those cores from the thread
// that first called CUDA. What it does not use is saved up for a pause with much new code in it.
class CpuAllowance {
 public:
  CpuAllowance() {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
      percent_ = std::clamp(CPU_COUNT(&cores), 1, most_percent);
  }

  // Returns how long the calling thread must rest for the work that it has done.
  uint64_t owed_ns() {
    const auto now = [](clockid_t clock) { return static_cast<int64_t>(nanoseconds_on(clock)); };
    const int64_t wall_ns = now(CLOCK_MONOTONIC), cpu_ns = now(CLOCK_THREAD_CPUTIME_ID);
    const int64_t earned_ns = (wall_ns - std::exchange(wall_ns_, wall_ns)) / 100 * percent_;
    saved_ns_ += earned_ns - (cpu_ns - std::exchange(cpu_ns_, cpu_ns));
    saved_ns_ = std::min(saved_ns_, most_saved_ns);
    return static_cast<uint64_t>(std::max<int64_t>(-saved_ns_, 0) * 100 / percent_);
  }

 private:
  static constexpr int most_percent = 10;
  static constexpr int64_t most_saved_ns = 30'000'000;

  int percent_ = most_percent;
  int64_t wall_ns_ = 0, cpu_ns_ = 0, saved_ns_ = most_saved_ns;
};

// The clock may be set back, and a call may return after the sampler has read it.
uint64_t time_since(uint64_t then_ns, uint64_t now_ns) {
  return now_ns - std::min(then_ns, now_ns);
}

}  // namespace

HostSampler::HostSampler(std::shared_ptr<Writer> writer, std::shared_ptr<FrameRows> frames,
                         clockid_t clock)
    : writer_(std::move(writer)), frames_(std::move(frames)), clock_(clock) {}

HostSampler::Slot* HostSampler::own_slot() {
  Slot& slot = slots_[own_index];
  return slot.thread.load(std::memory_order_relaxed) == thread_id() ? &slot : nullptr;
}

HostSampler::Slot* HostSampler::claim_slot() {
  for (size_t index = 0; index < max_threads; ++index) {
    Slot& slot = slots_[index];
    uint32_t nobody = 0;
    if (slot.thread != 0 || !slot.thread.compare_exchange_strong(nobody, thread_id())) continue;
    own_index = index;
    clockid_t cpu_clock{};
    pthread_getcpuclockid(pthread_self(), &cpu_clock);
    slot.cpu_clock = cpu_clock;
    slot.id = pthread_self();
    for (size_t used = slots_used_; used <= index;)
      slots_used_.compare_exchange_weak(used, index + 1);
    const auto start = [&] { in_background([self = shared_from_this()] { self->run(); }); };
    if (!has_thread_.exchange(true) && attempt(start)) {
      writer_->note_caution(
          "The host's stacks were not sampled, since no thread could be started.");
    }
    changed_.notify_one();
    return &slot;
  }
  return nullptr;
}

void HostSampler::enter_call() {
  if (Slot* slot = own_slot()) slot->in_call.store(true, std::memory_order_relaxed);
}

void HostSampler::leave_call(uint64_t returned_ns) {
  const python::Interpreter* python = returned_ns ? python::known_interpreter() : nullptr;
  const python::Address state = python ? python->this_thread() : 0;
  Slot* slot = own_slot();
  if (!slot && state) slot = claim_slot();
  if (!slot) return;
  if (returned_ns) {
    slot->state.store(state, std::memory_order_relaxed);
    slot->returned_ns.store(returned_ns, std::memory_order_release);
  }
  slot->in_call.store(false, std::memory_order_release);
}

void HostSampler::set_sampling(bool on) {
  const std::lock_guard lock(mutex_);
  if (ended_ || std::exchange(sampling_, on) == on) return;
  sampling_since_ns_ = nanoseconds_on(clock_);
  flush_locked();
  changed_.notify_one();
}

void HostSampler::flush() {
  const std::lock_guard lock(mutex_);
  flush_locked();
}

void HostSampler::end() {
  const std::lock_guard lock(mutex_);
  ended_ = true;
  changed_.notify_one();
  flush_locked();
}

void HostSampler::flush_locked() {
  for (size_t index = 0; index < slots_used_; ++index) close_run(pauses_[index]);
  if (!rows_.empty()) writer_->append(rows_);
  rows_.clear();
}

void HostSampler::run() {
  pthread_setname_np(pthread_self(), "gpufl-sampler");
  std::unique_lock lock(mutex_);
  for (const char* name : {"running", "collecting", "blocked", "sleeping"}) {
    state_names_.push_back(writer_->intern(name));
  }
  for (CpuAllowance allowance; !ended_;) {
    if (!sampling_) {
      changed_.wait(lock);
      continue;
    }
    uint64_t rest_ns = longest_rest_ns;
    for (size_t index = 0; index < slots_used_; ++index) {
      const uint64_t now_ns = nanoseconds_on(clock_);
      rest_ns = std::min(rest_ns, look_at(slots_[index], pauses_[index], now_ns));
    }
    if (rows_.size() >= rows_per_batch) flush_locked();
    // A new thread cuts a rest short, but not one that is owed.
    const uint64_t owed_ns = allowance.owed_ns();
    const std::chrono::nanoseconds rest(std::max({rest_ns, owed_ns, interval_ns}));
    if (owed_ns == 0) changed_.wait_for(lock, rest);
    if (owed_ns != 0) changed_.wait_for(lock, rest, [&] { return ended_; });
  }
}

// Samples the thread if that is due, and returns how soon to look at it again.
uint64_t HostSampler::look_at(Slot& slot, Pause& pause, uint64_t now_ns) {
  const bool in_call = slot.in_call.load(std::memory_order_acquire);
  const uint64_t returned_ns = slot.returned_ns.load(std::memory_order_acquire);
  if (returned_ns == 0) return slot.thread == 0 ? longest_rest_ns : 0;
  if (const uint64_t began_ns = std::max(returned_ns, sampling_since_ns_);
      began_ns != pause.began_ns) {
    close_run(pause);
    pause.began_ns = pause.sampled_ns = began_ns;
  }
  const uint64_t length_ns = time_since(pause.began_ns, now_ns);
  const uint64_t period_ns = length_ns / pause_fraction;
  // What follows a long wait for the GPU is often a short gap, so it must be noticed soon.
  if (in_call) return period_ns / 8;
  if (length_ns < least_pause_ns) return 0;
  if (const uint64_t waited_ns = time_since(pause.sampled_ns, now_ns); waited_ns < period_ns) {
    return period_ns - waited_ns;
  }
  if (!sample(slot, pause)) {
    close_run(pause);
    pause = {};
    slot.returned_ns = 0;
    slot.thread = 0;
    return longest_rest_ns;
  }
  // A thread that has made a call meanwhile may have been read in its next pause.
  if (slot.returned_ns == returned_ns && !slot.in_call) add_to_run(slot, pause, now_ns);
  return period_ns;
}

// Sets the pause's stack and state. Returns false if the thread has ended.
bool HostSampler::sample(Slot& slot, Pause& pause) {
  const auto cpu_ns = cpu_time_on(slot.cpu_clock);
  if (!cpu_ns) return false;
  const python::Interpreter* python = python::known_interpreter();
  python::RemoteStacks::Target& target = pause.target;
  const StackId former = target.stack;
  target.state = slot.state;
  target.id = slot.id;
  if (python) stacks_.read(*python, target);
  if (!python) target = {};
  if (!python || target.stack == StackId::empty) return true;

  const bool has_run = std::exchange(pause.cpu_ns, *cpu_ns) != *cpu_ns;
  const bool still_waits =
      !has_run && target.stack == former && pause.state >= SampleState::blocked;
  if (!still_waits) {
    const bool is_on_cpu = cpu_time_on(slot.cpu_clock) != cpu_ns;
    pause.state = is_on_cpu ? SampleState::running : state_off_cpu(slot.thread);
  }
  // A thread that waits for the GIL is held up by a collection on any other.
  if (pause.state != SampleState::sleeping && python::is_collecting(*python, target.state)) {
    pause.state = SampleState::collecting;
  }
  return true;
}

// A sample stands for the time since the one before it.
void HostSampler::add_to_run(const Slot& slot, Pause& pause, uint64_t now_ns) {
  const uint64_t start_ns = std::min(std::exchange(pause.sampled_ns, now_ns), now_ns);
  const uint32_t site = frames_->id_of_sample(pause.target.stack);
  const StringId state = state_names_[static_cast<size_t>(pause.state)];
  if (site != pause.run.call_site || state != pause.run.state) close_run(pause);
  if (site == 0) return;
  if (pause.run.end_ns == 0) pause.run = {start_ns, 0, site, slot.thread, state, 0};
  pause.run.end_ns = now_ns;
}

void HostSampler::close_run(Pause& pause) {
  if (pause.run.end_ns != 0) rows_.push_back(pause.run);
  pause.run = {};
}

}  // namespace gpufl
