#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "callsites/samples/remote_stack.h"
#include "callsites/samples/thread_state.h"
#include "callsites/tree/frame_rows.h"

namespace gpufl {

// Samples the Python stacks of the threads that call CUDA, while they make no call. A thread of
// gpufl's does that, with no signal and no GIL, and starts when Python first makes a call. The
// host's threads only store when they were last in a call. Thread-safe.
class HostSampler : public std::enable_shared_from_this<HostSampler> {
 public:
  HostSampler(std::shared_ptr<Writer> writer, std::shared_ptr<FrameRows> frames, clockid_t clock);

  // The host's threads call these two around each call. One that gets no row gives no time, since
  // it does not end the thread's pause.
  void enter_call();
  void leave_call(uint64_t returned_ns);

  void set_sampling(bool on);
  // Hands the rows so far to the writer.
  void flush();
  // Ends the sampling for good, and with it the sampler's thread.
  void end();

 private:
  static constexpr size_t max_threads = 256;

  // What one of the host's threads tells the sampler. It is free while `thread` is 0.
  struct alignas(64) Slot {
    std::atomic<uint32_t> thread{0};
    std::atomic<bool> in_call{false};
    std::atomic<uint64_t> returned_ns{0};  // It is set last, and is 0 until the rest can be read.
    std::atomic<python::Address> state{0};
    std::atomic<pthread_t> id{};
    std::atomic<clockid_t> cpu_clock{};
  };
  // What the sampler knows of that thread's pause, which is the time since its last call.
  struct Pause {
    uint64_t began_ns = 0, sampled_ns = 0, cpu_ns = 0;
    python::RemoteStacks::Target target;
    SampleState state = SampleState::running;
    HostSampleRow run{};  // The latest equal samples, unless its `end_ns` is 0.
  };

  Slot* own_slot();
  Slot* claim_slot();
  void run();
  uint64_t look_at(Slot& slot, Pause& pause, uint64_t now_ns);
  bool sample(Slot& slot, Pause& pause);
  void add_to_run(const Slot& slot, Pause& pause, uint64_t now_ns);
  void close_run(Pause& pause);
  void flush_locked();

  const std::shared_ptr<Writer> writer_;
  const std::shared_ptr<FrameRows> frames_;
  const clockid_t clock_;
  std::array<Slot, max_threads> slots_;
  std::atomic<size_t> slots_used_{0};
  std::atomic<bool> has_thread_{false};

  std::mutex mutex_;
  std::condition_variable changed_;
  bool sampling_ = false, ended_ = false;
  uint64_t sampling_since_ns_ = 0;
  std::array<Pause, max_threads> pauses_;
  python::RemoteStacks stacks_;
  std::vector<StringId> state_names_;  // By SampleState.
  std::vector<HostSampleRow> rows_;
};

}  // namespace gpufl
