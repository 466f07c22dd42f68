// Finds the executable or shared library that holds an instruction, without the loader's locks. A
// launching thread may hold a lock of the host's, which a thread that holds one of those may want.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "callsites/native/unwind_rule.h"

namespace gpufl {

struct MappedObject {
  // Returns the object with that instruction. For memory that belongs to none, such as a JIT
  // compiler's code, it has only `code`. This reads /proc/self/maps, so callers keep the result.
  static MappedObject around(uintptr_t instruction);

  // Returns whether the instruction still belongs to this object, and not to one that has been
  // loaded in its place.
  bool still_holds(uintptr_t instruction) const;

  // Returns a rule whose CFA is unknown if the object has none for the instruction.
  UnwindRule rule_at(uintptr_t instruction) const {
    return find_unwind_rule(instruction, unwind_index, readable).value_or(UnwindRule{});
  }

  AddressRange code;
  std::string path, build_id;
  uintptr_t bias = 0;  // What the loader has added to the addresses in the file.
  uintptr_t unwind_index = 0;
  std::vector<AddressRange> readable;
  bool is_ours = false;  // It is gpufl, CUPTI or the driver.
  bool is_permanent = false;

  // A copy of some bytes of the object's first page, by which it is told from any other. They
  // are its build id if it has one. Otherwise the loader's name for it is compared too.
  uintptr_t start = 0, mark_address = 0;
  std::string mark, loader_name;
};

}  // namespace gpufl
