// One link of a thread's chain of frames, as the interpreter keeps it.
#pragma once

#include "callsites/python/cpython/layout.h"
#include "callsites/python/cpython/memory.h"

namespace gpufl::python {

// The values of a frame's `owner`. From `first_shim_owner` up, it is the interpreter's own frame.
inline constexpr uint8_t generator_owner = 1, first_shim_owner = 3;
// From 3.14, the low bits of a frame's references are tags.
inline constexpr Address tag_bits = 3;

inline uint8_t owner_of(const Layout& layout, Memory& memory, Address frame) {
  return layout.frame.owner ? memory.read<uint8_t>(frame + layout.frame.owner) : generator_owner;
}

// Returns the index of the frame's instruction in its code object, which is -1 before the first.
inline int64_t instruction_of(const Layout& layout, Memory& memory, Address frame, Address code) {
  const Address field = frame + layout.frame.instruction;
  if (!layout.code.bytecode) return memory.read<int32_t>(field);
  return static_cast<int64_t>(memory.read(field) - code - layout.code.bytecode) / 2;
}

inline bool lies_in_code(const Layout& layout, Memory& memory, Address code, int64_t instruction) {
  return !layout.code.bytecode ||
         (instruction >= -1 && instruction <= memory.read<int64_t>(code + offset::size));
}

// Returns where a thread's state keeps the address of its innermost frame.
inline Address frame_slot_of(const Layout& layout, Memory& memory, Address thread) {
  const auto& at = layout.thread;
  return (at.cframe ? memory.read(thread + at.cframe) : thread) + at.frame;
}

}  // namespace gpufl::python
