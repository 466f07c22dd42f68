#include "callsites/python/walker.h"

#include <utility>

#include "callsites/python/raw_frame.h"

namespace gpufl::python {
namespace {

// Returns the object that a frame's `self` holds, or 0.
Address self_of(const Interpreter& python, Memory& memory, Address frame, const Code& code) {
  if (code.self_local < 0) return 0;
  const Address locals = frame + python.layout.frame.locals;
  const Address self =
      memory.read(locals + static_cast<Address>(code.self_local) * sizeof(Address)) & ~tag_bits;
  const bool is_cell = self && memory.read(self + offset::type) == python.cell_type;
  return is_cell ? memory.read(self + offset::cell_content) : self;
}

// One call of a module has several frames: `__call__`, `_call_impl`, and then `forward` for each
// class that overrides it. This tells which frames begin a call.
class ModuleCalls {
 public:
  bool is_in(Address module) const { return module == module_; }
  bool begins_call(Address module, Code::Role role) {
    const bool is_forward = role == Code::Role::forward;
    const bool begins = module != module_ || (is_in_forward_ && !is_forward);
    module_ = module;
    is_in_forward_ = is_forward;
    return begins;
  }

 private:
  Address module_ = 0;
  bool is_in_forward_ = false;
};

}  // namespace

bool Walker::read(const Interpreter& python, Memory& memory, Address innermost, Address boundary) {
  const Layout& layout = python.layout;
  const auto at = layout.frame;
  codes_.begin_walk();
  frames_.clear();
  Address frame = innermost;
  // Skipped frames are counted too, since a chain that was torn while it was read may be a loop.
  for (size_t left = 4 * max_depth;
       frame && frame != boundary && left > 0 && frames_.size() < max_depth;
       frame = memory.read(frame + at.previous), --left) {
    const uint8_t owner = owner_of(layout, memory, frame);
    if (owner >= first_shim_owner) continue;
    const Address address = memory.read(frame + at.code) & ~tag_bits;
    Code* code = codes_.find(python, memory, frame, address);
    if (!code) return false;
    const int64_t instruction = instruction_of(layout, memory, frame, address);
    if (!lies_in_code(layout, memory, address, instruction)) return false;
    // Python hides a frame that is still being set up, as when that sets off a finalizer.
    if (owner != generator_owner && instruction < code->first_traceable) continue;
    // Filling it in place avoids a stall on copying what was just written.
    LiveFrame& live = frames_.emplace_back();
    live.address = frame;
    live.code = code;
    live.instruction = instruction;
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
  modules_.begin_walk(python.layout, memory);
  ModuleCalls calls;
  size_t depth = 0;
  for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
    Code& code = *frame->code;
    const Address self = self_of(python, memory, frame->address, code);
    if (self && (calls.is_in(self) || modules_.is_module(self))) {
      if (code.role == Code::Role::other) {
        if (!calls.is_in(self)) modules_.pass(self);
      } else if (calls.begins_call(self, code.role)) {
        outer = extend(depth++, outer, modules_.call(self, outer));
      }
    }
    outer = extend(depth++, outer, code.frame_at(tree_, frame->instruction));
  }
  return outer;
}

}  // namespace gpufl::python
