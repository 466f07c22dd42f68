// Saves the capture before a signal with the default disposition kills the process.
#pragma once

#include <vector>

#include "host/imports.h"

namespace gpufl::signals {

void watch();
void unwatch();
// Returns replacements for sigaction and signal. With them the host still sees the default
// disposition, and is still watched when it restores the default, as Python does on Ctrl-C.
std::vector<Redirect> redirects();
// Does not return if such a signal has arrived, so that no other way out can overtake it.
void die_if_signalled();

}  // namespace gpufl::signals
