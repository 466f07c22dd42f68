#pragma once

#include <memory>
#include <optional>

#include "cupti/driver/stream_captures.h"
#include "passes/counters/counter_session.h"
#include "passes/counters/counters_options.h"
#include "passes/counters/set_rotation.h"

namespace gpufl::counters {

struct MeterInputs {
  const Cupti& cupti;
  Writer& writer;
  const CountersOptions& options;
  StreamCaptures& stream_captures;
  MeasurementLog& log;
  const std::atomic<int>& submitting;
};

struct KernelLaunch {
  Instance& instance;
  CUstream stream;
  uint32_t correlation_id;
  uint64_t graph_node_id = 0;
};

// Decides which of a context's kernel launches to measure, and how. The caller holds back all other
// launches. Not thread-safe.
class ContextMeter : public std::enable_shared_from_this<ContextMeter> {
 public:
  // Throws if the counters cannot be had, unless another process of gpufl's has them for now.
  ContextMeter(const MeterInputs& inputs, const Context& context);

  Problems& problems() { return problems_; }
  ProgramTimer& timer() { return timer_; }
  CounterSession& session() { return session_; }
  // Returns the number of launches that it has measured.
  uint64_t measured() const { return rotation_ ? rotation_->measured() : 0; }

  // Call this before any launch or copy.
  void make_way(std::optional<CUstream> stream);
  // Call this for a graph's replay. begin_launch() does so for a kernel.
  void note_stream(CUstream stream);
  // Call this for all work that may be a copy, or have one.
  void note_copy();
  // Returns whether the launch is measured, and must then be followed by end_launch().
  bool begin_launch(const KernelLaunch& launch);
  void end_launch(uint32_t correlation_id);

  // Returns whether begin_launch() has anything to do for the instance, now or later.
  bool is_due(const Instance& instance) const;
  // Returns a turn once the context is idle and the counters are ours, and else says why not.
  StreamCaptures::Turn prepare(CUstream stream, const char*& reason);

 private:
  void plan_sets();
  bool may_replay(const Family& family, bool is_in_default_stream) const;
  bool begin_unsettled_launch(const KernelLaunch& launch);
  bool measure(const KernelLaunch& launch, size_t set);
  void use_serial_tracing(bool on);
  template <class Action>
  bool survives(Action action);

  const MeterInputs inputs_;
  const Context context_;
  Problems problems_;
  CounterSession session_;
  ProgramTimer timer_;
  std::unique_ptr<SetRotation> rotation_;  // It is null until the counters were first ours.
  StreamCaptures::Turn turn_;
  std::pair<CUstream, uint32_t> last_stream_;
  uint64_t stream_changes_ = 0;
  Clock::time_point next_attempt_;
  const char* last_trouble_ = nullptr;
  int failures_ = 0;
  bool is_serial_ = false, has_copied_ = false;
};

}  // namespace gpufl::counters
