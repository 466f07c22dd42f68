#include "passes/pass_set.h"

#include <algorithm>
#include <utility>

#include "cupti/driver/contexts.h"
#include "passes/activity_tally.h"

namespace gpufl {
namespace {

using Kind = DriverCall::Kind;

constexpr Millis last_cubins_limit{2'000};

}  // namespace

template <class Action>
void PassSet::for_each_pass(Action action) {
  for (const auto& pass : passes_) {
    if (const auto failure = attempt([&] { action(*pass); })) writer_.note_problem(*failure);
  }
}

void PassSet::load_cupti() { cupti_ = &Cupti::load(options_.cupti.search); }

void PassSet::make_passes(const std::vector<PassPlan>& plans, bool late) {
  const bool attached_before = cupti_->attach();
  writer_.note("libraries",
               Json()
                   .object("driver", Json().text("version", Driver::load().version_text()))
                   .object("cupti", cupti_->describe())
                   .flag("attached_before", attached_before));
  if (attached_before) {
    rule_out_detaching(
        "an earlier capture had left it so, and a graph may have run unseen since. Pass "
        "detach_cupti=True to every capture, from the first on.");
  }
  const auto watch_launches = [this] {
    return subscription_ && subscription_->switches()->watch_launches();
  };
  const auto expected =
      options_.has(need::expected_work) ? std::make_shared<ExpectedWork>() : nullptr;
  for (const PassPlan& plan : plans) {
    passes_.push_back(plan.make({*cupti_, writer_, options_, stream_captures_, *used_codes_,
                                 watch_launches, late, expected}));
  }
  if (options_.has(need::cubins)) {
    cubins_ = std::make_shared<CubinKeeper>(*cupti_, writer_.shared_from_this(), used_codes_,
                                            options_.output, options_.memory.cubins(),
                                            options_.cubin_bytes());
  }
  launches_expected_ = late_ = late;
  choose_callbacks();
  if (options_.needs_subscription()) subscription_.emplace(*cupti_, request_);
  subscribe_if_free();
}

void PassSet::choose_callbacks() {
  const bool traces = options_.has(need::tracing);
  if (options_.has(need::cubins)) request_.callbacks = Callbacks::modules;
  if (options_.has(need::driver_domain)) request_.callbacks = Callbacks::instrumentation;
  request_.code = traces;
  request_.graph_sites = options_.has(need::stacks);
  request_.counters = options_.has(need::expected_work);
  request_.gated = traces && cupti_->needs_launch_pause();
  request_.profiler_api = options_.profiler_api;
  // A late capture finds contexts, stream captures and modules by their launches. Tracing with no
  // stacks, from the start of CUDA to its end, needs no launch callbacks, and is cheapest without
  // them.
  request_.launches = late_ || options_.has_windows() || options_.cupti.detach ||
                      options_.has(need::exclusive | need::stacks) || (traces && arms_contexts());
}

void PassSet::subscribe_if_free() {
  const auto refusal = attempt([&] {
    if (!subscription_) subscription_.emplace(*cupti_, request_);
  });
  for_each_pass([&](Pass& pass) { pass.use_subscription(subscription()); });
  if (!refusal) return;
  const std::string cause = std::string_view(refusal->reason()) == reason::subscriber_conflict
                                ? "another tool, such as torch.profiler, holds its subscription."
                                : refusal->what();
  rule_out_detaching(cause);
  if (options_.has(need::exclusive) && options_.has(need::host_calls)) {
    writer_.note_caution_once("CUPTI recorded calls in its slower way, since " + cause);
  }
}

// Gives the subscription up to another tool. This runs on a thread of the host, which must not wait
// for the GPU, so launches are not paused.
void PassSet::give_way() {
  const std::lock_guard lock(tracing_mutex_);
  for_each_pass([](Pass& pass) { pass.before_giving_way(); });
  subscription_.reset();
  // In the versions of CUPTI that need no pause, ending the subscription may also end the tracing.
  const bool may_have_stopped = tracing_ && !pauses_launches();
  if (may_have_stopped) enable_kinds();
  for_each_pass([](Pass& pass) { pass.use_subscription(nullptr); });

  const auto restart = [&] { for_each_pass([](Pass& pass) { pass.start_tracing(nullptr); }); };
  const auto note_missing = [&](const std::string& what) {
    writer_.note_problem({reason::subscriber_conflict,
                          "Another tool took CUPTI's subscription during the capture, so " + what +
                              " missing. Turn that tool off while capturing."});
  };
  if (may_have_stopped) {
    restart();
    note_missing("work at that moment may be");
  } else if (tracing_ && request_.launches && options_.has(need::host_calls)) {
    // The host's calls came from the subscription, and must come from activity records from now on.
    cupti_->can_trace_calls_unpaused() ? restart() : note_missing("the host's later calls are");
  }
}

void PassSet::rule_out_detaching(const std::string& cause) {
  if (may_detach_.exchange(false)) Detachment::note_refusal(writer_, cause);
}

// A capture that starts paused enables them too, so that a refusal by CUPTI fails readiness.
void PassSet::enable_required_kinds() {
  const std::lock_guard lock(tracing_mutex_);
  const auto pause = make_pause();
  ActivityTally tally;
  for (const auto& pass : passes_) {
    for (const ActivityKind kind : pass->required_kinds()) {
      const auto failure = attempt([&] { cupti_->enable_activity(kind); });
      if (!failure) {
        kinds_.push_back(kind);
        continue;
      }
      const bool diagnosed = std::string_view(failure->reason()) != reason::cupti_error;
      tally.record_failure(
          {diagnosed ? failure->reason() : reason::activity_not_enabled,
           "Activity kind " + std::to_string(kind) + " could not be enabled: " + failure->what()});
    }
  }
  tally.mark_evaluated();
  if (const auto failure = tally.failure()) throw Failure(*failure);
  for (const auto& pass : passes_) pass->start_tracing(subscription());
}

void PassSet::listen(std::shared_ptr<CallbackListener> listener) {
  if (!subscription_) return;
  subscription_->deliver_to(std::move(listener));
  if (options_.needs_subscription() || options_.has(need::exclusive) || options_.cupti.detach)
    return;
  before_others_subscribe(*cupti_, [this] { give_way(); });
}

void PassSet::arm(CUcontext context) {
  // A new primary context is not current yet, and configuring SASS metrics needs one that is.
  const ContextScope scope(context);
  const Context identified = cupti_->identify(context);
  for (const auto& pass : passes_) pass->arm(identified);
}

void PassSet::disarm(CUcontext context, ContextFate fate) {
  for_each_pass([&](Pass& pass) { pass.disarm(context, fate); });
}

void PassSet::on_driver_call(const DriverCall& call) {
  if (!arms_contexts()) return;
  if (launches(call.kind)) follow_stream_captures(call);
  for_each_pass([&](Pass& pass) { pass.on_driver_call(call); });
  if (!launches(call.kind)) follow_stream_captures(call);
}

void PassSet::on_module(ModuleEvent event, const Module& module) {
  if (!cubins_) return;
  if (event == ModuleEvent::used) {
    used_codes_->add(module);
    cubins_->keep(module);
  } else if (event == ModuleEvent::unloading) {
    used_codes_->forget(module);
    cubins_->on_unload(module.id);
  }
  for_each_pass([&](Pass& pass) { pass.on_module(event, module); });
}

void PassSet::follow_stream_captures(const DriverCall& call) {
  if (call.kind == Kind::begin_capture) {
    if (!call.returned) stream_captures_.begin();
    if (call.returned && !call.succeeded) stream_captures_.end();
  } else if (call.kind == Kind::end_capture) {
    if (call.returned) stream_captures_.end();
  } else if (late_ && launches(call.kind) && !call.returned) {
    if (Driver::load().is_capturing(call.stream)) stream_captures_.notice();
  }
}

void PassSet::apply_window() {
  const std::lock_guard lock(window_mutex_);
  const bool open = window_wanted_ && !stopped_;
  const auto was_open = std::exchange(window_open_, open);
  if (was_open == open) return;
  const auto note_window = [&] {
    if (!options_.has_windows()) return;
    writer_.note("window",
                 Json().flag("open", open).number("realtime_ns", ClockAnchor().realtime_ns));
  };
  in_window_ = false;
  if (!open) set_tracing(false);
  if (!open && was_open) note_window();
  const auto turn = stream_captures_.book_turn();
  stream_captures_.await_turn();
  if (open) {
    for_each_pass([&](Pass& pass) { pass.open_window([&] { set_tracing(true); }); });
    set_tracing(true);
    in_window_ = true;
    return note_window();
  }
  for_each_pass([](Pass& pass) { pass.close_window(); });
  if (was_open) drain();
}

void PassSet::stop_tracing() {
  stopped_ = true;
  set_tracing(false);
}

std::unique_ptr<LaunchPause> PassSet::make_pause() {
  if (!pauses_launches() || !launches_expected_) return nullptr;
  for (const auto& pass : passes_) {
    if (auto pause = pass->pause_launches(subscription())) return pause;
  }
  return nullptr;
}

void PassSet::enable_kinds() {
  for (const ActivityKind kind : kinds_) {
    const auto failure = attempt([&] { cupti_->enable_activity(kind); });
    if (failure) writer_.note_problem(*failure);
  }
}

void PassSet::set_tracing(bool on) {
  const std::lock_guard lock(tracing_mutex_);
  if (on == tracing_ || (on && stopped_)) return;
  tracing_ = on;
  if (on) reattach();
  if (!on) for_each_pass([](Pass& pass) { pass.before_tracing_stops(); });
  std::unique_ptr<LaunchPause> pause;
  const auto failure = attempt([&] {
    for (const auto& pass : passes_) {
      if (on) pass->resume_cupti();
    }
    if (!kinds_.empty()) pause = make_pause();
  });
  if (failure) {
    // Switching without a pause could crash the host. At the end, leaving tracing on loses no data.
    tracing_ = !on;
    if (!stopped_) return writer_.note_problem(*failure);
    return writer_.note_caution_once(std::string("Tracing stayed on, and slows launches. ") +
                                     failure->what());
  }
  if (on) {
    for_each_pass([&](Pass& pass) { pass.start_tracing(subscription()); });
    return enable_kinds();
  }
  for (const ActivityKind kind : kinds_) cupti_->disable_activity(kind);
  for_each_pass([](Pass& pass) { pass.stop_tracing(); });
  pause.reset();
  // Between windows, launches need not pay for callbacks that nothing listens to.
  if (subscription_ && request_.launches && !options_.needs_subscription() &&
      !options_.cupti.detach) {
    attempt([&] { subscription_->switches()->ignore_launches(!launches_expected_ && !stopped_); });
  }
}

void PassSet::unsubscribe(bool may_detach) {
  stop_giving_way();
  // A call to CUPTI could crash during cuptiFinalize, and would attach CUPTI again after it.
  if (may_detach && may_detach_ && cubins_ && !cubins_->goes_idle_within(last_cubins_limit)) {
    rule_out_detaching("cubins were still being stored. Write to a faster or local disk.");
  }
  const std::lock_guard lock(tracing_mutex_);
  if (may_detach && may_detach_ && subscription_ && Driver::load().initialized()) {
    attempt([&] { Detachment(*cupti_, writer_, *subscription_).now(); });
  }
  subscription_.reset();
}

// The first two locks are only tried, since a window that is being switched holds them and may be
// waiting for the GPU.
void PassSet::detach_between_windows() {
  if (!may_detach_ || !options_.has_windows()) return;
  const std::unique_lock window(window_mutex_, std::try_to_lock);
  const std::unique_lock tracing(tracing_mutex_, std::try_to_lock);
  if (!window || !tracing || tracing_ || stopped_ || !subscription_) return;
  const std::lock_guard lock(detachment_mutex_);
  if (detachment_ || !Driver::load().initialized()) return;
  const auto failure = attempt([&] {
    const auto suspends = [](const auto& pass) { return pass->suspend_cupti(); };
    if (!std::all_of(passes_.begin(), passes_.end(), suspends)) return;
    detachment_.emplace(*cupti_, writer_, *subscription_).at_next_launch();
  });
  if (!failure) return;
  writer_.note_problem(*failure);
  may_detach_ = false;
}

void PassSet::reattach() {
  if (!options_.cupti.detach) return;
  end_detachment();
  if (subscription_ && subscription_->is_forgotten()) {
    subscription_.reset();
    for_each_pass([](Pass& pass) { pass.on_cupti_detached(); });
  }
  subscribe_if_free();
}

void PassSet::end_detachment() {
  const std::lock_guard lock(detachment_mutex_);
  detachment_.reset();
}

void PassSet::drain() {
  for_each_pass([](Pass& pass) { pass.drain(); });
}

void PassSet::salvage() {
  for_each_pass([](Pass& pass) { pass.salvage(); });
}

bool PassSet::await_work(Millis limit) {
  const auto is_moving = [&](const auto& pass) { return pass->await_work(limit); };
  return !arms_contexts() && std::any_of(passes_.begin(), passes_.end(), is_moving);
}

void PassSet::finish() {
  end_detachment();
  for (const auto& pass : passes_) {
    const auto failure = attempt([&] { pass->finish(); });
    if (failure) writer_.note_problem(*failure);
    if (failure) rule_out_detaching("another tool may be using it.");
  }
  if (const auto copies = mapped_cuptis(); copies.size() > 1) {
    writer_.note_caution("Two copies of CUPTI were loaded, " + copies[0] + " and " + copies[1] +
                         ", and a profiler that uses the second will fail. Point GPUFL_CUPTI_PATH "
                         "at the one that the program loads.");
  }
}

}  // namespace gpufl
