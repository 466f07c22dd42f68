#pragma once

#include <algorithm>
#include <ctime>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "callsites/nvtx/open_ranges.h"
#include "format/writer.h"
#include "host/clock.h"

namespace gpufl {

// Turns ended ranges into rows.
class RangeRows final : public RangeSink {
 public:
  RangeRows(Writer& writer, uint64_t max_name_bytes, clockid_t clock)
      : writer_(writer), clock_(clock), name_bytes_left_(max_name_bytes) {}

  uint64_t now() const override { return nanoseconds_on(clock_); }

  void add(const Range& range, uint64_t end_ns) override {
    rows_.push_back({range.start_ns, std::max(range.start_ns, end_ns), range.id, range.parent_id,
                     range.flops, range.bytes, intern(range.name),
                     intern(std::string(range.domain.substr(0, max_label_bytes))),
                     intern(range.dtype.substr(0, max_label_bytes)), range.thread,
                     range.all_threads, range.cut});
    if (rows_.size() >= rows_per_batch) flush();
  }

  void count_lost() override {
    if (std::exchange(noted_lost_, true)) return;
    writer_.note_problem(
        {reason::out_of_memory, "Some ranges are missing: " + std::to_string(OpenRanges::max_open) +
                                    " were open at once. Look for a push that has no pop."});
  }

  void flush() override {
    writer_.append(rows_);
    rows_.clear();
  }

 private:
  static constexpr size_t rows_per_batch = 4096;
  static constexpr size_t name_overhead = 128;
  static constexpr size_t max_label_bytes = 256;  // The format's limit on a domain and a dtype.

  StringId intern(const std::string& text) {
    if (const auto known = names_.find(text); known != names_.end()) return known->second;
    if (const size_t bytes = text.size() + name_overhead; bytes <= name_bytes_left_) {
      name_bytes_left_ -= bytes;
      return names_[text] = writer_.intern(text);
    }
    if (!std::exchange(noted_names_, true)) {
      writer_.note_caution(
          "Some ranges are listed as \"(too many names)\". Use fewer distinct names, or "
          "raise --max-memory and --max-size.");
    }
    return writer_.intern("(too many names)");
  }

  Writer& writer_;
  const clockid_t clock_;
  std::vector<RangeRow> rows_;
  std::unordered_map<std::string, StringId> names_;
  uint64_t name_bytes_left_;
  bool noted_lost_ = false, noted_names_ = false;
};

}  // namespace gpufl
