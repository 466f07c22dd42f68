#pragma once

#include <atomic>
#include <ctime>
#include <memory>
#include <vector>

#include "callsites/samples/host_sampler.h"
#include "cupti/callbacks/host_calls.h"
#include "format/writer.h"
#include "host/sharded.h"

namespace gpufl {

// Records the host's calls from a subscription's callbacks. CUPTI then hooks only the calls that we
// want, whereas for activity records it hooks them all. Thread-safe.
class CallRecorder {
 public:
  // `frames` is null if no stacks are wanted. With stacks, the threads are sampled between calls.
  CallRecorder(std::shared_ptr<const HostCalls> calls, std::shared_ptr<Writer> writer,
               std::shared_ptr<CorrelationIds> ids, std::shared_ptr<FrameRows> frames,
               clockid_t clock);

  const HostCalls& calls() const { return *calls_; }
  // A call is recorded if this is on when it returns, since a launch may wait at the gate while a
  // window opens.
  void set_recording(bool on);
  void on_entry(CUpti_CallbackDomain domain, const CUpti_CallbackData& data) const;
  void on_return(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& data);
  // Hands the rows to the writer.
  void flush();
  // Ends the sampling. A callback that is still under way cannot start it again.
  void end();

 private:
  StringId name_of(const HostCalls::Call& call);
  void hand_over(std::vector<HostCallRow>& rows);

  const std::shared_ptr<const HostCalls> calls_;
  const std::shared_ptr<Writer> writer_;
  const std::shared_ptr<CorrelationIds> ids_;
  const std::shared_ptr<FrameRows> frames_;
  const std::shared_ptr<HostSampler> sampler_;
  const clockid_t clock_;
  std::atomic<bool> recording_{false};
  // Each call's StringId plus 1, or 0 until it is first used. The index is Call::index.
  std::vector<std::atomic<uint32_t>> names_;
  Sharded<std::vector<HostCallRow>> rows_;
};

}  // namespace gpufl
