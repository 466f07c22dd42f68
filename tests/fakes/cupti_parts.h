// How the parts of the stand-in CUPTI reach each other.
#pragma once

#include <cupti_pcsampling.h>
#include <cupti_sass_metrics.h>
#include <cupti_target.h>

#include <optional>

#include "fake.h"

#define ENTER()        \
  FAULTS(CUptiResult); \
  fake::attached = true

namespace fake {

inline thread_local bool in_callback = false;
inline thread_local bool seen_api_callback = false;
inline std::atomic<bool> attached{false};  // Any call sets it, and cuptiFinalize clears it.
inline std::atomic<int> epoch{0};          // cuptiFinalize starts a new epoch.
constexpr uint32_t cubin_crc = 0xF468E1DC;

inline long version() { return setting("FAKE_CUPTI_VERSION", FAKE_MAJOR == 13 ? 130001 : 28); }

bool callback_enabled(CUpti_CallbackDomain domain, CUpti_CallbackId id);
// Switching off the records of a driver call, or of all, also ends its callbacks.
void silence_callback(std::optional<CUpti_CallbackId> call);
bool counters_initialized();
// Waits for the context. Like cuCtxSynchronize, it fails during a stream capture and invalidates
// it.
bool wait_for_whole(CUcontext context);

bool traces_kernels();
void forget_activity();
// Reads the registered clock, if the call is traced.
uint64_t time_of_call(CUpti_CallbackId id);
bool traces_replays();
void trace_replay(const Work& whole);
void trace(const Work& work);
bool traces_serially();
void leave_stale_name(CUmodule module);

bool samples_any();
bool samples(CUcontext context);
void sample(const Work& work);

// A counter data image is a uint64_t count, and then that many of these. A config image starts with
// a uint64_t, the number of its passes.
struct MeasuredRange {
  uint64_t duration_ns, range_ns;  // The GPU is idle for the rest of the range.
  char name[112];
};

// Returns whether the work is a kernel that is replayed, whose record then gets no times.
bool measure(const Work& work);
bool replays_kernels();

bool counts(CUcontext context);
void count(const Work& work);
void patch(CUcontext context, CUfunction function);
void forget_counts(CUmodule module);

}  // namespace fake
