// Finds the CPython that runs in this process, which need not be the one that gpufl is installed
// in.
#pragma once

#include <string>

#include "callsites/python/layout.h"
#include "callsites/python/memory.h"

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
};

// Returns the interpreter if there is one whose layout passes the checks. It notes why one does
// not. Only the first call takes the dynamic loader's lock.
const Interpreter* known_interpreter();

// Looks again if no interpreter has been seen, since a host may load one late.
void look_for_interpreter();

// Notes that the interpreter's memory is not as its layout says. It is then no longer known.
void distrust_interpreter(const Interpreter& python);

}  // namespace gpufl::python
