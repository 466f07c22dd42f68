#include "cupti/activity/launch_pause.h"

#include <execinfo.h>

#include <algorithm>
#include <array>

#include "cupti/driver/contexts.h"
#include "host/imports.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

// CUPTI also reads the clock in the middle of a fill or a replay, where the thread holds locks and
// must not wait. The stack tells the two apart. With driver 580, it has one or two of the driver's
// frames as a call begins or ends, and five or more in between.
constexpr ptrdiff_t least_frames_inside_call = 4;
// The wait is bounded, in case a thread waits under a lock that the switch needs after all.
constexpr Millis longest_wait{10'000};

struct GatedClock {
  LaunchGate gate;
  std::atomic<clockid_t> clock{CLOCK_REALTIME};
  std::atomic<bool> call_under_way{false};
  std::once_flag located;
  AddressRange driver;
};

ptrdiff_t frames_in(AddressRange library) {
  std::array<void*, 32> frames{};
  const int count = backtrace(frames.data(), frames.size());
  return std::count_if(frames.begin(), frames.begin() + count,
                       [&](const void* frame) { return library.has(frame); });
}

uint64_t CUPTIAPI read_gated_clock() {
  auto& gated = per_process<GatedClock>();
  if (gated.gate.is_shut() && !on_own_thread) {
    const ptrdiff_t frames = frames_in(gated.driver);  // CUPTI's own threads have none.
    if (frames >= least_frames_inside_call) {
      gated.call_under_way = true;
    } else if (frames > 0) {
      attempt([&] {
        if (!gated.gate.opens_within(longest_wait)) gated.call_under_way = true;
      });
    }
  }
  return nanoseconds_on(gated.clock);
}

// Returns a gate for launches that needs no subscription. CUPTI reads its clock, which we may
// replace, as a thread enters and leaves each traced call. While the gate is shut, the host's
// threads wait inside that clock.
LaunchGate& gate_in_clock(const Cupti& cupti, clockid_t clock) {
  auto& gated = per_process<GatedClock>();
  std::call_once(gated.located, [&] {
    gated.driver = code_around(reinterpret_cast<const void*>(Driver::load().cuInit.address));
    frames_in(gated.driver);  // the first backtrace loads the unwinder
  });
  gated.clock = clock;
  GPUFL_CUPTI_CALL(cupti, cuptiActivityRegisterTimestampCallback, read_gated_clock);
  return gated.gate;
}

// Waits out the calls that began before the gate was set up. Such a call ends soon, unless it is
// waiting for the GPU. It then holds the context's lock, which these waits need too.
void await_unseen_calls(CUcontext current) {
  constexpr int least_rounds = 2, most_rounds = 50;
  tolerate_stream_captures();
  const LiveContexts contexts(current);
  for (int round = 0, quiet = 0; quiet < least_rounds && round < most_rounds; ++round) {
    for (CUcontext context : contexts) ContextScope(context).synchronize_default_stream();
    std::this_thread::sleep_for(Millis(5));
    quiet = per_process<GatedClock>().call_under_way.exchange(false) ? 0 : quiet + 1;
  }
}

}  // namespace

LaunchPause::LaunchPause(const Cupti& cupti, Subscription* held, ActivityStream& stream) {
  if (!Driver::load().initialized()) return;
  Subscription::Request request;
  request.launches = request.gated = true;
  if (!held) attempt([&] { held = &own_.emplace(cupti, request); });
  if (!held && !cupti.can_trace_calls_unpaused()) {
    throw Failure(reason::subscriber_conflict,
                  "Another tool holds CUPTI's only subscription, as torch.profiler does even after "
                  "it ends. Without that, CUPTI 12 can crash a running program when tracing starts "
                  "or stops. Capture before that tool first runs, or use `gpufl launch`.");
  }
  LaunchGate& gate = held ? held->gate() : gate_in_clock(cupti, stream.clock());
  if (held) {
    if (!held->switches()->watches_launches()) gate.forget_open_launches();
    held->switches()->watch_launches();
  } else {
    calls_ = stream.trace_calls_briefly();
  }
  hold_ = gate.hold([current = current_context()] { await_unseen_calls(current); });
}

}  // namespace gpufl
