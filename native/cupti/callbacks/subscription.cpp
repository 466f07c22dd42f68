#include "cupti/callbacks/subscription.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "cupti/callbacks/reported_modules.h"
#include "host/imports.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

using Receivers = Subscription::Receivers;

// The current receivers. A callback can outlast cuptiUnsubscribe, so former ones are kept until no
// callback is under way. A launch has four callbacks, which therefore count themselves and take no
// lock.
class Listening {
 public:
  // Calls `use` with the receivers, if there is a subscription. It must not throw.
  template <class Use>
  void with_receivers(const Use& use) {
    std::atomic<int>& count = users_[thread_id() % users_.size()].count;
    ++count;
    if (const Receivers* receivers = current_) use(*receivers);
    if (--count == 0 && has_former_) free_former();
  }

  void set(const Receivers* receivers) {
    auto copy = receivers ? std::make_unique<const Receivers>(*receivers) : nullptr;
    std::unique_lock lock(mutex_);
    auto& former = former_.emplace_back();
    former.reset(current_.exchange(copy.release()));
    has_former_ = true;
    lock.unlock();
    reported.forget_all();
    free_former();
  }

 private:
  // Threads count in different cache lines.
  struct alignas(64) Users {
    std::atomic<int> count{0};
  };

  void free_former() {
    std::vector<std::unique_ptr<const Receivers>> unused;  // They are destroyed outside the lock.
    const std::lock_guard lock(mutex_);
    for (const Users& users : users_) {
      if (users.count > 0) return;
    }
    unused.swap(former_);
    has_former_ = false;
  }

  std::array<Users, 32> users_;
  std::atomic<const Receivers*> current_{nullptr};
  std::atomic<bool> has_former_{false};
  std::mutex mutex_;
  std::vector<std::unique_ptr<const Receivers>> former_;

 public:
  ReportedModules reported;
  std::atomic<bool> seen_graph{false};
};

thread_local bool in_watched_launch = false;

void dispatch(const Receivers& to, const DriverCall& call) {
  if (call.kind == DriverCall::Kind::launch) in_watched_launch = !call.returned;
  if (is_about_graph(call.kind)) per_process<Listening>().seen_graph = true;
  const bool gated = to.gate && submits_work(call.kind);
  if (gated && call.returned) to.gate->leave();
  if (to.sites) to.sites->on_driver_call(call);
  if (to.code) to.code->on_driver_call(call);
  if (to.listener) to.listener->on_driver_call(call);
  if (gated && !call.returned) to.gate->enter();
}

void dispatch(CallbackListener& listener, CUpti_CallbackId id, const CUpti_ResourceData& data) {
  const auto module = [&] {
    const auto& found = *static_cast<const CUpti_ModuleResourceData*>(data.resourceDescriptor);
    return Module{found.moduleId, {found.pCubin, found.pCubin ? found.cubinSize : 0}};
  };
  const auto* graph = static_cast<const CUpti_GraphData*>(data.resourceDescriptor);
  switch (id) {
    case CUPTI_CBID_RESOURCE_CONTEXT_CREATED:
      return listener.on_context_created(data.context);
    case CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING:
      return listener.on_context_ending(data.context);
    case CUPTI_CBID_RESOURCE_MODULE_LOADED:
      return listener.on_module_loaded(module());
    case CUPTI_CBID_RESOURCE_MODULE_PROFILED:
      return listener.on_module_used(module());
    case CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING:
      return listener.on_module_unloading(module());
    case CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED:
      return listener.on_node_set(graph->node, true);
    case CUPTI_CBID_RESOURCE_GRAPH_NODE_SET_PARAMS:
      return listener.on_node_set(graph->node, false);
    case CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED:
      return listener.on_node_cloned(graph->node, graph->originalNode);
    case CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING:
      return listener.on_node_ending(graph->node);
    default:
      return;
  }
}

void dispatch(const Receivers& to, CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING ||
      id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    per_process<Listening>().reported.forget_all();
  }
  for (CallbackListener* listener : {to.sites.get(), to.code.get(), to.listener.get()}) {
    if (listener) dispatch(*listener, id, data);
  }
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    for (const auto& watch : to.watches) watch->on_context_created(data.context);
  }
  if (to.memory && id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    to.memory->on_context_ending(data.context);
  }
}

void dispatch(const Receivers& to, CUpti_CallbackDomain domain, CUpti_CallbackId id,
              const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    return dispatch(to, id, *static_cast<const CUpti_ResourceData*>(data));
  }
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) return;
  const auto& site = *static_cast<const CUpti_CallbackData*>(data);
  const bool returned = site.callbackSite == CUPTI_API_EXIT;
  if (to.calls && !returned) to.calls->on_entry(domain, site);
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    for (const auto& watch : to.watches) watch->on_call(id, site);
    const auto call = read_call(id, site);
    if (call) dispatch(to, *call);
    if (to.memory && !(call && submits_work(call->kind))) {
      if (const auto memory_call = read_memory_call(id, site))
        to.memory->on_memory_call(*memory_call);
    }
  }
  if (to.calls && returned) to.calls->on_return(domain, id, site);
}

// Returns whether the callback only repeats that a module is in use, outside a watched launch. If
// it is the first to say so, `key` is set to what must be added once the listeners know.
bool repeats_module_use(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data,
                        uint64_t& key) {
  if (domain != CUPTI_CB_DOMAIN_RESOURCE || id != CUPTI_CBID_RESOURCE_MODULE_PROFILED) return false;
  if (in_watched_launch) return false;
  const void* module = static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor;
  const ReportedModules& reported = per_process<Listening>().reported;
  key = reported.key_of(static_cast<const CUpti_ModuleResourceData*>(module)->moduleId);
  return reported.has(key);
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void* data) {
  // A listener's own CUDA calls can call back again while it holds its locks, so those are ignored.
  if (OwnCalls::are_active()) return;
  const OwnCalls own;
  attempt([&] {
    uint64_t used_module = 0;
    if (repeats_module_use(domain, id, data, used_module)) return;
    Listening& listening = per_process<Listening>();
    listening.with_receivers([&](const Receivers& to) {
      const auto failure = caught([&] { dispatch(to, domain, id, data); });
      if (failure && to.listener) caught([&] { to.listener->on_callback_failed(*failure); });
    });
    if (used_module != 0) listening.reported.add(used_module);
  });
}

struct Holder {
  std::mutex mutex;
  std::function<void()> give_way;
};

// Stands in for cuptiSubscribe: it frees our subscription, and then calls CUPTI's own function.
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

Subscription::Subscription(const Cupti& cupti, const Request& request)
    : cupti_(cupti), switches_(std::make_shared<CallbackSwitches>(cupti, request)) {
  if (request.gated) receivers_.gate = std::make_shared<LaunchGate>();
  CUpti_SubscriberHandle handle = nullptr;
  GPUFL_CUPTI_CALL(cupti, cuptiSubscribe, &handle, on_callback, nullptr);
  try {
    switches_->open(handle);
    per_process<Listening>().set(&receivers_);
    switches_->enable_requested();
  } catch (...) {
    release();
    throw;
  }
}

Subscription::~Subscription() { release(); }

void Subscription::deliver_to(std::shared_ptr<CallbackListener> listener) {
  receivers_.listener = std::move(listener);
  per_process<Listening>().set(&receivers_);
}

void Subscription::deliver_code_events_to(std::shared_ptr<CallbackListener> listener) {
  receivers_.code = std::move(listener);
  per_process<Listening>().set(&receivers_);
}

void Subscription::deliver_call_sites_to(std::shared_ptr<CallbackListener> listener) {
  receivers_.sites = std::move(listener);
  per_process<Listening>().set(&receivers_);
}

void Subscription::deliver_memory_calls_to(std::shared_ptr<MemoryListener> listener) {
  receivers_.memory = std::move(listener);
  per_process<Listening>().set(&receivers_);
}

void Subscription::record_calls_to(const std::shared_ptr<CallRecorder>& recorder) {
  switches_->watch_host_calls(recorder->calls());
  receivers_.calls = recorder;
  per_process<Listening>().set(&receivers_);
}

void Subscription::add_watch(const std::shared_ptr<CallWatch>& watch) {
  auto& watches = receivers_.watches;
  if (std::count(watches.begin(), watches.end(), watch) == 0) watches.push_back(watch);
  per_process<Listening>().set(&receivers_);
  switches_->watch_calls(watch->calls());
}

bool Subscription::has_seen_graph() { return per_process<Listening>().seen_graph; }

void Subscription::release() const {
  if (CUpti_SubscriberHandle handle = switches_->close()) cupti_.cuptiUnsubscribe(handle);
  attempt([] { per_process<Listening>().set(nullptr); });
}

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
