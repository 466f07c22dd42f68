// Follows PyTorch's operators through an observer that its dispatcher calls around each one.
#pragma once

#include "callsites/tree/call_tree.h"

namespace gpufl {

// Adds the observer or removes it. If PyTorch comes later, poll_operators adds it then.
void follow_operators(bool wanted);
void poll_operators();

// Returns the stack with the operators that the calling thread is inside.
StackId with_operators(StackId outer);
// Says that those operators have launched work.
void note_work_of_operators();

}  // namespace gpufl
