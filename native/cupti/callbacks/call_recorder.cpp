#include "cupti/callbacks/call_recorder.h"

#include <algorithm>
#include <utility>

#include "callsites/call_site.h"
#include "host/background.h"
#include "host/clock.h"
#include "host/failure.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

constexpr size_t rows_per_batch = 1024;

// The call that a thread is inside. It is plain data, since a host can launch after thread-local
// objects are destroyed. The id guards against an entry that was left over because its call
// returned after a subscription had ended.
struct OpenCall {
  uint64_t start_ns;  // It is 0 if the call is not to be recorded.
  uint32_t correlation_id;
};
thread_local OpenCall runtime_call, driver_call;

}  // namespace

CallRecorder::CallRecorder(std::shared_ptr<const HostCalls> calls, std::shared_ptr<Writer> writer,
                           std::shared_ptr<CorrelationIds> ids, std::shared_ptr<FrameRows> frames,
                           clockid_t clock)
    : calls_(std::move(calls)),
      writer_(std::move(writer)),
      ids_(std::move(ids)),
      frames_(std::move(frames)),
      sampler_(frames_ ? std::make_shared<HostSampler>(writer_, frames_, clock) : nullptr),
      clock_(clock),
      names_(calls_->size()) {}

void CallRecorder::set_recording(bool on) {
  recording_ = on;
  if (sampler_) sampler_->set_sampling(on);
}

void CallRecorder::end() {
  if (sampler_) sampler_->end();
}

void CallRecorder::on_entry(CUpti_CallbackDomain domain, const CUpti_CallbackData& data) const {
  const bool in_driver = domain == CUPTI_CB_DOMAIN_DRIVER_API;
  // A driver call that the runtime makes shares the runtime call's id, and gets no row of its own.
  const bool for_runtime =
      in_driver && runtime_call.start_ns != 0 && runtime_call.correlation_id == data.correlationId;
  const bool wanted = !for_runtime && !on_own_thread;
  OpenCall& open = in_driver ? driver_call : runtime_call;
  open = OpenCall{wanted ? nanoseconds_on(clock_) : 0, data.correlationId};
  if (wanted && sampler_) sampler_->enter_call();
}

void CallRecorder::on_return(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                             const CUpti_CallbackData& data) {
  const OpenCall open =
      std::exchange(domain == CUPTI_CB_DOMAIN_DRIVER_API ? driver_call : runtime_call, {});
  if (open.start_ns == 0 || open.correlation_id != data.correlationId) return;
  const uint64_t end_ns = nanoseconds_on(clock_);
  const auto* call = calls_->find(domain, id);
  const bool has_row = recording_ && call && call->is_worth_a_row(end_ns - open.start_ns);
  // The subscription reports a failure only to its listener, and it may have none.
  const auto failure = caught([&] {
    if (sampler_) sampler_->leave_call(has_row ? end_ns : 0);
    if (!has_row) return;
    if (call->uses_managed_memory()) note_managed_memory(*writer_);
    const uint32_t site = frames_ && call->gets_a_stack() ? frames_->id_of(current_call_site()) : 0;
    const HostCallRow row{open.start_ns, end_ns, name_of(*call), ids_->unique(open.correlation_id),
                          thread_id(),   site};
    rows_.with_own([&](std::vector<HostCallRow>& rows) {
      rows.push_back(row);
      if (rows.size() >= rows_per_batch) hand_over(rows);
    });
  });
  if (failure) writer_->note_problem(*failure);
}

StringId CallRecorder::name_of(const HostCalls::Call& call) {
  auto& known = names_[call.index];
  if (known == 0) known = static_cast<uint32_t>(writer_->intern(call.name)) + 1;
  return static_cast<StringId>(known - 1);
}

void CallRecorder::flush() {
  rows_.for_each([&](std::vector<HostCallRow>& rows) { hand_over(rows); });
  if (sampler_) sampler_->flush();
}

void CallRecorder::hand_over(std::vector<HostCallRow>& rows) {
  uint32_t highest = 0;
  for (const HostCallRow& row : rows) highest = std::max(highest, row.correlation_id);
  ids_->note_used(highest);
  writer_->append(rows);
  rows.clear();
}

}  // namespace gpufl
