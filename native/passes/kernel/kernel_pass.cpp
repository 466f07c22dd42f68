#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "callsites/call_site.h"
#include "callsites/nccl/calls.h"
#include "callsites/nccl/collective_rows.h"
#include "callsites/nvtx/nvtx.h"
#include "callsites/nvtx/range_rows.h"
#include "cupti/activity/activity_stream.h"
#include "cupti/activity/peer_copies.h"
#include "cupti/activity/replay_ledger.h"
#include "cupti/allocations/memory_watch.h"
#include "cupti/callbacks/call_recorder.h"
#include "cupti/sites/site_watch.h"
#include "host/launcher_link.h"
#include "passes/kernel/backlog_watch.h"
#include "passes/pass.h"
#include "passes/stack_options.h"

namespace gpufl::kernel {
namespace {

// This allows for what other threads launched between the wait for the GPU and the end of tracing.
constexpr Millis last_work_limit{200};
constexpr Millis window_work_limit{2'000};

struct KernelOptions : StackOptions {
  using StackOptions::StackOptions;

  bool host_calls =
      in_header("host_calls", flag("GPUFL_HOST_CALLS", "--no-host-calls", /*fallback=*/true));
  // Ranges are always recorded. The header says so, since older files have none.
  bool ranges = in_header("ranges", true);
  bool stacks = in_header("stacks", reads_stacks);
  bool operators = in_header_if_set("ops", flag("GPUFL_OPS", "--ops"));
  bool exclusive = in_header_if_set("exclusive", flag("GPUFL_EXCLUSIVE", "--exclusive"));
};

// Range names such as "step 123" never repeat, and must leave room for the names of the kernels.
uint64_t range_name_bytes(const RunOptions& options) {
  return std::min(options.memory.names() / 2, options.size_bytes() / 4);
}

std::shared_ptr<SiteWatch> watch_sites(const PassInputs& inputs, const KernelOptions& options,
                                       std::shared_ptr<const CorrelationIds> ids) {
  if (!options.stacks) return nullptr;
  constexpr uint64_t least_record_bytes = 128;
  const RunOptions& run = inputs.options;
  prepare_call_sites(run.output);
  const SiteWatch::Limits limits{std::min(run.memory.names() / 8 * 3, run.size_bytes() / 8),
                                 run.memory.cupti_buffers() / least_record_bytes};
  return std::make_shared<SiteWatch>(inputs.cupti, inputs.writer.shared_from_this(), std::move(ids),
                                     limits, options.operators);
}

std::shared_ptr<allocations::MemoryWatch> watch_memory(const PassInputs& inputs,
                                                       const SiteWatch* sites, clockid_t clock) {
  const RunOptions& run = inputs.options;
  const allocations::MemoryWatch::Settings settings{run.has(need::allocations),
                                                    run.memory.bytes / 8, run.size_bytes()};
  return std::make_shared<allocations::MemoryWatch>(
      inputs.writer.shared_from_this(), sites ? sites->frames() : nullptr, settings, clock);
}

std::shared_ptr<const HostCalls> list_host_calls(const PassInputs& inputs) {
  if (inputs.cupti.cuptiActivityEnableDriverApi) return std::make_shared<HostCalls>(inputs.cupti);
  inputs.writer.note_caution(
      "This CUPTI cannot record only the launch calls, so no call was recorded and no range owns "
      "any work. Use a newer one.");
  return nullptr;
}

// Returns whether the tracing of copies between GPUs can wait until the process can make one.
// Callbacks stop between windows, a sampler rules out enabling a kind, and on CUPTI 12 a switch
// waits for the GPU.
bool can_put_off_peer_copies(const PassInputs& inputs) {
  const RunOptions& run = inputs.options;
  return !run.has_windows() && !run.has(need::contexts) &&
         inputs.cupti.switches_tracing_at_once() && !(inputs.late && Driver::load().initialized());
}

// Returns null if the nodes of graphs are to be traced.
std::shared_ptr<ReplayLedger> ledger_of_replays(const PassInputs& inputs) {
  if (!inputs.options.traces_replays()) return nullptr;
  if (!inputs.late || !Driver::load().initialized()) {
    return std::make_shared<ReplayLedger>(inputs.options.has_windows());
  }
  inputs.writer.note_caution(
      "The nodes of graphs were recorded, and not only their replays. CUDA had started before the "
      "capture, and CUPTI crashes on a whole replay of a graph that is older. Enter the capture "
      "before any use of CUDA, or use `gpufl launch --graphs replays`.");
  return nullptr;
}

// Records kernels, copies, fills, host calls, ranges and memory. Activity tracing covers every
// context by itself, so without the subscription the pass lacks only what its watches learn.
class KernelPass final : public Pass {
 public:
  KernelPass(const PassInputs& inputs, const KernelOptions& options)
      : cupti_(inputs.cupti),
        writer_(inputs.writer),
        windowed_(inputs.options.has_windows()),
        late_(inputs.late),
        puts_off_peer_copies_(can_put_off_peer_copies(inputs)),
        replays_(ledger_of_replays(inputs)),
        clock_(select_clock(inputs.cupti)),
        ranges_(writer_, range_name_bytes(inputs.options), clock_),
        sites_(watch_sites(inputs, options, ids_)),
        collectives_(writer_, sites_ ? sites_->frames() : nullptr, current_call_site, clock_),
        calls_(options.host_calls ? list_host_calls(inputs) : nullptr),
        call_recorder_(
            calls_ ? std::make_shared<CallRecorder>(calls_, writer_.shared_from_this(), ids_,
                                                    sites_ ? sites_->frames() : nullptr, clock_)
                   : nullptr),
        memory_(watch_memory(inputs, sites_.get(), clock_)),
        code_(std::make_shared<CodeWatch>(cupti_, writer_.shared_from_this(), inputs.late,
                                          inputs.expected_work != nullptr)),
        stream_(cupti_, writer_, calls_.get(), *code_, sites_.get(), *ids_, clock_,
                inputs.expected_work, replays_.get()),
        backlog_(stream_, writer_, inputs.options) {
    find_allocator();
    report_tensors_to(memory_);
    if (!inputs.late) return;
    // Any driver call will do: if it gets a record, another tool is tracing.
    if (Driver::load().initialized()) memory_->note_missed_calls();
    note_missed_nvtx();
  }

  ~KernelPass() override {
    attempt([&] { stop_host_events(); });
    if (peer_copies_) attempt([&] { peer_copies_->end(/*disable=*/false); });
    attempt([&] { stop_reporting_tensors_to(memory_.get()); });
    if (sites_) attempt([&] { sites_->end(); });
    if (call_recorder_) attempt([&] { call_recorder_->end(); });
  }

  void use_subscription(Subscription* subscription) override {
    code_->follow(subscription ? subscription->switches() : nullptr);
    memory_->set_subscribed(subscription != nullptr);
    if (std::exchange(puts_off_peer_copies_, false) && subscription) {
      peer_copies_ = std::make_shared<PeerCopies>(cupti_, writer_.shared_from_this(),
                                                  subscription->shared_gate());
    }
    if (subscription) {
      subscription->deliver_memory_calls_to(memory_);
      subscription->deliver_call_sites_to(sites_);
      return subscription->deliver_code_events_to(code_);
    }
    if (sites_) sites_->set_tracing(false);
    if (call_recorder_) call_recorder_->set_recording(false);
    writer_.note_caution_once(
        std::string("CUPTI's subscription was not to be had, as after torch.profiler, so ") +
        (sites_ ? "work from then on has no stack, and " : "") +
        "any work that kernels launched from the device is missing unnoticed.");
  }

  void before_giving_way() override {
    if (peer_copies_) peer_copies_->enable();
    if (replays_) replays_->lose_callbacks();
  }

  std::unique_ptr<LaunchPause> pause_launches(Subscription* subscription) override {
    return std::make_unique<LaunchPause>(cupti_, subscription, stream_);
  }

  void start_tracing(Subscription* subscription) override {
    code_->set_tracing(true);
    memory_->set_tracing(true);
    if (sites_) sites_->set_tracing(subscription != nullptr);
    if (!windowed_) record_host_events();
    // Where launches come to a callback anyway, that is the cheaper way to record calls.
    const bool by_callbacks = subscription && subscription->switches()->request().launches;
    if (by_callbacks) subscription->switches()->watch_launches();
    if (calls_) {
      if (by_callbacks) subscription->record_calls_to(call_recorder_);
      call_recorder_->set_recording(by_callbacks);
      if (!by_callbacks) stream_.start_tracing_calls();
    }
    if (replays_) start_replays(subscription);
    if (!peer_copies_) return;
    if (!subscription) {
      // Where no pause is needed, the end of the subscription may have disabled every kind.
      if (!cupti_.needs_launch_pause()) cupti_.enable_activity(PeerCopies::kind);
      return;
    }
    subscription->add_watch(peer_copies_);
    // Another thread may have started CUDA while the capture was starting.
    if (late_ && Driver::load().initialized()) peer_copies_->assume_reached();
  }

  void stop_tracing() override {
    if (peer_copies_) peer_copies_->end(/*disable=*/true);
    if (replays_) replays_->set_open(false);
    if (replays_ && !windowed_) cupti_.disable_activity(ReplayLedger::kind);
    // If a graph begins with a copy or a fill, a replay between windows overwrites the start of one
    // whose record CUPTI still holds. So those are fetched now, while launches are held.
    if (replays_ && windowed_) close_window();
    code_->set_tracing(false);
    memory_->set_tracing(false);
    if (sites_) sites_->set_tracing(false);
    if (call_recorder_) call_recorder_->set_recording(false);
    stream_.stop_tracing_calls();
    stop_host_events();
  }

  void on_cupti_detached() override {
    ids_->restart();
    code_->on_cupti_detached();
    if (sites_) sites_->on_cupti_detached();
  }

  bool suspend_cupti() override {
    flush_calls();
    stream_.flush();
    if (ActivityStream::buffers().backlog().oldest_loan != 0) return false;
    // The end of the capture cannot check this once CUPTI has been detached.
    check_for_other_tools();
    code_->before_detaching();
    memory_->set_subscribed(false);
    stream_.suspend();
    return true;
  }

  void resume_cupti() override { stream_.resume(); }

  void open_window(const std::function<void()>&) override { record_host_events(); }

  std::vector<ActivityKind> required_kinds() const override {
    return ActivityDecoder::work_kinds(!peer_copies_);
  }

  // Work that outlasts the wait still reaches the file when it ends. A capture that starts paused
  // gets here inside cuInit, with no buffer lent, and must not flush there.
  void close_window() override {
    if (ActivityStream::buffers().loans() > 0) await_work(window_work_limit);
    if (replays_) replays_->set_taking_all(false);
  }

  void drain() override {
    memory_->tick();
    OpenRanges::of_process().flush(ranges_, /*cut=*/false);
    flush_calls();
    stream_.flush();
    code_->tick();
    if (sites_) sites_->tick();
    const std::lock_guard lock(backlog_mutex_);
    backlog_.poll();
  }

  void salvage() override {
    memory_->finish();
    OpenRanges::of_process().flush(ranges_, /*cut=*/true);
    flush_calls();
    stream_.flush_forced();
  }

  void finish() override {
    const auto failure = attempt([&] {
      stop_host_events();
      stop_reporting_tensors_to(memory_.get());
      memory_->finish();
      if (call_recorder_) call_recorder_->end();
      if (replays_) replays_->set_open(false);
      await_work(last_work_limit);
      flush_calls();
      stream_.flush_forced();
      if (sites_) sites_->tick();
      check_for_other_tools();
      if (replays_) check_replays();
    });
    stream_.detach();
    if (sites_) sites_->end();
    if (failure) throw Failure(*failure);
  }

  bool await_work(Millis limit) override {
    const auto deadline = Clock::now() + limit;
    BufferPool& buffers = ActivityStream::buffers();
    const uint64_t newest = buffers.loans();
    stream_.flush();
    const auto first = buffers.backlog();
    for (auto now = first; now.oldest_loan != 0 && now.oldest_loan <= newest;) {
      if (Clock::now() >= deadline) return !now.stood_still_since(first);
      std::this_thread::sleep_for(Millis(2));
      stream_.flush();
      now = buffers.backlog();
    }
    return true;
  }

 private:
  void start_replays(Subscription* subscription) {
    if (!std::exchange(enabled_replays_, true)) cupti_.enable_activity(ReplayLedger::kind);
    replays_->set_open(true);
    // Without callbacks, a window takes the records that arrive while it is open.
    replays_->set_taking_all(!windowed_ || !subscription);
    if (subscription) subscription->add_watch(replays_);
  }

  void record_host_events() {
    OpenRanges::of_process().record_to(ranges_);
    nccl::Calls::of_process().record_to(collectives_);
  }

  void stop_host_events() {
    nccl::Calls::of_process().stop_recording_to(collectives_);
    OpenRanges::of_process().stop_recording_to(ranges_);
  }

  void flush_calls() {
    if (call_recorder_) call_recorder_->flush();
  }

  void note_missed_nvtx() {
    const std::string tool = environment("NVTX_INJECTION64_PATH");
    if (!tool.empty() && tool.find("libgpufl") == tool.npos) {
      writer_.note_caution("NVTX ranges are missing, since NVTX_INJECTION64_PATH sends them to " +
                           tool + ". Unset it to have them in the capture.");
    } else if (!nvtx::missed_libraries().empty()) {
      writer_.note_caution("The NVTX ranges of " + nvtx::missed_libraries() +
                           " are missing, since NVTX was in use before the capture. Enter the "
                           "first capture sooner, or use `gpufl launch`.");
    }
  }

  void check_replays() {
    const auto [launched, missing] = replays_->balance();
    if (missing == 0) return;
    writer_.note_problem(
        {reason::cupti_error, "CUPTI gave no record for " + std::to_string(missing) + " of " +
                                  std::to_string(launched) +
                                  " replays of graphs, whose time looks idle. Record with "
                                  "`--graphs nodes`."});
  }

  void check_for_other_tools() {
    // Before cuInit there is no device to dump, and nothing to have lost.
    if (Driver::load().initialized() && !stream_.confirm_still_ours()) {
      writer_.note_caution_once(
          "CUPTI could not confirm that no other tool took over its records during the capture.");
    }
    if (!stream_.met_another_tool()) return;
    const Failure conflict(
        reason::subscriber_conflict,
        "Another tool, such as torch.profiler or Nsight Systems, was tracing when the capture "
        "began. It lost its records to this capture, and may have switched this one's off. Use one "
        "at a time.");
    alert("conflict", conflict.what());
    throw Failure(conflict);
  }

  const Cupti& cupti_;
  Writer& writer_;
  const bool windowed_;
  const bool late_;
  bool puts_off_peer_copies_, enabled_replays_ = false;
  std::shared_ptr<PeerCopies> peer_copies_;      // It is null unless their tracing was put off.
  const std::shared_ptr<ReplayLedger> replays_;  // It is null if the nodes are traced.
  const clockid_t clock_;
  RangeRows ranges_;
  const std::shared_ptr<CorrelationIds> ids_ = std::make_shared<CorrelationIds>();
  const std::shared_ptr<SiteWatch> sites_;
  CollectiveRows collectives_;
  const std::shared_ptr<const HostCalls> calls_;
  const std::shared_ptr<CallRecorder> call_recorder_;
  const std::shared_ptr<allocations::MemoryWatch> memory_;
  const std::shared_ptr<CodeWatch> code_;
  ActivityStream stream_;
  std::mutex backlog_mutex_;
  BacklogWatch backlog_;
};

}  // namespace

PassPlan plan(Settings settings) {
  const KernelOptions options(settings);
  if (options.operators && !options.stacks) {
    throw Failure(reason::invalid_option,
                  "--ops (ops=) stores operators in the stacks, so it cannot go with --no-stacks "
                  "(stacks=False). Leave one out.");
  }
  PassPlan planned = plan_for<KernelPass>(options);
  if (options.host_calls) planned.needs |= need::host_calls;
  if (options.stacks) planned.needs |= need::stacks;
  if (options.exclusive) planned.needs |= need::exclusive;
  return planned;
}

}  // namespace gpufl::kernel
