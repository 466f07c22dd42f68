#include "cupti/activity/activity_decoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cupti/code/profilers_kernel.h"
#include "cupti/driver/contexts.h"
#include "cupti/sites/graph_sites.h"
#include "host/clock.h"
#include "host/demangle.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

using Role = HostCalls::Call::Role;
using Work = ExpectedWork::Kind;

constexpr std::array copy_kinds{"unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                "AtoD",    "DtoA", "DtoD", "HtoH", "PtoP"};
constexpr std::array memory_kinds{"unknown", "pageable", "pinned",        "device",
                                  "array",   "managed",  "device_static", "managed_static"};

// The driver runs some of a graph's copies and fills as kernels of its own, and CUPTI then reports
// the kernel and no size. A * at the end of a name matches any suffix.
constexpr std::array<std::string_view, 11> copy_kernels{
    "memcpy128",          "memcpy128_unaligned", "memcpy32_post",  "memcpy_post",
    "memcpy_post_faster", "memcpy_pre_post",     "memcpyDtoD2D_*", "memcpyDtoD3D*",
    "memcpyA2Dto*",       "memcpyA3Dto*",        "memcpyD3Dto*"};
constexpr std::array<std::string_view, 2> fill_kernels{"memset8", "memset32"};

constexpr uint32_t on_host = INT32_MAX;
// Some programs make a new graph at every step. The later ones then share one name.
constexpr size_t max_named_graphs = 10'000;

constexpr std::array unloads{
    CUPTI_DRIVER_TRACE_CBID_cuModuleUnload, CUPTI_DRIVER_TRACE_CBID_cuLibraryUnload,
    CUPTI_DRIVER_TRACE_CBID_cuCtxDestroy_v2, CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxReset,
    CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxReset_v2};

bool is_unloading_call(const CUpti_ActivityAPI& record) {
  const auto id = static_cast<CUpti_driver_api_trace_cbid>(record.cbid);
  return record.kind == CUPTI_ACTIVITY_KIND_DRIVER &&
         std::count(unloads.begin(), unloads.end(), id) > 0;
}

bool is_managed(uint32_t memory_kind) {
  return memory_kind == CUPTI_ACTIVITY_MEMORY_KIND_MANAGED ||
         memory_kind == CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC;
}

template <class Patterns>
bool is_among(std::string_view name, const Patterns& patterns) {
  return std::any_of(patterns.begin(), patterns.end(), [&](std::string_view pattern) {
    const size_t fixed = pattern.find('*');
    return name.substr(0, fixed) == pattern.substr(0, fixed);
  });
}

template <class Labels>
const char* label(const Labels& labels, size_t value) {
  return labels[value < labels.size() ? value : 0];
}

template <class Row>
uint64_t untimed(const std::vector<Row>& rows) {
  return static_cast<uint64_t>(
      std::count_if(rows.begin(), rows.end(), [](const Row& row) { return row.work.end_ns == 0; }));
}

void set_once(std::atomic<uint64_t>& since_ns, clockid_t clock) {
  uint64_t never = UINT64_MAX;
  since_ns.compare_exchange_strong(never, nanoseconds_on(clock));
}

}  // namespace

ActivityDecoder::ActivityDecoder(const Cupti& cupti, Writer& writer, const HostCalls* calls,
                                 CodeWatch& code, SiteWatch* sites, CorrelationIds& ids,
                                 clockid_t clock, std::shared_ptr<ExpectedWork> expected,
                                 ReplayLedger* replays)
    : cupti_(cupti),
      writer_(writer),
      wanted_calls_(calls),
      code_(code),
      sites_(sites),
      ids_(ids),
      expected_(std::move(expected)),
      replays_(replays),
      symbols_(writer),
      clock_(clock),
      created_ns_(nanoseconds_on(clock)) {}

std::vector<ActivityKind> ActivityDecoder::work_kinds(bool peer_copies) {
  std::vector kinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                    CUPTI_ACTIVITY_KIND_MEMSET};
  if (peer_copies) kinds.push_back(CUPTI_ACTIVITY_KIND_MEMCPY2);
  return kinds;
}

std::vector<CUpti_CallbackId> ActivityDecoder::unloading_calls() {
  return {unloads.begin(), unloads.end()};
}

void ActivityDecoder::expect_calls() { set_once(expecting_calls_since_ns_, clock_); }

void ActivityDecoder::start_taking_calls() {
  expect_calls();
  set_once(taking_calls_since_ns_, clock_);
}

void ActivityDecoder::clear_rows() {
  kernels_.clear();
  memcpys_.clear();
  memsets_.clear();
  calls_.clear();
}

void ActivityDecoder::decode(uint8_t* buffer, size_t valid_bytes) noexcept {
  clear_rows();
  auto failure = attempt([&] {
    size_t dropped = 0;
    cupti_.cuptiActivityGetNumDroppedRecords(nullptr, 0U, &dropped);
    writer_.count_dropped(dropped);
    read_records(buffer, valid_bytes, Source::delivered);
  });
  ids_.note_used(highest_id_);
  // The records before a bad one are kept.
  const auto write_failure = attempt([&] {
    const uint64_t without_times = untimed(kernels_) + untimed(memcpys_) + untimed(memsets_);
    if (std::count(held_buffers_.begin(), held_buffers_.end(), buffer) > 0) {
      withdraw_held_rows(/*finished=*/without_times == 0);
    }
    writer_.append(kernels_);
    writer_.append(memcpys_);
    writer_.append(memsets_);
    writer_.append(calls_);
    check_names();
    untimed_records_ += without_times;
  });
  if (write_failure) failure = write_failure;
  if (failure) attempt([&] { writer_.note_problem(*failure); });
}

void ActivityDecoder::withdraw_held_rows(bool finished) {
  if (!has_held_rows_.exchange(false)) return;
  held_buffers_.clear();
  writer_.note("hang_ended", Json().flag("finished", finished));
}

void ActivityDecoder::decode_held(std::vector<BufferPool::Copy>& copies, Millis still) {
  clear_rows();
  for (auto& [buffer, content] : copies) {
    read_records(reinterpret_cast<uint8_t*>(content.data()), content.size(), Source::held);
    held_buffers_.push_back(buffer);
  }
  has_held_rows_ = true;
  writer_.note("hang", Json().number("after_ms", still.count()));
  writer_.append_held(kernels_);
  writer_.append_held(memcpys_);
  writer_.append_held(memsets_);
  writer_.append_held(calls_);
}

uint32_t ActivityDecoder::store_id(uint32_t from_cupti) {
  const uint32_t id = ids_.unique(from_cupti);
  highest_id_ = std::max(highest_id_, id);
  return id;
}

template <class Record>
WorkFields ActivityDecoder::work_fields(const Record& record) {
  return {record.start,
          record.end,
          record.graphNodeId,
          record.graphId,
          store_id(record.correlationId),
          record.contextId,
          record.streamId,
          sites_ ? sites_->site_of_work(record.correlationId, record.graphNodeId) : 0,
          0};
}

// Fills in what the counters pass knows of the record and CUPTI does not, and returns that.
template <class Record>
ExpectedWork::Piece ActivityDecoder::complete(Record& record, ExpectedWork::Kind kind,
                                              Source source) const {
  const bool may_take = expected_ && source == Source::delivered;
  const auto piece = may_take ? expected_->take(record.correlationId, kind) : std::nullopt;
  if (!piece) return {};
  if (piece->graph_node_id != 0) {
    record.graphNodeId = piece->graph_node_id;
    record.graphId = graph_of(piece->graph_node_id);
  }
  if (piece->end_ns != 0) {
    record.start = piece->start_ns;
    record.end = piece->end_ns;
  }
  return *piece;
}

void ActivityDecoder::read_records(uint8_t* buffer, size_t valid_bytes, Source source) {
  if (sites_) sites_->gather_launches();
  for (CUpti_Activity* record = nullptr; valid_bytes > 0;) {
    const CUptiResult result = cupti_.cuptiActivityGetNextRecord(buffer, valid_bytes, &record);
    if (result == CUPTI_ERROR_MAX_LIMIT_REACHED) return;
    cupti_.check(result, "cuptiActivityGetNextRecord");
    if (!record) return;
    switch (record->kind) {
      case CUPTI_ACTIVITY_KIND_KERNEL:
        if (!expected_) break;  // Only the counters pass asks for this kind.
        [[fallthrough]];
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        add_kernel(*reinterpret_cast<CUpti_ActivityKernel9*>(record), source);
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY:
        complete(*reinterpret_cast<CUpti_ActivityMemcpy5*>(record), Work::copy, source);
        // One record can stand for many copies of a cuMemcpyBatchAsync, and has the sum of bytes.
        add_memcpy(*reinterpret_cast<const CUpti_ActivityMemcpy5*>(record),
                   cupti_.counts_batched_copies()
                       ? reinterpret_cast<const CUpti_ActivityMemcpy6*>(record)->copyCount
                       : 1);
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY2:
        complete(*reinterpret_cast<CUpti_ActivityMemcpyPtoP4*>(record), Work::copy, source);
        add_memcpy(*reinterpret_cast<const CUpti_ActivityMemcpyPtoP4*>(record), 1);
        break;
      case CUPTI_ACTIVITY_KIND_MEMSET:
        complete(*reinterpret_cast<CUpti_ActivityMemset4*>(record), Work::fill, source);
        add_memset(*reinterpret_cast<const CUpti_ActivityMemset4*>(record));
        break;
      case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
        add_replay(*reinterpret_cast<const CUpti_ActivityGraphTrace2*>(record), source);
        break;
      case CUPTI_ACTIVITY_KIND_DRIVER:
      case CUPTI_ACTIVITY_KIND_RUNTIME:
        add_call(*reinterpret_cast<const CUpti_ActivityAPI*>(record), source);
        break;
      case CUPTI_ACTIVITY_KIND_DEVICE:
        if (source == Source::delivered) ++device_records_;
        break;
      default:
        break;
    }
  }
}

void ActivityDecoder::add_kernel(CUpti_ActivityKernel9& record, Source source) {
  if (add_as_transfer(record)) return;
  if (expected_ && per_process<ProfilersKernel>().matches(record)) return;
  const auto expected = complete(record, Work::kernel, source);
  KernelRow row{};
  row.work = work_fields(record);
  row.work.measured = expected.measured;
  if (expected.ticket != 0) {
    expected_->report(
        {expected.ticket, record.end - record.start, record.graphNodeId, row.work.correlation_id});
  }
  identify(record, source, row);
  row.device = static_cast<uint16_t>(record.deviceId);
  row.grid_x = static_cast<uint32_t>(record.gridX);
  row.grid_y = static_cast<uint16_t>(record.gridY);
  row.grid_z = static_cast<uint16_t>(record.gridZ);
  row.block_x = static_cast<uint16_t>(record.blockX);
  row.block_y = static_cast<uint16_t>(record.blockY);
  row.block_z = static_cast<uint16_t>(record.blockZ);
  row.cluster_x = static_cast<uint16_t>(record.clusterX);
  row.cluster_y = static_cast<uint16_t>(record.clusterY);
  row.cluster_z = static_cast<uint16_t>(record.clusterZ);
  row.registers = record.registersPerThread;
  row.static_shared_bytes = static_cast<uint32_t>(record.staticSharedMemory);
  row.dynamic_shared_bytes = static_cast<uint32_t>(record.dynamicSharedMemory);
  row.local_bytes_per_thread = record.localMemoryPerThread;
  kernels_.push_back(row);
  last_launch_ = std::max(last_launch_, row.work.correlation_id);
  if (!code_.take_device_launcher(row.symbol)) return;
  writer_.note_problem(
      {reason::device_launches,
       name_for_message(writer_.text_of(row.symbol)) +
           " has code that launches kernels or graphs from the device, which CUPTI does not "
           "record. That work is missing, and its time looks idle. Launch it from the host to "
           "measure it."});
}

// Stores a whole replay as a kernel that has no shape. Its stack is that of the graph's launch.
void ActivityDecoder::add_replay(const CUpti_ActivityGraphTrace2& record, Source source) {
  if (replays_ && !replays_->accepts(record.correlationId, source == Source::delivered)) return;
  // Now and then this happens although a window's records are fetched at its end.
  if (replays_ && replays_->has_windows() && record.start > record.end && record.end != 0) {
    return writer_.note_caution_once(
        "A few replays at the end of a window were left out, since CUPTI gave them the start of a "
        "later one.");
  }
  // A graph that begins with a host node may have no device or context at its start.
  const bool starts_on_host = record.deviceId == on_host;
  const uint32_t device = starts_on_host ? record.endDeviceId : record.deviceId;
  const uint32_t context = starts_on_host ? record.endContextId : record.contextId;
  KernelRow row{};
  row.work = {record.start,
              record.end,
              0,
              record.graphId,
              store_id(record.correlationId),
              context,
              record.streamId,
              sites_ ? sites_->site_of_work(record.correlationId, 0) : 0,
              0};
  row.symbol = name_of_graph(record.graphId);
  row.device = static_cast<uint16_t>(device);
  kernels_.push_back(row);
}

StringId ActivityDecoder::name_of_graph(uint32_t graph) {
  if (const auto known = graph_names_.find(graph); known != graph_names_.end())
    return known->second;
  if (graph_names_.size() >= max_named_graphs) return symbols_.intern("CUDA graph");
  writer_.note_caution_once(
      "Each graph replay counts as one kernel. The kernels, copies, collectives and gaps inside "
      "are unseen: for those, record with `--graphs nodes`.");
  return graph_names_[graph] = writer_.intern("CUDA graph " + std::to_string(graph));
}

// Stores one of the driver's own kernels as the copy or fill that it is. Returns whether it did.
bool ActivityDecoder::add_as_transfer(const CUpti_ActivityKernel9& record) {
  if (record.graphNodeId == 0 || !record.name || record.name[0] != 'm') return false;
  const std::string_view name = record.name;
  const bool copies = is_among(name, copy_kernels);
  if (!(copies || is_among(name, fill_kernels)) || code_.defines(name)) return false;
  if (copies) {
    const StringId unknown = symbols_.intern(copy_kinds[0]);
    memcpys_.push_back({work_fields(record), 0, 1, unknown, unknown, unknown, record.deviceId});
  } else {
    memsets_.push_back({work_fields(record), 0, 0, record.deviceId});
  }
  return true;
}

void ActivityDecoder::identify(const CUpti_ActivityKernel9& record, Source source, KernelRow& row) {
  const auto size = [](int32_t value) { return static_cast<uint32_t>(value); };
  TrueNames::Reported kernel{symbols_.intern(record.name),
                             record.name ? record.name : "",
                             record.correlationId,
                             record.graphId,
                             record.graphNodeId,
                             {size(record.gridX), size(record.gridY), size(record.gridZ),
                              size(record.blockX), size(record.blockY), size(record.blockZ)}};
  const auto name = cupti_.keeps_stale_names() ? code_.names().name_of(kernel) : kernel.name;
  if (!name) has_doubtful_name_ = true;
  row.symbol = kernel.name = name.value_or(kernel.name);
  // Without the subscription, new builds go unseen.
  if (name && code_.is_following()) row.code_id = code_.builds().code_of(kernel);
  if (source == Source::delivered && record.graphNodeId == 0) {
    code_.names().forget_launch(record.correlationId);
    code_.builds().forget_launch(record.correlationId);
  }
}

void ActivityDecoder::check_names() {
  const bool unwatched = last_launch_ > first_unwatched_unload_;
  if (!(unwatched || has_doubtful_name_) || std::exchange(noted_stale_names_, true)) return;
  writer_.note_problem(
      {reason::stale_names,
       std::string("After a module was unloaded, this CUPTI may have listed some kernels under "
                   "the name of an unloaded one. Totals are right. The true names were not to be "
                   "had, since ") +
           (unwatched ? "another tool, such as torch.profiler, holds CUPTI's subscription. Run "
                        "without that tool, or with CUPTI 13.5 or later."
                      : "they ran in a graph that is nested, updated or older than the capture. "
                        "Use CUPTI 13.5 or later.")});
}

template <class Record>
void ActivityDecoder::add_memcpy(const Record& record, uint64_t copies) {
  if (is_managed(record.srcKind) || is_managed(record.dstKind)) note_managed_memory(writer_);
  memcpys_.push_back({work_fields(record), record.bytes, std::max<uint64_t>(copies, 1),
                      symbols_.intern(label(copy_kinds, record.copyKind)),
                      symbols_.intern(label(memory_kinds, record.srcKind)),
                      symbols_.intern(label(memory_kinds, record.dstKind)), record.deviceId});
}

void ActivityDecoder::add_memset(const CUpti_ActivityMemset4& record) {
  if (is_managed(record.memoryKind)) note_managed_memory(writer_);
  memsets_.push_back({work_fields(record), record.bytes, record.value, record.deviceId});
}

void ActivityDecoder::add_call(const CUpti_ActivityAPI& record, Source source) {
  // The tool before us may have left records behind.
  if (record.end < created_ns_) return;
  const bool ours = record.end >= expecting_calls_since_ns_;
  const auto* call = ours && wanted_calls_ ? wanted_calls_->find(record) : nullptr;
  if (call ? call->role == Role::unloads : is_unloading_call(record)) {
    if (code_.is_following() || !cupti_.keeps_stale_names()) return;
    first_unwatched_unload_ = std::min(first_unwatched_unload_, store_id(record.correlationId));
    return;
  }
  if (!ours) met_another_tool_ = true;
  if (!call) return;
  if (call->uses_managed_memory()) note_managed_memory(writer_);
  // We wait for the GPU by synchronizing, or by pinning and unpinning a page.
  const bool may_be_own = call->role == Role::waits || call->role == Role::stalls;
  if (may_be_own && (source == Source::held || claim_own_wait(record.threadId))) return;
  if (!call->is_worth_a_row(record.end - record.start) || record.start < taking_calls_since_ns_)
    return;
  calls_.push_back({record.start, record.end, symbols_.intern(call->name.c_str()),
                    store_id(record.correlationId), record.threadId, 0});
}

}  // namespace gpufl
