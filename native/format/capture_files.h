#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "format/append_file.h"
#include "format/packing.h"

namespace gpufl {

struct SizeLimit {
  uint64_t bytes;
  bool keep_last;
};

// One process's capture file, held to its size limit. With keep_last, rows go to numbered parts,
// and the oldest are deleted (docs/format.md). Throws output_unwritable. Not thread-safe.
class CaptureFiles {
 public:
  CaptureFiles(const std::string& path, const Json& header, int64_t started_ns, SizeLimit limit);

  // Adds a string or some frames. Rows refer to those, so they stay in the main file.
  void add_definition(Table table, std::string_view payload);
  // The last notes, which say how the capture ended, may use room that is kept for them.
  void add_note(std::string_view text, bool last);
  void add_held(std::string_view payload);
  // Returns how many of the rows fitted.
  size_t add_rows(RowSpan rows);
  void add_end();
  // Writes the buffered definitions and notes. Adding rows does so too.
  void flush();

  bool full() const { return full_; }

 private:
  uint64_t room() const;
  void add(Table table, std::string_view payload);
  void add_to_parts(RowSpan rows);
  void start_part();
  void make_room(uint64_t bytes);
  std::string part_path(uint64_t index) const;

  AppendFile file_;
  const int64_t started_ns_;
  const SizeLimit limit_;
  std::string unwritten_;
  uint64_t file_bytes_ = 0, held_bytes_ = 0;
  bool full_ = false;

  std::optional<AppendFile> part_;
  std::deque<uint64_t> part_sizes_;
  uint64_t parts_made_ = 0;
  RowCount part_rows_;
};

}  // namespace gpufl
