#pragma once

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <string>

namespace gpufl {

// A lock on a name that only one process of the machine can hold at a time. It leaves no file, ends
// with the process, and is not inherited by a child. If the system cannot tell, it counts as free.
class HostClaim {
 public:
  // The claim is the name of an abstract socket. Nothing can connect to it, since it never listens.
  explicit HostClaim(const std::string& name) {
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor >= 0) socket_ = keep(descriptor);
    if (!socket_) return;
    sockaddr_un address{AF_UNIX, {}};
    name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    held_by_another_ =
        bind(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
        errno == EADDRINUSE;
  }

  ~HostClaim() {
    if (socket_) close_slot(*socket_);
  }

  HostClaim(const HostClaim&) = delete;
  HostClaim& operator=(const HostClaim&) = delete;

  bool held_by_another() const { return held_by_another_; }

 private:
  // Each slot holds a claim's descriptor plus one, or 0 if it is free. A forked child closes them
  // all, and could not safely take a lock to do so.
  static inline std::array<std::atomic<int>, 64> sockets{};

  static void close_slot(std::atomic<int>& slot) {
    if (const int stored = slot.exchange(0)) close(stored - 1);
  }

  static std::atomic<int>* keep(int descriptor) {
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
      for (auto& slot : sockets) close_slot(slot);
    });
    for (auto& slot : sockets) {
      if (int free = 0; slot.compare_exchange_strong(free, descriptor + 1)) return &slot;
    }
    close(descriptor);
    return nullptr;
  }

  std::atomic<int>* socket_ = nullptr;
  bool held_by_another_ = false;
};

}  // namespace gpufl
