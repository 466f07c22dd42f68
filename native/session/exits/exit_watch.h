// Watches the ways out of a process that run no exit handler: signals, _exit and exec.
#pragma once

#include "session/exits/ending.h"

namespace gpufl::exit_watch {

// Until stop(), `save` is called on a thread of its own before the process leaves in such a way.
void start(void (*save)(Ending));
void stop();

}  // namespace gpufl::exit_watch
