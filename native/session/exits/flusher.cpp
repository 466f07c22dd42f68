#include "session/exits/flusher.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

#include "host/background.h"

namespace gpufl::flusher {
namespace {

static_assert(std::atomic<Ending>::is_always_lock_free);

sem_t wake;
std::atomic<pid_t> owner{0};
std::atomic<Ending> request{Ending{}};
// The two counts are equal while the thread is free.
std::atomic<uint64_t> tickets_taken{0}, tickets_served{0};

void serve(void (*save)(Ending), void (*after_save)(Ending)) {
  for (;;) {
    while (sem_wait(&wake) != 0) {
    }
    const Ending ending = request;
    if (ending.cause == Ending::Cause::none) break;
    attempt([&] { save(ending); });
    ++tickets_served;
    after_save(ending);
  }
  owner = 0;
}

}  // namespace

void start(void (*save)(Ending), void (*after_save)(Ending)) {
  sem_init(&wake, 0, 0);
  // The last thread may have left a request unserved, by stopping or by being lost in a fork.
  tickets_served = tickets_taken.load();
  in_background([=] { serve(save, after_save); });
  owner = getpid();
}

void stop() { request_and_wait({}); }

bool running() { return owner == getpid(); }

uint64_t try_request(Ending ending) {
  uint64_t free = tickets_served;
  if (!running() || !tickets_taken.compare_exchange_strong(free, free + 1)) return 0;
  request = ending;
  sem_post(&wake);
  return free + 1;
}

bool served(uint64_t ticket) { return !running() || (ticket > 0 && tickets_served >= ticket); }

void request_and_wait(Ending ending) {
  const int64_t deadline = now_ms() + limit_ms;
  for (uint64_t ticket = 0; !served(ticket) && now_ms() < deadline; pause_briefly()) {
    if (ticket == 0) ticket = try_request(ending);
  }
}

int64_t now_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void pause_briefly() {
  const timespec pause{0, 500'000};
  nanosleep(&pause, nullptr);
}

}  // namespace gpufl::flusher
