#include "session/exits/signals.h"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>

#include "session/exits/flusher.h"
#include "session/exits/lock_holders.h"

namespace gpufl::signals {
namespace {

constexpr std::array watched{SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM};
// How long an interrupted thread waits for the flush before it may run on for `step_ns`. Outside
// the known lock holders it steps rarely, and only in case it is in one that was loaded later.
constexpr int64_t step_in_lock_holder_ms = 1, step_elsewhere_ms = 200;
constexpr long step_ns = 50'000;
constexpr size_t unwinder_stack_bytes = 12 << 10;

LockHolders lock_holders;

// The first signal to arrive, which is the one that the process dies by.
std::atomic<pid_t> dying_process{0};
std::atomic<int> fatal_signal{0};
std::atomic<int64_t> deadline_ms{0};
std::atomic<uint64_t> ticket{0};

void on_signal(int number, siginfo_t* info, void* context);

bool is_watched(int number) { return std::count(watched.begin(), watched.end(), number) > 0; }
bool is_ours(const struct sigaction& action) { return action.sa_sigaction == on_signal; }

struct sigaction our_action() {
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigfillset(&action.sa_mask);
  return action;
}

struct sigaction current_action(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  return action;
}

void die_by(int number) {
  const struct sigaction by_default{};
  sigaction(number, &by_default, nullptr);
  sigset_t only{};
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(number);
}

// Requests the flush and waits for it. Returns false if it is still pending at `until_ms`.
bool await_flush(int64_t until_ms) {
  for (; !flusher::served(ticket) && flusher::now_ms() < deadline_ms; flusher::pause_briefly()) {
    if (flusher::now_ms() >= until_ms) return false;
    if (ticket > 0) continue;
    if (const uint64_t taken = flusher::try_request({Ending::Cause::signal, fatal_signal})) {
      ticket = taken;
    }
  }
  return true;
}

struct Interruption {
  uintptr_t address;
  bool after_a_system_call;
  int64_t result;  // The result of that system call.
  bool room_to_unwind;
};

Interruption interruption(const void* context) {
  const auto& state = *static_cast<const ucontext_t*>(context);
  const auto& registers = state.uc_mcontext;
  const bool room = state.uc_stack.ss_size == 0 || state.uc_stack.ss_size >= unwinder_stack_bytes;
#if defined(__x86_64__)
  // The syscall instruction leaves its return address in RCX.
  return {static_cast<uintptr_t>(registers.gregs[REG_RIP]),
          registers.gregs[REG_RCX] == registers.gregs[REG_RIP], registers.gregs[REG_RAX], room};
#else
  constexpr uint32_t svc = 0xD4000001;
  const bool after_svc =
      registers.pc % 4096 != 0 && reinterpret_cast<const uint32_t*>(registers.pc)[-1] == svc;
  return {registers.pc, after_svc, static_cast<int64_t>(registers.regs[0]), room};
#endif
}

// Returns whether the interrupted thread may run on, as if the signal had come a little later. It
// may not if it sent the signal itself, or if the signal ended a sleep of the host's own.
bool may_resume(const Interruption& at, const siginfo_t& info) {
  const bool from_itself = info.si_code != SI_TIMER && info.si_pid == getpid();
  if (from_itself && info.si_code == SI_TKILL) return false;
  const bool would_notice =
      at.after_a_system_call && (at.result == -EINTR || (from_itself && at.result == 0));
  return !would_notice || (at.room_to_unwind && lock_holders.called_from_cuda());
}

// Has a timer send the signal again. This uses system calls, since timer_create is not
// async-signal-safe. The timer is never deleted, since the process is about to die.
bool signal_again_soon(int number) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = number;
  const itimerspec soon{{}, {0, step_ns}};
  int timer = 0;
  return syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 &&
         syscall(SYS_timer_settime, timer, 0, &soon, nullptr) == 0;
}

void on_signal(int number, siginfo_t* info, void* context) {
  // If the host's own handler is only chaining to ours, the host decides whether to die.
  if (!is_ours(current_action(number))) return;
  if (!flusher::running()) return die_by(number);

  const int saved_errno = errno;
  if (int none = 0; dying_process != getpid()) {
    deadline_ms = flusher::now_ms() + flusher::limit_ms;
    fatal_signal.compare_exchange_strong(none, number);
    dying_process = getpid();
  }
  // The interrupted thread may hold a lock that the flush needs, so it goes on in tiny steps until
  // it is caught outside such code.
  const Interruption at = interruption(context);
  const bool may_step = may_resume(at, *info);
  const bool may_hold_lock = lock_holders.at(at.address) != LockHolders::Kind::none;
  const int64_t wait_ms = may_hold_lock ? step_in_lock_holder_ms : step_elsewhere_ms;
  if (may_step && !await_flush(flusher::now_ms() + wait_ms) && signal_again_soon(number)) {
    errno = saved_errno;
    return;
  }
  die_if_signalled();
}

// Returns whether our handler takes the place of this one, which it does only for the default. The
// first process of a container ignores signals that it has no handler for, so it gets none.
bool replaces_default(int number, sighandler_t handler) {
  return handler == SIG_DFL && is_watched(number) && flusher::running() && getpid() != 1;
}

int host_sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  const struct sigaction ours = our_action();
  const int result = sigaction(
      number, action && replaces_default(number, action->sa_handler) ? &ours : action, previous);
  if (result == 0 && previous && is_ours(*previous)) *previous = {};
  return result;
}

sighandler_t host_signal(int number, sighandler_t handler) {
  struct sigaction previous{};
  if (replaces_default(number, handler)) {
    const struct sigaction by_default{};
    return host_sigaction(number, &by_default, &previous) == 0 ? previous.sa_handler : SIG_ERR;
  }
  previous.sa_handler = signal(number, handler);
  return is_ours(previous) ? SIG_DFL : previous.sa_handler;
}

}  // namespace

void watch() {
  // Clear the state that was inherited from a parent which forked while it was dying.
  if (dying_process != getpid()) {
    ticket = 0;
    fatal_signal = 0;
  }
  lock_holders.find();
  const struct sigaction ours = our_action();
  for (const int number : watched) {
    if (replaces_default(number, current_action(number).sa_handler))
      sigaction(number, &ours, nullptr);
  }
}

void unwatch() {
  const struct sigaction by_default{};
  for (const int number : watched) {
    if (is_ours(current_action(number))) sigaction(number, &by_default, nullptr);
  }
}

std::vector<Redirect> redirects() {
  return {{"sigaction", reinterpret_cast<void*>(host_sigaction)},
          {"signal", reinterpret_cast<void*>(host_signal)}};
}

void die_if_signalled() {
  if (dying_process != getpid()) return;
  await_flush(INT64_MAX);
  die_by(fatal_signal);
}

}  // namespace gpufl::signals
