// An optimizing compiler turns a function's last call into a jump, which leaves no frame. That is
// the usual fate of a function that ends in a launch. The machine code shows where it has been.
#pragma once

#include <cstdint>
#include <vector>

#include "callsites/native/mapped_object.h"

namespace gpufl {

inline constexpr size_t max_tail_calls = 3;

struct Function {
  const MappedObject* object = nullptr;
  uintptr_t start = 0;
};

struct TailCall {
  const MappedObject* object;
  uintptr_t end;  // The address after the jump, which stands for a return address.
};

// Returns the jumps that lead from the call before `pc` to the callee, from the inside out. It
// returns none if the call is through a pointer, or if there is more than one such way.
std::vector<TailCall> tail_calls_between(const MappedObject& caller, uintptr_t pc, Function callee);

}  // namespace gpufl
