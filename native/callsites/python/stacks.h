// Reads the calling thread's Python stack, with or without the GIL, and without running or changing
// anything in the host.
#pragma once

#include "callsites/tree/call_tree.h"

namespace gpufl {

// Returns a mark of the calling thread's innermost frame, or null if it has none. The mark is good
// until that frame returns.
const void* innermost_python_frame();

// Returns `outer` with the calling thread's Python frames and their modules at its inner end. With
// a mark that is on this thread, only the frames inside it are taken. A thread that runs no Python,
// or a Python that is not known, adds nothing.
StackId python_stack(StackId outer, const void* inside = nullptr);

}  // namespace gpufl
