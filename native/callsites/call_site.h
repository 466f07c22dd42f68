// Puts together the stack of a launch from all that the library knows about the calling thread.
#pragma once

#include <string>

#include "callsites/tree/call_tree.h"

namespace gpufl {

// What to follow between launches, such as PyTorch's autograd nodes and operators. That costs the
// host time, so it is on only while work is traced or a graph is captured.
struct Following {
  bool stacks = false, operators = false;
};

// Call it as a capture starts, with the capture's directory. It does what needs the loader's lock,
// which a launch must not wait for: a library's constructor may hold it and wait for that launch.
void prepare_call_sites(const std::string& directory);

// It may be called on any thread, also inside a call to the driver, and by one thread at a time.
void follow_call_sites(Following wanted);

// Call it on a timer, on one of gpufl's own threads. It finds the libraries that came later.
void poll_call_sites();

// Returns the calling thread's stack. It takes no lock of the host's, least of all Python's GIL.
StackId current_call_site();

// Says that the calling thread has launched a piece of work or put one into a graph, after its
// stack was taken. The next piece is then not the first of the operators that are open.
void note_work_launched();

}  // namespace gpufl
