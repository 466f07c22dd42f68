#include "host/launcher_link.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "host/settings.h"

namespace gpufl {
namespace {

// A launcher that has stopped answering must not hold the application for ever.
constexpr timeval long_timeout{30, 0};
constexpr timeval short_timeout{3, 0};

// The variable is read only once, since a host may clear its environment after CUDA has started.
const std::string& socket_path() {
  static const std::string& path = *new std::string(environment("GPUFL_SOCKET"));
  return path;
}

}  // namespace

bool LauncherLink::expected() { return !socket_path().empty(); }

LauncherLink::LauncherLink() {
  sockaddr_un address{};
  if (!expected() || socket_path().size() >= sizeof address.sun_path) return;
  address.sun_family = AF_UNIX;
  socket_path().copy(address.sun_path, sizeof address.sun_path);
  socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket_ < 0) return;
  setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &long_timeout, sizeof long_timeout);
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &long_timeout, sizeof long_timeout);
  if (TEMP_FAILURE_RETRY(connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address))) {
    close(socket_);
    socket_ = -1;
  }
}

LauncherLink::~LauncherLink() {
  if (socket_ >= 0) close(socket_);
}

bool LauncherLink::send(const char* event, Json details) const {
  if (socket_ < 0) return false;
  const std::string line = details.text("event", event).number("pid", getpid()).str() + '\n';
  return TEMP_FAILURE_RETRY(::send(socket_, line.data(), line.size(), MSG_NOSIGNAL)) ==
         static_cast<ssize_t>(line.size());
}

void LauncherLink::await_verdict() const {
  char verdict = 0;
  if (socket_ >= 0) TEMP_FAILURE_RETRY(recv(socket_, &verdict, 1, 0));
}

void LauncherLink::await_briefly() const {
  if (socket_ >= 0)
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &short_timeout, sizeof short_timeout);
  await_verdict();
}

void alert(const char* event, const std::string& message, Json details) {
  if (!LauncherLink().send(event, details.text("message", message))) {
    print_error("warning: " + message);
  }
}

void print_error(const std::string& message) {
  std::string line = "gpufl: " + message;
  // Control characters in a kernel's name must not reach the terminal.
  std::replace_if(
      line.begin(), line.end(), [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  line += '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

WatchedStep::WatchedStep(std::chrono::milliseconds deadline, const Failure& on_timeout,
                         bool self_timed) {
  link_.send(
      "begin",
      describe(on_timeout).number("deadline_ms", deadline.count()).flag("self_timed", self_timed));
}

// Closing the socket would not end the step, since a child forked meanwhile keeps it open.
WatchedStep::~WatchedStep() {
  attempt([&] { link_.send("end"); });
}

}  // namespace gpufl
