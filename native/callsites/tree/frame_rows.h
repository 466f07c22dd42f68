#pragma once

#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "callsites/tree/call_tree.h"
#include "format/writer.h"

namespace gpufl {

// Writes the part of the process's CallTree that one capture's rows refer to. Thread-safe.
class FrameRows {
 public:
  // `max_bytes` bounds the memory of the texts, and the size of the texts and rows on the disk.
  FrameRows(Writer& writer, uint64_t max_bytes) : writer_(writer), max_bytes_(max_bytes) {}

  // Returns the `frame_id` of the stack's innermost frame, or 0 if the file cannot have the stack.
  // The frames that the file lacks are written first.
  uint32_t id_of(StackId stack);

 private:
  static constexpr uint32_t unwritten = UINT32_MAX;

  uint32_t& written_id(StackId stack);
  uint32_t add(const Frame& frame, uint32_t parent_id, std::vector<FrameRow>& rows);
  StringId intern(std::string_view text);
  void note_new_file(const Frame& frame);

  Writer& writer_;
  const uint64_t max_bytes_;
  std::mutex mutex_;
  std::vector<uint32_t> ids_;  // By StackId.
  std::unordered_map<std::string_view, StringId> texts_;
  std::unordered_set<std::string_view> noted_files_;
  uint32_t last_id_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace gpufl
