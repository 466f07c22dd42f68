#include "passes/counters/context_meter.h"

#include "cupti/code/profilers_kernel.h"
#include "host/per_process.h"
#include "host/sharded.h"

namespace gpufl::counters {
namespace {

constexpr Millis retry_interval{1'000};
constexpr int max_failures = 3;

thread_local bool thread_has_copied = false;  // Since its last kernel.

}  // namespace

ContextMeter::ContextMeter(const MeterInputs& inputs, const Context& context)
    : inputs_(inputs),
      context_(context),
      problems_(inputs.writer, inputs.options.filter),
      session_(inputs.cupti, context, inputs.log, inputs.submitting) {
  check_counters_supported(inputs.cupti, context);
  per_process<ProfilersKernel>().add_context(inputs.cupti, context);
  if (!session_.claim()) return;
  plan_sets();
  // Only a start shows that the counters are forbidden, or that another tool has them. The user is
  // to learn that before the job runs on.
  if (const auto turn = inputs.stream_captures.try_turn()) session_.try_out(rotation_->sets());
}

void ContextMeter::plan_sets() {
  rotation_ = std::make_unique<SetRotation>(
      plan_metric_sets(inputs_.cupti, context_, inputs_.options.metrics));
}

// Runs calls of the range profiler. If they fail, the launch goes on unmeasured.
template <class Action>
bool ContextMeter::survives(Action action) {
  const auto failure = attempt(action);
  if (!failure) return true;
  const bool busy = std::string_view(failure->reason()) == reason::counters_busy;
  last_trouble_ = busy ? skip::counters_busy : skip::failed;
  next_attempt_ = Clock::now() + retry_interval * (1 << std::min(failures_, 10));
  if (++failures_ >= max_failures && !busy) next_attempt_ = Clock::time_point::max();
  session_.discard_all(last_trouble_);
  attempt([&] { session_.release(); });
  inputs_.writer.note_problem(*failure);
  return false;
}

void ContextMeter::make_way(std::optional<CUstream> stream) {
  const bool releases = stream && session_.is_stale() && !timer_.is_close();
  if (!session_.has_open_range() && !releases) return;
  const auto turn = inputs_.stream_captures.try_turn();
  if (!turn) return session_.give_up_range(skip::stream_capture);
  survives([&] {
    session_.settle(stream);
    if (!releases) return;
    if (!session_.has_counters() || session_.await_idle(*stream)) session_.release();
  });
}

bool ContextMeter::is_due(const Instance& instance) const {
  if (instance.family->refusal) return false;
  return !rotation_ || (!instance.configuration && !instance.is_awaited) ||
         rotation_->is_due(instance, may_replay(*instance.family, true));
}

// A replay holds the thread until the kernel has ended, and so needs a sign that the kernel waits
// for no later launch. Such a kernel is not launched into the default stream, but its graph may be.
bool ContextMeter::may_replay(const Family& family, bool is_in_default_stream) const {
  if (family.measured > 0) return family.has_ended_unaided;
  return !inputs_.options.kernel.empty() || is_in_default_stream;
}

StreamCaptures::Turn ContextMeter::prepare(CUstream stream, const char*& reason) {
  const auto refuse = [&](const char* why) {
    reason = why;
    return nullptr;
  };
  if (Clock::now() < next_attempt_) return refuse(last_trouble_);
  auto turn = inputs_.stream_captures.try_turn();
  if (!turn) return refuse(skip::stream_capture);
  if (!session_.claim()) return refuse(skip::counters_busy);
  bool idle = false;
  const bool went_well = survives([&] {
    idle = session_.await_idle(stream);
    if (idle && !rotation_) plan_sets();
  });
  if (!went_well) return refuse(last_trouble_);
  return idle ? std::move(turn) : refuse(skip::gpu_busy);
}

void ContextMeter::note_stream(CUstream stream) {
  const std::pair own(stream, stream == CU_STREAM_PER_THREAD ? thread_id() : 0);
  stream_changes_ += std::exchange(last_stream_, own) != own;
}

void ContextMeter::note_copy() { has_copied_ = thread_has_copied = true; }

// Nearly all of a long job's launches need nothing, and pass without a read of the family's memory.
bool ContextMeter::begin_launch(const KernelLaunch& launch) {
  if (launch.instance.settled_at != inputs_.log.changes() || timer_.is_close()) {
    return begin_unsettled_launch(launch);
  }
  note_stream(launch.stream);
  launch.instance.family->stream_changes = stream_changes_;
  has_copied_ = thread_has_copied = false;
  return false;
}

bool ContextMeter::begin_unsettled_launch(const KernelLaunch& launch) {
  MeasurementLog& log = inputs_.log;
  Instance& instance = launch.instance;
  Family& family = *instance.family;
  if (family.refusal != skip::peer) note_stream(launch.stream);
  const char* reason = family.refusal;
  bool measured = false;
  const bool is_in_default_stream =
      launch.graph_node_id == 0 && (!launch.stream || launch.stream == CU_STREAM_LEGACY);
  const bool replays = may_replay(family, is_in_default_stream);
  const auto choose = [&] { return rotation_->choose(instance, replays); };
  // An autotuner runs a kernel once before it times it. A graph's nodes are spared together.
  const bool has_run = std::exchange(*family.has_function_run, true);
  const bool spared =
      launch.graph_node_id == 0 && timer_.spares(instance.timings, family.is_trial) && has_run;
  const bool is_due = !reason && (!rotation_ || rotation_->is_due(instance, replays));
  if (is_due && spared) {
    reason = skip::timed;
  } else if (is_due && (!rotation_ || choose())) {
    turn_ = prepare(launch.stream, reason);
    const auto set = turn_ ? choose() : std::nullopt;
    measured = set && measure(launch, *set);
    if (set && !measured) reason = last_trouble_;
  }
  if (rotation_) rotation_->note_launched(family);
  family.stream_changes = stream_changes_;
  has_copied_ = thread_has_copied = false;
  if (measured) return true;
  turn_.reset();
  if (reason) log.count_unmeasured(family.symbol, reason);
  if (!family.refusal && !instance.configuration && !instance.is_awaited) {
    log.open(shared_from_this(), instance, launch.correlation_id, launch.graph_node_id,
             std::nullopt);
  } else if (launch.graph_node_id != 0) {
    log.expected().expect(launch.correlation_id,
                          {ExpectedWork::Kind::kernel, launch.graph_node_id});
  } else if (!family.refusal && !is_due && family.measured > 0 && !log.awaits_any()) {
    instance.settled_at = log.changes();
  }
  return false;
}

bool ContextMeter::measure(const KernelLaunch& launch, size_t set) {
  Family& family = *launch.instance.family;
  const MetricSet& metrics = rotation_->sets()[set];
  // Nothing runs beside a kernel that is traced serially, so it must not wait for another stream.
  // CUPTI refuses to switch while a replay's session lasts.
  const bool is_alone = family.has_ended_alone && family.stream_changes == stream_changes_;
  // CUPTI 13.0 crashes if it replays a serially traced kernel right after a copy within the GPU.
  use_serial_tracing(metrics.passes() > 1 ? !has_copied_ && !thread_has_copied
                                          : is_alone && inputs_.cupti.switches_tracing_at_once());
  if (!survives([&] { session_.begin(metrics); })) {
    use_serial_tracing(false);
    return false;
  }
  const MeasurementLog::Measured measured{&metrics, set, family.measured == 0};
  session_.expect(inputs_.log.open(shared_from_this(), launch.instance, launch.correlation_id,
                                   launch.graph_node_id, measured),
                  family, launch.stream);
  rotation_->note_measured(launch.instance, set);
  return true;
}

void ContextMeter::end_launch(uint32_t correlation_id) {
  survives([&] { session_.end(correlation_id); });
  use_serial_tracing(false);
  turn_.reset();
}

void ContextMeter::use_serial_tracing(bool on) {
  if (std::exchange(is_serial_, on) == on) return;
  if (const auto failure = attempt([&] { inputs_.cupti.trace_kernels_serially(on); })) {
    inputs_.writer.note_problem(*failure);
  }
}

}  // namespace gpufl::counters
