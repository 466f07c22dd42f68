// Keeps the process to one capture at a time, across threads, fork and exit.
#pragma once

#include <optional>

#include "host/failure.h"
#include "session/gpu_wait.h"
#include "session/readiness.h"
#include "session/recorder.h"

namespace gpufl::session {

// Starts the launcher's capture unless it has started, and returns whether it became ready.
bool inject(Mode mode);
// These start and stop an in-process capture, and throw a Failure if they cannot.
void start(const char* const* settings);
void stop(Millis gpu_wait);

GpuWait wait_for_gpu();
State state();
std::optional<Failure> failure();

}  // namespace gpufl::session
