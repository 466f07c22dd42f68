#include "cupti/callbacks/detachment.h"

#include <atomic>
#include <mutex>
#include <thread>

#include "cupti/driver/contexts.h"
#include "host/background.h"

namespace gpufl {
namespace {

constexpr int max_attempts = 3;  // Each attempt holds up a thread of the host.
constexpr Millis quiet_time{2}, gpu_limit{2'000}, between_attempts{200};

}  // namespace

class Detachment::Attempts final : public CallbackListener {
 public:
  Attempts(const Cupti& cupti, Writer& writer)
      : cupti_(cupti), writer_(writer.shared_from_this()) {}

  void on_driver_call(const DriverCall& call) override {
    ++calls_;
    if (!at_launch || !launches(call.kind) || !call.returned || !is_due()) return;
    // A stream capture that is older than the subscription can be seen only by asking here.
    if (!Driver::load().is_capturing(call.stream)) attempt_once(call.context);
  }

  bool is_due() const { return left_ > 0 && Clock::now() >= due_.load(); }

  void attempt_once(CUcontext current) {
    if (busy_.exchange(true)) return;
    const bool quiet = left_ > 0 && !Subscription::has_seen_graph() && is_quiet(current);
    if (Subscription::has_seen_graph()) {
      left_ = 0;
      note_refusal(*writer_, "the program uses CUDA graphs, which detaching can break.");
    } else if (quiet) {
      finalize();
    } else if (left_.fetch_sub(1) == 1) {
      note_refusal(*writer_, "the GPU or other threads were busy.");
    }
    due_ = Clock::now() + between_attempts;
    busy_ = false;
  }

  // Allows no more attempts, and returns whether CUPTI has been detached.
  bool give_up() {
    const std::lock_guard lock(mutex_);
    left_ = 0;
    return detached_;
  }

  std::atomic<bool> at_launch{false};

 private:
  bool is_quiet(CUcontext current) const {
    const uint64_t calls_before = calls_;
    const auto idle = in_background([current, launching = at_launch.load()] {
      tolerate_stream_captures();
      std::this_thread::sleep_for(quiet_time);
      for (CUcontext context : LiveContexts(current)) {
        // The fence spares stream captures, but would deadlock with a kernel that awaits a launch.
        const ContextScope scope(context);
        launching ? scope.synchronize() : scope.fence();
      }
    });
    return ends_within(idle, gpu_limit) && calls_ == calls_before;
  }

  // cuptiFinalize waits for other threads' callbacks, so those must not wait for this lock.
  void finalize() {
    const std::lock_guard lock(mutex_);
    if (left_.exchange(0) <= 0) return;
    const auto failure = attempt([&] { cupti_.finalize(); });
    detached_ = !failure;
    if (failure) note_refusal(*writer_, failure->what());
  }

  const Cupti& cupti_;
  const std::shared_ptr<Writer> writer_;
  std::atomic<uint64_t> calls_{0};
  std::atomic<int> left_{max_attempts};
  std::atomic<bool> busy_{false};
  std::atomic<Clock::time_point> due_{Clock::time_point()};
  std::mutex mutex_;
  bool detached_ = false;
};

Detachment::Detachment(const Cupti& cupti, Writer& writer, Subscription& held)
    : held_(held), attempts_(std::make_shared<Attempts>(cupti, writer)) {
  held_.deliver_to(attempts_);
}

Detachment::~Detachment() {
  if (attempts_->give_up()) held_.forget();
}

void Detachment::now() {
  for (int tried = 0; tried < max_attempts; ++tried) attempts_->attempt_once(nullptr);
}

void Detachment::at_next_launch() { attempts_->at_launch = true; }

void Detachment::note_refusal(Writer& writer, const std::string& cause) {
  writer.note_caution_once("CUPTI stayed attached, and kept slowing launches, since " + cause);
}

}  // namespace gpufl
