// Reads from an object's .eh_frame how to get from a frame to its caller's.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "host/imports.h"

namespace gpufl {

// The part of DWARF's call frame information that compilers use at a call. It follows only the
// stack pointer and the frame pointer. The CFA is the caller's stack pointer.
struct UnwindRule {
  enum class Base : uint8_t { unknown, unchanged, sp, fp, cfa };
  struct Place {
    Base base = Base::unknown;
    int32_t offset = 0;
  };

  AddressRange function;
  std::string_view table_entry;  // The function's entry in .eh_frame.
  Place cfa;
  Place saved_fp{Base::unchanged}, saved_pc;
  // `cfa` says where the CFA is stored, as in a frame that has realigned the stack.
  bool cfa_is_stored = false;
  // The caller was interrupted by a signal, so its address is not that of a return.
  bool is_signal_frame = false;
};

// Returns the rule at an instruction, or none if the object has no such rule. `index` is the
// address of its .eh_frame_hdr. Nothing outside `readable` is read, whatever the tables say.
std::optional<UnwindRule> find_unwind_rule(uintptr_t instruction, uintptr_t index,
                                           const std::vector<AddressRange>& readable);

}  // namespace gpufl
