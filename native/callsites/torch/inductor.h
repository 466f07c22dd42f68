// Has the program's own Python store the origins of the code that torch.compile has generated.
// They exist only in its objects, which gpufl/record/inductor/ reads.
#pragma once

#include <string>

#include "callsites/tree/call_tree.h"

namespace gpufl {

// Sets the capture's directory. Only the first call counts, since a launcher has one for the
// process.
void store_origins_in(const std::string& capture_directory);

// As a window opens, this asks for the origins of all that has been compiled. Finding them pauses
// the program, which would otherwise happen in the middle of the window's first step.
void follow_compiled_code(bool on);

// Call it with each Python stack of a launch. If that runs a generated wrapper in a new way, the
// main thread is asked to have the origins stored. It does nothing unless `gpufl launch` started
// the program, since capture() stores them itself.
void watch_for_compiled_code(StackId stack);

}  // namespace gpufl
