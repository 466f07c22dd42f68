#include "callsites/nvtx/range_rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "callsites/nvtx/registry.h"

namespace gpufl {
namespace {

constexpr size_t rows_per_batch = 4096;
constexpr size_t name_overhead = 128;
constexpr size_t max_label_bytes = 256;  // The format's limit on a text that is not a name.
constexpr std::array type_names{"int", "uint", "float", "text"};  // By PayloadField::Type.

}  // namespace

RangeRows::RangeRows(Writer& writer, uint64_t max_name_bytes, clockid_t clock)
    : writer_(writer),
      clock_(clock),
      bytes_left_(max_name_bytes),
      for_ranges_{max_name_bytes, "ranges"},
      for_marks_{max_name_bytes / 4, "marks"},
      for_keys_{max_name_bytes / 16, "keys of payloads"},
      for_values_{max_name_bytes / 8, "texts of payloads"} {}

void RangeRows::add(const Range& range, uint64_t end_ns) {
  end_ns = std::max(range.start_ns, end_ns);
  ranges_.push_back({range.start_ns, end_ns, range.id, range.parent_id, range.flops, range.bytes,
                     intern(range.name, for_ranges_), intern_label(range.domain, for_ranges_),
                     intern_label(range.dtype, for_ranges_), range.thread, range.all_threads,
                     range.cut});
  add_payload(range, end_ns);
}

void RangeRows::add_mark(const Range& mark) {
  marks_.push_back({mark.start_ns, mark.start_ns, mark.id, mark.parent_id,
                    intern(mark.name, for_marks_), intern_label(mark.domain, for_keys_),
                    mark.thread, 0});
  add_payload(mark, mark.start_ns);
}

void RangeRows::add_payload(const Range& event, uint64_t end_ns) {
  while (!event.payload.empty() && types_.size() < type_names.size()) {
    types_.push_back(writer_.intern(type_names[types_.size()]));
  }
  for (const PayloadField& field : event.payload) {
    payloads_.push_back({event.start_ns, end_ns, event.id, field.bits, intern(field.key, for_keys_),
                         types_[static_cast<size_t>(field.type)], intern(field.text, for_values_),
                         0});
  }
  if (ranges_.size() + marks_.size() + payloads_.size() >= rows_per_batch) flush();
}

void RangeRows::count_lost() {
  if (std::exchange(noted_lost_, true)) return;
  writer_.note_problem(
      {reason::out_of_memory, "Some ranges are missing: " + std::to_string(OpenRanges::max_open) +
                                  " were open at once. Look for a push that has no pop."});
}

void RangeRows::flush() {
  writer_.append(ranges_);
  ranges_.clear();
  writer_.append(marks_);
  marks_.clear();
  writer_.append(payloads_);
  payloads_.clear();
}

StringId RangeRows::intern_label(std::string_view text, Room& room) {
  return intern(std::string(text.substr(0, max_label_bytes)), room);
}

StringId RangeRows::intern(const std::string& text, Room& room) {
  if (const auto known = names_.find(text); known != names_.end()) return known->second;
  if (text.empty()) return names_[text] = writer_.intern(text);
  if (const size_t bytes = text.size() + name_overhead;
      bytes <= std::min(bytes_left_, room.bytes_left)) {
    bytes_left_ -= bytes;
    room.bytes_left -= bytes;
    return names_[text] = writer_.intern(text);
  }
  if (!std::exchange(room.noted, true)) {
    writer_.note_caution(std::string("Some ") + room.what + " are listed as \"" +
                         nvtx::too_many_names +
                         "\". Use fewer distinct names, or raise --max-memory and --max-size.");
  }
  return writer_.intern(nvtx::too_many_names);
}

}  // namespace gpufl
