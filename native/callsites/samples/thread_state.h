// What the kernel says of another of this process's threads.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>

namespace gpufl {

enum class SampleState : uint8_t { running, collecting, blocked, sleeping };

// Returns the time on a thread's CPU clock, or nothing if the thread has ended.
std::optional<uint64_t> cpu_time_on(clockid_t clock);

// Says why a thread is off the CPU. One that only waits for its turn there is `running`.
SampleState state_off_cpu(uint32_t thread);

}  // namespace gpufl
