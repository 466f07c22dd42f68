// Finds the CPython that runs in this process, which need not be the one that gpufl is installed
// in.
#pragma once

#include <string>

#include "callsites/python/cpython/layout.h"
#include "callsites/python/cpython/memory.h"

namespace gpufl::python {

struct Interpreter {
  Layout layout;
  std::string version;  // such as "3.12.3"
  Address code_type = 0, cell_type = 0, list_type = 0;

  // Each of these only reads a variable, so it needs no GIL, and works before Python has started
  // and after it has ended.
  Address (*this_thread)() = nullptr;
  Address (*main_interpreter)() = nullptr;
  Address (*first_thread)(Address interpreter) = nullptr;
  int (*is_finalizing)() = nullptr;
  // This needs no GIL either, but Python must be running.
  int (*add_pending_call)(int (*)(void*), void*) = nullptr;
};

// Returns the interpreter if one has been found whose layout passes the checks.
const Interpreter* known_interpreter();

// Looks for one unless one has been seen, and notes why it does not pass. Call it again and again,
// since a host may load one late. It takes the dynamic loader's lock.
void look_for_interpreter();

// Notes that the interpreter's memory is not as its layout says. It is then no longer known.
void distrust_interpreter(const Interpreter& python);

}  // namespace gpufl::python
