#include "cupti/callbacks/other_subscribers.h"

#include <mutex>
#include <utility>

#include "host/imports.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

struct Holder {
  std::mutex mutex;
  std::function<void()> give_way;
};

// Calls CUPTI's own function, once the subscription is free.
template <class Pointer>
struct Intercepted;

template <class... Arguments>
struct Intercepted<CUptiResult (*)(Arguments...)> {
  static inline CUptiResult (*original)(Arguments...) = nullptr;

  static CUptiResult call(Arguments... arguments) {
    attempt([] {
      auto& holder = per_process<Holder>();
      const std::lock_guard lock(holder.mutex);
      if (const auto give_way = std::exchange(holder.give_way, nullptr)) give_way();
    });
    return original(arguments...);
  }
};

template <class Pointer>
void intercept(std::string_view symbol, Pointer function, std::vector<Redirect>& redirects) {
  if (!function) return;
  Intercepted<Pointer>::original = function;
  redirects.push_back({symbol, reinterpret_cast<void*>(&Intercepted<Pointer>::call),
                       reinterpret_cast<void*>(function)});
  redirect_export(redirects.back().only_from, redirects.back().replacement);
}

}  // namespace

void before_others_subscribe(const Cupti& cupti, std::function<void()> give_way) {
  // Once is enough, also for a forked child: later objects find the redirected exports.
  static std::once_flag once;
  std::call_once(once, [&] {
    std::vector<Redirect> redirects;
    intercept("cuptiSubscribe", cupti.cuptiSubscribe.address, redirects);
    intercept("cuptiSubscribe_v2", cupti.cuptiSubscribe_v2.address, redirects);
    unsigned long long none_seen = 0;
    redirect_imports(redirects, none_seen);
  });
  auto& holder = per_process<Holder>();
  const std::lock_guard lock(holder.mutex);
  holder.give_way = std::move(give_way);
}

void stop_giving_way() {
  auto& holder = per_process<Holder>();
  const std::lock_guard lock(holder.mutex);
  holder.give_way = nullptr;
}

}  // namespace gpufl
