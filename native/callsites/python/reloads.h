// Notices that a file's code runs in another namespace than before, as after importlib.reload().
// The file may have been edited meanwhile, and the copy that a capture has is then not all that
// ran.
#pragma once

#include <string>
#include <vector>

#include "callsites/python/cpython/layout.h"
#include "callsites/python/cpython/memory.h"

namespace gpufl::python {

// Call it for a frame whose code object is new. The frame may be another thread's. Thread-safe.
void note_namespace(const Layout& layout, Address frame, Address code, const std::string& file);

// Returns the files that have been loaded again since the last call. Thread-safe.
std::vector<std::string> take_reloaded_files();

}  // namespace gpufl::python
