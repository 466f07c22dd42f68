#include "host/host_claim.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace gpufl {
namespace {

// Each slot holds a claim's descriptor plus one, or 0 if it is free. A forked child closes them
// all, and could not safely take a lock to do so.
std::array<std::atomic<int>, 64> sockets{};

void close_slot(std::atomic<int>& slot) {
  if (const int stored = slot.exchange(0)) close(stored - 1);
}

std::atomic<int>* keep(int descriptor) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    for (auto& slot : sockets) close_slot(slot);
  });
  for (auto& slot : sockets) {
    if (int free = 0; slot.compare_exchange_strong(free, descriptor + 1)) return &slot;
  }
  close(descriptor);
  return nullptr;
}

}  // namespace

// The claim is the name of an abstract socket. Nothing can connect to it, since it never listens.
HostClaim::HostClaim(const std::string& name) {
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor >= 0) socket_ = keep(descriptor);
  if (!socket_) return;
  sockaddr_un address{AF_UNIX, {}};
  name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  held_by_another_ = bind(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
                     errno == EADDRINUSE;
}

HostClaim::~HostClaim() {
  if (socket_) close_slot(*socket_);
}

}  // namespace gpufl
