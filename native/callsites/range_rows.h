#pragma once

#include <ctime>
#include <string>
#include <unordered_map>
#include <vector>

#include "callsites/open_ranges.h"
#include "format/writer.h"

namespace gpufl {

// Turns ended ranges into rows.
class RangeRows final : public RangeSink {
 public:
  RangeRows(Writer& writer, uint64_t max_name_bytes, clockid_t clock);

  uint64_t now() const override;
  void add(const Range& range, uint64_t end_ns) override;
  void count_lost() override;
  void flush() override;

 private:
  StringId intern(const std::string& text);

  Writer& writer_;
  const clockid_t clock_;
  std::vector<RangeRow> rows_;
  std::unordered_map<std::string, StringId> names_;
  uint64_t name_bytes_left_;
  bool noted_lost_ = false, noted_names_ = false;
};

}  // namespace gpufl
