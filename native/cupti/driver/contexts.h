// Finds the host's CUDA contexts, and waits for their work.
#pragma once

#include <vector>

#include "cupti/driver/driver.h"
#include "host/clock.h"

namespace gpufl {

// Returns the calling thread's context, or null.
CUcontext current_context();

// Keeps the calling thread's CUDA calls from invalidating another thread's stream capture.
void tolerate_stream_captures();

// Makes a context current for a scope.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  // The methods below do nothing if the context could not be made current. After a device fault
  // they return that fault.

  // Waits for the context's work. This invalidates any stream capture in the context.
  CUresult synchronize() const;
  // Returns whether the work ended in time. It too invalidates them, and needs a 12.5 driver.
  bool goes_idle_within(Millis limit) const;
  // The last three leave stream captures intact, if the thread has called
  // tolerate_stream_captures(). fence() waits for all the context's work, and holds up other
  // threads' launches meanwhile.
  CUresult fence() const;
  CUresult synchronize_default_stream() const;
  CUresult query_default_stream() const;

 private:
  template <class Call>
  CUresult on_default_stream(const Call& call) const;

  const Driver& driver_;
  bool pushed_;
};

// Lists `current` and the active primary contexts, which it retains. It creates no context.
class LiveContexts {
 public:
  explicit LiveContexts(CUcontext current);
  ~LiveContexts();
  LiveContexts(const LiveContexts&) = delete;
  LiveContexts& operator=(const LiveContexts&) = delete;

  auto begin() const { return contexts_.begin(); }
  auto end() const { return contexts_.end(); }

 private:
  const Driver* driver_;
  std::vector<CUcontext> contexts_;
  std::vector<CUdevice> retained_;
};

// CUPTI records our own waits for the GPU like the host's calls. This returns whether a recorded
// wait on `thread` was ours. Each is claimed only once, since the kernel reuses thread ids.
bool claim_own_wait(uint32_t thread);

}  // namespace gpufl
