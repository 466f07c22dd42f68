#pragma once

#include <atomic>
#include <ctime>
#include <unordered_map>
#include <vector>

#include "cupti/activity/buffer_pool.h"
#include "cupti/activity/expected_work.h"
#include "cupti/activity/replay_ledger.h"
#include "cupti/callbacks/host_calls.h"
#include "cupti/code/code_watch.h"
#include "cupti/library/api.h"
#include "cupti/sites/site_watch.h"
#include "format/writer.h"

namespace gpufl {

// Turns CUPTI's activity records into rows. It reads each through the oldest struct that has what
// we need, since later versions only add fields at the end. Not thread-safe.
class ActivityDecoder {
 public:
  // `calls` is null if the host's calls are not wanted, and `sites` if no stacks are.
  ActivityDecoder(const Cupti& cupti, Writer& writer, const HostCalls* calls, CodeWatch& code,
                  SiteWatch* sites, CorrelationIds& ids, clockid_t clock,
                  std::shared_ptr<ExpectedWork> expected, ReplayLedger* replays);
  void decode(uint8_t* buffer, size_t valid_bytes) noexcept;
  // Writes the rows in copies of buffers that CUPTI still holds. They are valid until they are
  // withdrawn, which happens at the latest when one of those buffers is delivered.
  void decode_held(std::vector<BufferPool::Copy>& copies, Millis still);
  void withdraw_held_rows(bool finished);

  // The methods below may be called from any thread.
  bool has_held_rows() const { return has_held_rows_; }
  // Call this before tracing API calls. A record of an earlier call reveals another tool.
  void expect_calls();
  // Implies expect_calls(), and gives rows to the calls that begin from now on.
  void start_taking_calls();
  uint64_t device_records() const { return device_records_; }
  uint64_t untimed_records() const { return untimed_records_; }
  // Returns whether records arrived that only another tool can have asked for.
  bool met_another_tool() const { return met_another_tool_; }

  // Returns the activity kinds of GPU work: kernels, copies and fills.
  static std::vector<ActivityKind> work_kinds(bool peer_copies);
  // Returns the driver's calls that can make a name stale, to trace in case no callback comes.
  static std::vector<CUpti_CallbackId> unloading_calls();

 private:
  // CUPTI delivers a held record again later, so reading one must not consume any state.
  enum class Source : uint8_t { delivered, held };

  void clear_rows();
  void read_records(uint8_t* buffer, size_t valid_bytes, Source source);
  uint32_t store_id(uint32_t from_cupti);
  template <class Record>
  WorkFields work_fields(const Record& record);
  template <class Record>
  ExpectedWork::Piece complete(Record& record, ExpectedWork::Kind kind, Source source) const;
  void add_kernel(CUpti_ActivityKernel9& record, Source source);
  void add_replay(const CUpti_ActivityGraphTrace2& record, Source source);
  StringId name_of_graph(uint32_t graph);
  bool add_as_transfer(const CUpti_ActivityKernel9& record);
  // Sets the row's name and code.
  void identify(const CUpti_ActivityKernel9& record, Source source, KernelRow& row);
  template <class Record>
  void add_memcpy(const Record& record, uint64_t copies);
  void add_memset(const CUpti_ActivityMemset4& record);
  void add_call(const CUpti_ActivityAPI& record, Source source);
  void check_names();

  const Cupti& cupti_;
  Writer& writer_;
  const HostCalls* const wanted_calls_;
  CodeWatch& code_;
  SiteWatch* const sites_;
  CorrelationIds& ids_;
  const std::shared_ptr<ExpectedWork> expected_;  // It is null without the counters pass.
  ReplayLedger* const replays_;                   // It is null if the nodes of graphs are traced.
  SymbolCache symbols_;
  std::unordered_map<uint32_t, StringId> graph_names_;
  std::vector<KernelRow> kernels_;
  std::vector<MemcpyRow> memcpys_;
  std::vector<MemsetRow> memsets_;
  std::vector<HostCallRow> calls_;
  std::vector<const uint8_t*> held_buffers_;
  std::atomic<uint64_t> device_records_{0}, untimed_records_{0};
  std::atomic<bool> met_another_tool_{false}, has_held_rows_{false};
  const clockid_t clock_;
  // A call that is recorded between the next two times was traced for another tool.
  const uint64_t created_ns_;
  std::atomic<uint64_t> expecting_calls_since_ns_{UINT64_MAX}, taking_calls_since_ns_{UINT64_MAX};
  // These are correlation ids, which rise with each API call.
  uint32_t first_unwatched_unload_ = UINT32_MAX, last_launch_ = 0, highest_id_ = 0;
  bool has_doubtful_name_ = false, noted_stale_names_ = false;
};

}  // namespace gpufl
