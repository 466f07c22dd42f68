#include "session/exits/exit_watch.h"

#include <alloca.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>
#include <thread>

#include "host/per_process.h"
#include "session/exits/flusher.h"
#include "session/exits/signals.h"

// The host_* functions replace the host's calls. They must be async-signal-safe, and in a child
// after fork or vfork they must do nothing but call the original.
namespace gpufl::exit_watch {
namespace {

using Cause = Ending::Cause;

struct Turn {
  std::mutex mutex;
};

// Reads Linux's PF_FORKNOEXEC flag from the ninth field of /proc/self/stat. The fields are counted
// from the end of the second, the program's name, which may hold spaces.
bool forked_without_exec() {
  std::array<char, 256> stat{};
  const int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool was_read = read(file, stat.data(), stat.size() - 1) > 0;
  close(file);
  const char* field = was_read ? std::strrchr(stat.data(), ')') : nullptr;
  for (int skipped = 2; field && skipped < 9; ++skipped) field = std::strchr(field + 1, ' ');
  if (!field) return false;
  unsigned flags = 0;
  std::from_chars(field + 1, stat.data() + stat.size(), flags);
  return (flags & 0x40) != 0;
}

// Makes sure that the process dies of its signal. A thread that the handler let run on may since
// have set the signal to be ignored, as system() does. The handler gets a head start, so that a
// core dump shows its thread.
void finish_dying(Ending ending) {
  if (ending.cause != Cause::signal) return;
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  signals::die_if_signalled();
}

[[noreturn]] void host_exit(int status) {
  if (flusher::running()) {
    signals::die_if_signalled();
    const bool usual = status == 0 && forked_without_exec();
    flusher::request_and_wait({usual ? Cause::forked_exit : Cause::sudden_exit, status});
    signals::die_if_signalled();
  }
  _exit(status);
}

template <class Exec>
int around_exec(Exec exec) {
  if (!flusher::running()) return exec();
  signals::die_if_signalled();
  flusher::request_and_wait({Cause::exec});
  signals::die_if_signalled();
  exec();
  const int error = errno;
  flusher::request_and_wait({Cause::failed_exec});
  errno = error;
  return -1;
}

using Words = char* const*;

int host_execve(const char* path, Words arguments, Words variables) {
  // A search of PATH tries many paths that do not exist, and those need no flush.
  if (flusher::running() && access(path, X_OK) != 0) return execve(path, arguments, variables);
  return around_exec([&] { return execve(path, arguments, variables); });
}
int host_execv(const char* path, Words arguments) { return host_execve(path, arguments, environ); }
int host_execvpe(const char* name, Words arguments, Words variables) {
  return around_exec([&] { return execvpe(name, arguments, variables); });
}
int host_execvp(const char* name, Words arguments) {
  return host_execvpe(name, arguments, environ);
}
int host_fexecve(int file, Words arguments, Words variables) {
  return around_exec([&] { return fexecve(file, arguments, variables); });
}

// Replaces execl, execlp and execle. For execle, the environment follows the arguments.
template <int (*exec)(const char*, Words, Words), bool with_variables>
int host_execl(const char* program, char* first, ...) {
  va_list rest, counted;
  va_start(rest, first);
  va_copy(counted, rest);
  size_t count = 1;
  for (const char* word = first; word; word = va_arg(counted, char*)) ++count;
  va_end(counted);
  auto** arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  arguments[0] = first;
  for (size_t at = 1; at < count; ++at) arguments[at] = va_arg(rest, char*);
  const Words variables = with_variables ? va_arg(rest, Words) : environ;
  va_end(rest);
  return exec(program, arguments, variables);
}

template <class Function>
Redirect to(std::string_view symbol, Function* replacement) {
  return {symbol, reinterpret_cast<void*>(replacement)};
}

}  // namespace

void start(void (*save)(Ending)) {
  const std::lock_guard lock(per_process<Turn>().mutex);
  if (flusher::running()) return;
  flusher::start(save, finish_dying);
  auto redirects = signals::redirects();
  redirects.insert(
      redirects.end(),
      {to("_exit", host_exit), to("_Exit", host_exit), to("execve", host_execve),
       to("execv", host_execv), to("execvpe", host_execvpe), to("execvp", host_execvp),
       to("fexecve", host_fexecve), to("execl", host_execl<host_execve, false>),
       to("execle", host_execl<host_execve, true>), to("execlp", host_execl<host_execvpe, false>)});
  static unsigned long long loads_seen = 0;
  redirect_imports(redirects, loads_seen);
  signals::watch();
}

void stop() {
  const std::lock_guard lock(per_process<Turn>().mutex);
  signals::die_if_signalled();
  flusher::stop();
  signals::unwatch();
}

}  // namespace gpufl::exit_watch
