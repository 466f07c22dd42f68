#include "callsites/samples/thread_state.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

namespace gpufl {
namespace {

// Returns the start of one of the thread's files in /proc, or nothing if it cannot be read.
std::string head_of(uint32_t thread, const char* name) {
  const std::string path = "/proc/self/task/" + std::to_string(thread) + "/" + name;
  std::array<char, 64> text{};
  if (const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC); file >= 0) {
    if (pread(file, text.data(), text.size() - 1, 0) < 0) text[0] = 0;
    close(file);
  }
  return text.data();
}

// The text has the number of the system call, and then its arguments. Before 3.11, Python sleeps
// by selecting among no files.
bool is_sleep(const std::string& call) {
  char* arguments = nullptr;
  const long number = std::strtol(call.c_str(), &arguments, 10);
  bool selects = number == SYS_pselect6;
#ifdef SYS_select
  selects |= number == SYS_select;
#endif
  if (selects) return std::strtoul(arguments, nullptr, 16) == 0;
  return number == SYS_nanosleep || number == SYS_clock_nanosleep;
}

}  // namespace

std::optional<uint64_t> cpu_time_on(clockid_t clock) {
  timespec now{};
  if (clock_gettime(clock, &now) != 0) return std::nullopt;
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(now.tv_nsec);
}

// Some sandboxes have no file `syscall`, and a sleep then counts as blocked.
SampleState state_off_cpu(uint32_t thread) {
  const std::string call = head_of(thread, "syscall");
  const bool can_run = call.empty() ? head_of(thread, "stat").find(") R ") != std::string::npos
                                    : call.rfind("running", 0) == 0;
  if (can_run) return SampleState::running;
  return is_sleep(call) ? SampleState::sleeping : SampleState::blocked;
}

}  // namespace gpufl
