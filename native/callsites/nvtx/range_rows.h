#pragma once

#include <ctime>
#include <string>
#include <unordered_map>
#include <vector>

#include "callsites/nvtx/open_ranges.h"
#include "format/writer.h"
#include "host/clock.h"

namespace gpufl {

// Turns ended ranges, marks and their payloads into rows.
class RangeRows final : public RangeSink {
 public:
  RangeRows(Writer& writer, uint64_t max_name_bytes, clockid_t clock);

  uint64_t now() const override { return nanoseconds_on(clock_); }
  void add(const Range& range, uint64_t end_ns) override;
  void add_mark(const Range& mark) override;
  void count_lost() override;
  void flush() override;

 private:
  // The share of the bytes that one kind of text may take. Texts that never repeat must not crowd
  // out the names of the ranges.
  struct Room {
    uint64_t bytes_left;
    const char* what;
    bool noted = false;
  };

  void add_payload(const Range& event, uint64_t end_ns);
  StringId intern(const std::string& text, Room& room);
  StringId intern_label(std::string_view text, Room& room);

  Writer& writer_;
  const clockid_t clock_;
  std::vector<RangeRow> ranges_;
  std::vector<MarkRow> marks_;
  std::vector<PayloadRow> payloads_;
  std::unordered_map<std::string, StringId> names_;
  std::vector<StringId> types_;
  uint64_t bytes_left_;
  Room for_ranges_, for_marks_, for_keys_, for_values_;
  bool noted_lost_ = false;
};

}  // namespace gpufl
