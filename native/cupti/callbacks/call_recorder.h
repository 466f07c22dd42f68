#pragma once

#include <atomic>
#include <ctime>
#include <memory>
#include <vector>

#include "cupti/callbacks/correlation_ids.h"
#include "cupti/callbacks/host_calls.h"
#include "format/writer.h"
#include "host/sharded.h"

namespace gpufl {

// Records the host's calls from a subscription's callbacks. CUPTI then hooks only the calls that
// we want, where its activity records have it hook them all. Thread-safe.
class CallRecorder {
 public:
  CallRecorder(std::shared_ptr<const HostCalls> calls, std::shared_ptr<Writer> writer,
               std::shared_ptr<CorrelationIds> ids, clockid_t clock);

  const HostCalls& calls() const { return *calls_; }
  // It decides on a call when that returns, since a launch may wait at the gate for a window.
  void set_recording(bool on) { recording_ = on; }
  void on_entry(CUpti_CallbackDomain domain, const CUpti_CallbackData& data) const;
  void on_return(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& data);
  // Hands the rows to the writer.
  void flush();

 private:
  StringId name_of(const HostCalls::Call& call);
  void hand_over(std::vector<HostCallRow>& rows);

  const std::shared_ptr<const HostCalls> calls_;
  const std::shared_ptr<Writer> writer_;
  const std::shared_ptr<CorrelationIds> ids_;
  const clockid_t clock_;
  std::atomic<bool> recording_{false};
  std::vector<std::atomic<uint32_t>> names_;  // by Call::index: its StringId plus 1, once used
  Sharded<std::vector<HostCallRow>> rows_;
};

}  // namespace gpufl
