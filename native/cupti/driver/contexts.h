// Finds the host's CUDA contexts, and waits for their work.
#pragma once

#include <vector>

#include "cupti/driver/driver.h"
#include "host/clock.h"

namespace gpufl {

// The calling thread's context, or null.
CUcontext current_context();

// Exempts the calling thread from the rule that one thread's calls invalidate another's capture.
void tolerate_stream_captures();

// Makes a context current for a scope.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  // These do nothing if the context could not be made current. After a device fault they return it.

  // Waits for the context's work. It invalidates any stream capture there.
  CUresult synchronize() const;
  // So does this one, which says whether the work ended in time. It needs a CUDA 12.5 driver.
  bool goes_idle_within(Millis limit) const;
  // The rest leave stream captures intact, on a thread that has called tolerate_stream_captures().
  // This one also waits for all work, but other threads' launches wait with it.
  CUresult fence() const;
  CUresult synchronize_default_stream() const;
  CUresult query_default_stream() const;

 private:
  template <class Call>
  CUresult on_default_stream(const Call& call) const;

  const Driver& driver_;
  bool pushed_;
};

// `current` and the active primary contexts, which stay retained meanwhile. It creates none.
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
