#include "callsites/tree/frame_rows.h"

#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdlib>

namespace gpufl {
namespace {

// These are in the order of Frame::Kind.
constexpr std::array<std::string_view, 6> kind_names{"python", "native",   "compiled",
                                                     "module", "operator", "backward"};
constexpr size_t bytes_beside_a_text = 128;
constexpr size_t max_noted_files = 4096;

}  // namespace

uint32_t& FrameRows::written_id(StackId stack) {
  const auto index = static_cast<size_t>(stack);
  if (index >= ids_.size()) ids_.resize(index + 1, unwritten);
  return ids_[index];
}

uint32_t FrameRows::id_of(StackId stack) {
  if (stack == StackId::empty || stack == StackId::lost) return 0;
  const std::lock_guard lock(mutex_);
  if (const uint32_t known = written_id(stack); known != unwritten) return known;

  const CallTree& tree = CallTree::of_process();
  std::vector<StackId> missing;  // The innermost comes first.
  StackId outer = stack;
  for (; outer != StackId::empty && written_id(outer) == unwritten;
       outer = tree.node(outer).parent) {
    missing.push_back(outer);
  }
  uint32_t id = outer == StackId::empty ? 0 : written_id(outer);
  // Work must not be charged to an outer line, so below a frame that was refused all are.
  bool refused = outer != StackId::empty && id == 0;
  std::vector<FrameRow> rows;
  for (auto each = missing.rbegin(); each != missing.rend(); ++each) {
    if (!refused) id = add(tree.frame(tree.node(*each).frame), id, rows);
    refused = id == 0;
    written_id(*each) = id;
  }
  writer_.add_frames(rows);
  return id;
}

// Returns the new frame's id, or 0 if there is no room. An operator is given up earlier, and its
// parent then stands for it.
uint32_t FrameRows::add(const Frame& frame, uint32_t parent_id, std::vector<FrameRow>& rows) {
  const bool optional = frame.kind == Frame::Kind::operation;
  if (bytes_ >= (optional ? max_bytes_ / 4 * 3 : max_bytes_)) {
    writer_.note_caution_once(
        std::string("Some work has no ") + (optional ? "operator" : "stack") +
        ", since there were too many distinct ones to store. Raise --max-memory and --max-size.");
    return optional ? parent_id : 0;
  }
  rows.push_back({last_id_ + 1, parent_id, intern(kind_names.at(static_cast<size_t>(frame.kind))),
                  intern(frame.name), intern(frame.file), intern(frame.detail), frame.line,
                  frame.begins_call});
  bytes_ += sizeof(FrameRow);
  note_new_file(frame);
  return ++last_id_;
}

// The launcher watches for these notes, and copies the files while the program runs. It may have
// another working directory or file system, so the note says what this process finds at the path.
void FrameRows::note_new_file(const Frame& frame) {
  const bool is_python = frame.kind == Frame::Kind::python;
  if (!is_python && frame.kind != Frame::Kind::native) return;
  if (noted_files_.size() == max_noted_files || !noted_files_.insert(frame.file).second) return;
  const std::string file(frame.file);
  Json note =
      Json().text("kind", kind_names.at(static_cast<size_t>(frame.kind))).text("file", file);
  std::array<char, PATH_MAX> path{};
  struct stat found{};
  if (is_python && realpath(file.c_str(), path.data()) && stat(path.data(), &found) == 0) {
    const int64_t mtime_ns = found.st_mtim.tv_sec * 1'000'000'000 + found.st_mtim.tv_nsec;
    if (file != path.data()) note.text("path", path.data());
    note.number("size", found.st_size).number("mtime_ns", mtime_ns);
  }
  bytes_ += note.str().size();
  writer_.note("frame_file", std::move(note));
}

StringId FrameRows::intern(std::string_view text) {
  if (const auto known = texts_.find(text); known != texts_.end()) return known->second;
  bytes_ += text.size() + bytes_beside_a_text;
  return texts_[text] = writer_.intern(text);
}

}  // namespace gpufl
