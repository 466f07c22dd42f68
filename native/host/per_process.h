#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace gpufl {

// Returns the process's one T. It is never destroyed, since CUPTI calls back until the very end of
// exit. A forked child gets a new one, since the parent's may be locked by a thread that it lacks.
template <class T>
T& per_process() {
  static T* instance = nullptr;
  [[maybe_unused]] static const int registered = [] {
    instance = new T;
    return pthread_atfork(nullptr, nullptr, [] { instance = new T; });
  }();
  return *instance;
}

// Returns Linux's id for the calling thread, without a system call each time.
inline uint32_t thread_id() {
  static thread_local uint32_t id = 0;
  if (const uint32_t known = id) return known;
  // The thread that forks is the child's only one, and has another id there.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { id = 0; });
  return id = static_cast<uint32_t>(syscall(SYS_gettid));
}

}  // namespace gpufl
