// The thread that saves a capture for a process about to vanish. CUPTI is not signal-safe, so the
// code that learns of the end only wakes this thread, and waits a bounded time.
#pragma once

#include <cstdint>

#include "session/exits/ending.h"

namespace gpufl::flusher {

inline constexpr int64_t limit_ms = 5'000;

// These two must not run at the same time, and start() not while the thread is running.
// `after_save` runs on that thread once the requester has been released.
void start(void (*save)(Ending), void (*after_save)(Ending));
void stop();

// The functions below are async-signal-safe.

// Returns false in a forked child, and in one that shares our memory after vfork.
bool running();
// Returns a ticket, or 0 if another request is being served.
uint64_t try_request(Ending ending);
bool served(uint64_t ticket);
// Requests a save and waits for it, for at most limit_ms.
void request_and_wait(Ending ending);

int64_t now_ms();
void pause_briefly();

}  // namespace gpufl::flusher
