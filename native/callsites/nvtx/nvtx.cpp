#include "callsites/nvtx/nvtx.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <algorithm>
#include <set>

#include "callsites/nvtx/open_ranges.h"
#include "host/failure.h"
#include "host/per_process.h"

namespace gpufl::nvtx {
namespace {

using Style = Range::Style;
using Event = const nvtxEventAttributes_t*;

constexpr size_t max_registered_bytes = 8 << 20;
constexpr size_t registered_overhead = 96;

std::string text_of(const char* text) { return Range::bounded(text); }

// Converts wide text to UTF-8 without the C library, whose result depends on the host's locale.
std::string text_of(const wchar_t* wide) {
  std::string text;
  for (; wide && *wide && text.size() + 4 <= Range::max_name_bytes; ++wide) {
    const auto code = std::min<uint32_t>(static_cast<uint32_t>(*wide), 0x10FFFF);
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    const uint32_t lead = more == 0 ? 0 : 0xFF80U >> more;
    text += static_cast<char>(lead | code >> (6 * more));
    for (int left = more - 1; left >= 0; --left) {
      text += static_cast<char>(0x80 | ((code >> (6 * left)) & 0x3F));
    }
  }
  return text;
}

// The names of domains and registered strings. A handle points to its text, which is never freed.
class Registry {
 public:
  const char* add(std::string text) {
    const std::lock_guard lock(mutex_);
    if (bytes_ > max_registered_bytes && !texts_.count(text)) return "(too many names)";
    const auto [place, added] = texts_.insert(std::move(text));
    if (added) bytes_ += place->size() + registered_overhead;
    return place->c_str();
  }

 private:
  std::mutex mutex_;
  std::set<std::string> texts_;
  size_t bytes_ = 0;
};

std::string text_of(const nvtxEventAttributes_t* event) {
  if (!event || event->size < sizeof *event) return "";
  switch (event->messageType) {
    case NVTX_MESSAGE_TYPE_ASCII:
      return text_of(event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE:
      return text_of(event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return text_of(reinterpret_cast<const char*>(event->message.registered));
    default:
      return "";
  }
}

std::string_view name_of(nvtxDomainHandle_t domain) {
  return domain ? reinterpret_cast<const char*>(domain) : "";
}

// PyTorch's emit_nvtx numbers every call: "aten::mm, seq = 3, op_id = 9, sizes = [[8, 8]],
// input_op_ids = [(7,0)]". Without the numbers, the calls of one operator add up.
std::string without_call_numbers(std::string name) {
  if (name.find(", op_id = ") == name.npos) return name;
  name.erase(std::min(name.find(", input_op_ids = "), name.size()));
  for (const std::string_view key : {", seq = ", ", op_id = "}) {
    const size_t at = name.find(key);
    if (at != name.npos) name.erase(at, name.find_first_not_of("0123456789", at + key.size()) - at);
  }
  return name;
}

template <class Message>
Range range_of(Style style, nvtxDomainHandle_t domain, Message message) {
  Range range;
  range.style = style;
  range.all_threads = style == Style::loose;
  range.name = without_call_numbers(text_of(message));
  range.domain = name_of(domain);
  return range;
}

template <class Action>
auto or_zero(Action action) noexcept {
  decltype(action()) result{};
  attempt([&] { result = action(); });
  return result;
}

template <class Message>
int push_in(nvtxDomainHandle_t domain, Message message) {
  return or_zero(
      [&] { return OpenRanges::of_process().push(range_of(Style::pushed, domain, message)); });
}

int pop_in(nvtxDomainHandle_t domain) {
  return or_zero([&] { return OpenRanges::of_process().pop(name_of(domain)); });
}

template <class Message>
nvtxRangeId_t start_in(nvtxDomainHandle_t domain, Message message) {
  return or_zero(
      [&] { return OpenRanges::of_process().begin(range_of(Style::loose, domain, message)); });
}

void end_in(nvtxDomainHandle_t, nvtxRangeId_t id) {
  attempt([&] { OpenRanges::of_process().end(id); });
}

template <class Message>
int push(Message message) {
  return push_in(nullptr, message);
}
int pop() { return pop_in(nullptr); }
template <class Message>
nvtxRangeId_t start(Message message) {
  return start_in(nullptr, message);
}
void end(nvtxRangeId_t id) { end_in(nullptr, id); }

template <class Text>
const char* make_domain(Text text) {
  return or_zero([&] { return per_process<Registry>().add(text_of(text)); });
}
template <class Text>
const char* make_string(nvtxDomainHandle_t, Text text) {
  return make_domain(text);
}

// Payloads are not read, so such a range has no name. NCCL pushes plainly, and pops with a payload.
using Payloads = const nvtxPayloadData_t*;
constexpr const char* payload_name = "(payload)";
int push_with(nvtxDomainHandle_t domain, Payloads, size_t) { return push_in(domain, payload_name); }
int pop_with(nvtxDomainHandle_t domain, Payloads, size_t) { return pop_in(domain); }
nvtxRangeId_t start_with(nvtxDomainHandle_t domain, Payloads, size_t) {
  return start_in(domain, payload_name);
}
void end_with(nvtxDomainHandle_t, nvtxRangeId_t id, Payloads, size_t) { end(id); }

// One of the function tables of a copy of NVTX. The functions that we leave unset do nothing.
class Slots {
 public:
  Slots(const NvtxExportTableCallbacks& tables, NvtxCallbackModule module) {
    if (!tables.GetModuleFunctionTable(module, &table_, &size_)) table_ = nullptr;
  }

  template <class Function>
  void set(unsigned id, Function* function) const {
    if (table_ && id <= size_ && table_[id]) {
      *table_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
    }
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

void attach_plain_ranges(const Slots& core) {
  core.set(NVTX_CBID_CORE_RangePop, pop);
  core.set(NVTX_CBID_CORE_RangePushA, push<const char*>);
  core.set(NVTX_CBID_CORE_RangePushW, push<const wchar_t*>);
  core.set(NVTX_CBID_CORE_RangePushEx, push<Event>);
  core.set(NVTX_CBID_CORE_RangeEnd, end);
  core.set(NVTX_CBID_CORE_RangeStartA, start<const char*>);
  core.set(NVTX_CBID_CORE_RangeStartW, start<const wchar_t*>);
  core.set(NVTX_CBID_CORE_RangeStartEx, start<Event>);
}

}  // namespace

void attach_late(const void* callback_tables) {
  attach_plain_ranges(
      {*static_cast<const NvtxExportTableCallbacks*>(callback_tables), NVTX_CB_MODULE_CORE});
}

bool attach(const void* (*get_table)(unsigned)) {
  const auto* tables = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (!tables) return false;
  attach_plain_ranges({*tables, NVTX_CB_MODULE_CORE});
  const Slots domains(*tables, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, push_in<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, pop_in);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, start_in<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, end_in);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, make_domain<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, make_domain<const wchar_t*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, make_string<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, make_string<const wchar_t*>);
  return true;
}

bool attach_extension(void* module_info) {
  const auto* module = static_cast<const nvtxExtModuleInfo_t*>(module_info);
  // The low byte of the compatibility id counts additions.
  if (!module || module->moduleId != NVTX_EXT_PAYLOAD_MODULEID ||
      module->compatId >> 8 != NVTX_EXT_PAYLOAD_COMPATID >> 8 || module->segmentsCount == 0 ||
      module->segments->slotCount <= NVTX3EXT_CBID_nvtxRangeEndPayload) {
    return false;
  }
  intptr_t* slots = module->segments->functionSlots;
  slots[NVTX3EXT_CBID_nvtxRangePushPayload] = reinterpret_cast<intptr_t>(push_with);
  slots[NVTX3EXT_CBID_nvtxRangePopPayload] = reinterpret_cast<intptr_t>(pop_with);
  slots[NVTX3EXT_CBID_nvtxRangeStartPayload] = reinterpret_cast<intptr_t>(start_with);
  slots[NVTX3EXT_CBID_nvtxRangeEndPayload] = reinterpret_cast<intptr_t>(end_with);
  return true;
}

bool is_our_push(const void* function) {
  return function == reinterpret_cast<const void*>(&push<const char*>);
}

}  // namespace gpufl::nvtx
