// The thread that saves a capture for a process about to vanish. CUPTI is not signal-safe, so the
// code that learns of the end only wakes this thread, and waits a bounded time.
#pragma once

#include <cstdint>

#include "session/exits/ending.h"

namespace gpufl::flusher {

inline constexpr int64_t limit_ms = 5'000;

// The caller keeps these two apart, and starts none that is running.
// `after_save` runs once the requester has been let go.
void start(void (*save)(Ending), void (*after_save)(Ending));
void stop();

// All the rest is async-signal-safe.

// False in a forked child, and in one that shares our memory after vfork.
bool running();
// Returns a ticket, or 0 if another request is being served.
uint64_t try_request(Ending ending);
bool served(uint64_t ticket);
// Gives up after limit_ms.
void request_and_wait(Ending ending);

int64_t now_ms();
void pause_briefly();

}  // namespace gpufl::flusher
