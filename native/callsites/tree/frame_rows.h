#pragma once

#include <mutex>
#include <unordered_map>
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
  // Does the same within the room that samples have beside `max_bytes`. Past that room, it returns
  // the innermost frame of the stack that the file has.
  uint32_t id_of_sample(StackId stack);
  // Notes a Python file once more if it has changed, so that its first copy is not shown.
  void note_file_again(const std::string& file);

 private:
  static constexpr uint32_t unwritten = UINT32_MAX;

  uint32_t& written_id(StackId stack);
  uint32_t add(const Frame& frame, uint32_t parent_id, std::vector<FrameRow>& rows);
  FrameRow row_of(const Frame& frame, uint32_t parent_id, uint64_t& text_bytes);
  size_t note_new_file(const Frame& frame);
  size_t note_file(Frame::Kind kind, const std::string& file, size_t& last_hash);
  void adopt(StackId stack);

  Writer& writer_;
  const uint64_t max_bytes_;
  std::mutex mutex_;
  std::vector<uint32_t> ids_;       // By StackId.
  std::vector<bool> only_sampled_;  // Likewise.
  std::unordered_map<std::string_view, StringId> texts_;
  std::unordered_map<std::string_view, size_t> noted_files_;  // The hash of each one's last note.
  uint32_t last_id_ = 0;
  uint64_t bytes_ = 0, sample_row_bytes_ = 0, sample_text_bytes_ = 0;
  size_t sample_files_ = 0;
};

}  // namespace gpufl
