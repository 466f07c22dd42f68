#pragma once

#include <optional>
#include <vector>

#include "callsites/python/code_cache.h"
#include "callsites/python/module_names.h"

namespace gpufl::python {

// Turns the chain of one thread's frames into a stack of the CallTree, through either kind of
// Memory. It remembers what it has seen, and is not thread-safe.
class Walker {
 public:
  static constexpr size_t max_depth = 4096;

  // Returns `outer` with the frames from `innermost` up to, but without, `boundary` at its inner
  // end. Returns nothing if they make no sense.
  std::optional<StackId> walk(const Interpreter& python, Memory& memory, StackId outer,
                              Address innermost, Address boundary);

 private:
  // A frame that sys._getframe would show.
  struct LiveFrame {
    Address address;
    Code* code;
    int64_t instruction;
  };
  struct Step {
    StackId outer;
    FrameId frame;
    StackId result;
  };

  bool read(const Interpreter& python, Memory& memory, Address innermost, Address boundary);
  StackId extend(size_t depth, StackId outer, FrameId frame);

  CallTree& tree_ = CallTree::of_process();
  CodeCache codes_;
  ModuleNames modules_;
  std::vector<LiveFrame> frames_;  // innermost first
  bool has_noted_cut_ = false;
  // The last stack, from its root. Most of the next is the same, and so needs no look-up in the
  // tree.
  std::vector<Step> steps_;
};

}  // namespace gpufl::python
