#include "callsites/python/walker.h"

#include <utility>

namespace gpufl::python {
namespace {

// The values of a frame's `owner`. From `first_shim_owner` up, it is the interpreter's own frame.
constexpr uint8_t generator_owner = 1, first_shim_owner = 3;
// From 3.14, the low bits of a frame's references are tags.
constexpr Address tag_bits = 3;

}  // namespace

bool Walker::read(const Interpreter& python, Memory& memory, Address innermost, Address boundary) {
  const auto at = python.layout.frame;
  const uint32_t bytecode = python.layout.code.bytecode;
  codes_.begin_walk();
  frames_.clear();
  Address frame = innermost;
  // Skipped frames are counted too, since a chain that was torn while it was read may be a loop.
  for (size_t left = 4 * max_depth;
       frame && frame != boundary && left > 0 && frames_.size() < max_depth;
       frame = memory.read(frame + at.previous), --left) {
    const uint8_t owner = at.owner ? memory.read<uint8_t>(frame + at.owner) : generator_owner;
    if (owner >= first_shim_owner) continue;
    const Address address = memory.read(frame + at.code) & ~tag_bits;
    Code* code = codes_.find(python, memory, address);
    if (!code) return false;
    int64_t instruction = 0;
    if (bytecode) {
      instruction =
          static_cast<int64_t>(memory.read(frame + at.instruction) - address - bytecode) / 2;
      if (instruction < -1 || instruction > memory.read<int64_t>(address + offset::size)) {
        return false;
      }
    } else {
      instruction = memory.read<int32_t>(frame + at.instruction);
    }
    // Python hides a frame that is still being set up, as when that sets off a finalizer.
    if (owner != generator_owner && instruction < code->first_traceable) continue;
    frames_.push_back({frame, code, instruction});
  }
  if (frame && frame != boundary && !std::exchange(has_noted_cut_, true)) {
    tree_.note_gap("Some Python stacks are over " + std::to_string(max_depth) +
                   " frames deep. Their outer frames are left out.");
  }
  return !memory.has_failed();
}

StackId Walker::extend(size_t depth, StackId outer, FrameId frame) {
  if (depth == steps_.size()) steps_.push_back({StackId::lost, FrameId::lost, StackId::lost});
  Step& step = steps_[depth];
  if (step.outer != outer || step.frame != frame) step = {outer, frame, tree_.extend(outer, frame)};
  return step.result;
}

std::optional<StackId> Walker::walk(const Interpreter& python, Memory& memory, StackId outer,
                                    Address innermost, Address boundary) {
  if (!read(python, memory, innermost, boundary)) return std::nullopt;
  size_t depth = 0;
  for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
    outer = extend(depth++, outer, frame->code->frame_at(tree_, frame->instruction));
  }
  return outer;
}

}  // namespace gpufl::python
