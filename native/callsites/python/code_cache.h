// What has been read from code objects, so that a frame seen before costs a few loads.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "callsites/python/cpython/interpreter.h"
#include "callsites/python/cpython/line_table.h"
#include "callsites/python/cpython/objects.h"
#include "callsites/tree/call_tree.h"

namespace gpufl::python {

class Code {
 public:
  // What the function is to PyTorch, if its `self` turns out to be a module.
  enum class Role : uint8_t { other, module_call, forward };

  // Returns nothing if there is no code object at the address.
  static std::optional<Code> read(const Interpreter& python, Address address);

  // Returns whether the code object that is now at the address is the one that was read.
  bool is_current(Memory& memory) const {
    return evidence_.holds(memory) && (texts_.empty() || has_same_texts(memory));
  }
  // Returns the frame for an instruction's index, which is -1 before the first.
  FrameId frame_at(CallTree& tree, int64_t instruction, Room room = Room::launches) {
    if (instruction != last_instruction_) look_up(tree, instruction, room);
    return last_frame_;
  }
  const std::string& file() const { return file_; }
  size_t bytes() const;

  Address address = 0;
  uint64_t checked_in_walk = 0;
  int32_t first_traceable = 0;
  // The index of the local variable that holds `self` or its cell, or -1 if the function has no
  // `self`.
  int32_t self_local = -1;
  Role role = Role::other;

 private:
  bool has_same_texts(Memory& memory) const;
  void look_up(CallTree& tree, int64_t instruction, Room room);

  int64_t last_instruction_ = INT64_MIN;
  FrameId last_frame_ = FrameId::lost;
  Evidence evidence_;
  std::vector<Characters> texts_;  // They are evidence too.
  std::string name_, file_;
  uint32_t first_line_ = 0;
  std::vector<LineRun> runs_;
  std::vector<FrameId> frames_of_runs_;  // `lost` until a run is first used
};

// Not thread-safe.
class CodeCache {
 public:
  // Ends the life of what `find` has returned.
  void begin_walk();
  // Returns null if there is no code object at the address, which was read from `frame`.
  Code* find(const Interpreter& python, Memory& memory, Address frame, Address address) {
    Code*& recent = recent_[address / 16 % recent_.size()];
    if (!recent || recent->address != address ||
        (recent->checked_in_walk != walk_ && !recent->is_current(memory))) {
      recent = find_or_read(python, memory, frame, address);
    }
    if (recent) recent->checked_in_walk = walk_;
    return recent;
  }

 private:
  Code* find_or_read(const Interpreter& python, Memory& memory, Address frame, Address address);

  uint64_t walk_ = 0;
  size_t bytes_ = 0;
  std::array<Code*, 509> recent_{};
  std::unordered_map<Address, Code> codes_;
};

}  // namespace gpufl::python
