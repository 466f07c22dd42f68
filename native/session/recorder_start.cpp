// The start of a capture, and the arming of contexts, which can still make it fail.
#include <utility>

#include "cupti/driver/contexts.h"
#include "cupti/driver/faults.h"
#include "host/launcher_link.h"
#include "session/header.h"
#include "session/recorder.h"

namespace gpufl {
namespace {

constexpr Millis undo_limit{2'000};

const char* name_of(Mode mode) {
  return mode == Mode::automatic ? "automatic" : mode == Mode::manual ? "manual" : "api";
}

}  // namespace

Recorder::Recorder(Options options, Mode mode, ArmedHook on_armed)
    : options_(std::move(options)),
      mode_(mode),
      on_armed_(on_armed),
      file_name_(capture_file_name(options_, started_.realtime_ns)),
      readiness_(options_.init_timeout,
                 [this](const auto& failure, double init_ms) { announce(failure, init_ms); }),
      writer_(std::make_shared<Writer>(options_.run.memory)),
      passes_(options_.run, *writer_),
      switch_(options_.run.switch_file) {}

void Recorder::initialize(CUcontext current) {
  auto failure = attempt([&] {
    const WatchedStep step(options_.init_timeout, readiness_.timeout_failure(),
                           mode_ != Mode::automatic);
    open_output();
    start_passes();
    // Inside cuInit no context exists yet, and the driver must not be called. In the other modes it
    // is asked only now, since another thread may have started CUDA while CUPTI was loading.
    from_first_kernel_ = mode_ == Mode::automatic || !Driver::load().initialized();
    if (passes_.arms_contexts() && !from_first_kernel_) {
      for (CUcontext context : LiveContexts(current)) arm(context);
    }
    start_tickers();
  });
  if (failure && mode_ != Mode::automatic) {
    attempt([&] { failure = blame_full_device(*failure, current); });
  }
  if (failure) readiness_.fail(*failure);
  readiness_.succeed();
  if (recording_ || stopping_.exchange(true)) return;
  attempt([&] { tear_down(true, true); });
  writer_->close(true, undo_limit);
  close_.set_value();
}

void Recorder::abandon(const Failure& failure) {
  readiness_.fail(failure);
  release_.set_value();
  close_.set_value();
}

void Recorder::await_undo() {
  const auto failure = readiness_.failure();
  const bool stuck = failure && std::string_view(failure->reason()) == reason::init_timeout;
  if (!stuck) closed_.wait_for(undo_limit);
}

// After a timeout the host has moved on, and the remaining steps must not disturb it.
void Recorder::give_up_if_failed() const {
  if (const auto failure = readiness_.failure()) throw Failure(*failure);
}

void Recorder::open_output() {
  if (options_.run.output.empty()) {
    throw Failure(reason::output_unwritable,
                  "No output directory is set. Run the program under `gpufl launch --manual`, or "
                  "set GPUFL_OUTPUT to a directory.");
  }
  writer_->open(
      std::make_unique<CaptureFiles>(options_.run.output + "/" + file_name_,
                                     capture_file_header(options_, name_of(mode_), started_),
                                     started_.realtime_ns, options_.run.file_size()));
  output_open_ = true;
}

void Recorder::start_passes() {
  passes_.load_cupti();
  give_up_if_failed();
  passes_.make_passes(options_.passes, mode_ != Mode::automatic);
  give_up_if_failed();
  passes_.enable_required_kinds();
  passes_.listen(shared_from_this());
  if (!options_.run.has_windows()) return;
  switch_.refresh();
  position_ = switch_.position();
  passes_.want_window(switch_.open());
  passes_.apply_window();
}

void Recorder::arm(CUcontext context) {
  if (!passes_.arms_contexts()) return;
  contexts_.arm_once(context, [&] {
    const bool decides_readiness = awaiting_first_context_.exchange(false) || !recording_;
    auto failure = attempt([&] { arm_passes(context); });
    if (!failure) return;
    if (!recording_) failure = blame_full_device(*failure, context);
    if (decides_readiness) {
      readiness_.fail(*failure);
    } else {
      writer_->note_problem(*failure);
    }
  });
}

void Recorder::arm_passes(CUcontext context) {
  // During initialization, its own deadline is already running.
  std::optional<WatchedStep> step;
  if (recording_) {
    step.emplace(options_.init_timeout, readiness_.timeout_failure(), false);
  } else {
    give_up_if_failed();
  }
  const auto deadline = Clock::now() + options_.init_timeout;
  passes_.arm(context);
  on_armed_();
  if (Clock::now() > deadline) throw readiness_.timeout_failure();
}

void Recorder::announce(const std::optional<Failure>& failure, double init_ms) {
  if (!failure) {
    passes_.expect_launches();
    recording_ = true;
  }
  Json outcome = failure ? describe(*failure) : Json();
  outcome.text("state", failure ? "failed" : "ready").decimal("init_ms", init_ms);
  writer_->note("readiness", Json(outcome).flag("from_first_kernel", from_first_kernel_));
  if (failure) writer_->await_written(undo_limit);

  // A host that waits for the handshake learns the outcome from its result. Any other host is held
  // here, before its first kernel: after a failure until the launcher has decided whether it may go
  // on, and with await_launcher until the launcher is listening for Xids.
  const bool automatic = mode_ == Mode::automatic;
  const bool held = failure ? automatic || recording_ : automatic && options_.await_launcher;
  if (output_open_) outcome.text("file", file_name_);
  if (!failure) outcome.number("position", position_.load());
  const LauncherLink link;
  if (link.send(failure ? "failed" : "ready", outcome.flag("held", held))) {
    if (held && failure) link.await_verdict();
    if (held && !failure) link.await_briefly();
  } else if (failure && held && mode_ != Mode::api) {
    print_error(std::string("not capturing: ") + failure->what());
  }
}

}  // namespace gpufl
