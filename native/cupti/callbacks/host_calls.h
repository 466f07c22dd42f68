#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cupti/library/api.h"
#include "format/writer.h"

namespace gpufl {

// Lists the runtime's and the driver's calls that launch work, wait for it or stall it. A training
// step makes 25 other calls for each of these. A driver call that the runtime makes has no record
// of its own.
class HostCalls {
 public:
  static constexpr uint64_t least_stall_ns = 100'000;

  struct Call {
    enum class Role : uint8_t {
      launches,
      replays,
      waits,
      prefetches,
      allocates_managed,
      stalls,     // It allocates or frees memory, loads code, or instantiates a graph.
      may_stall,  // It allocates or frees in a stream's order, which is quick while the pool has
                  // room.
      unloads,
    };
    std::string name;  // It has no version suffix and no _ptsz.
    Role role;
    size_t index;  // It numbers the calls from 0 to size() - 1.

    // A call without a row is traced only because it may call for a note in the capture.
    bool gets_a_row() const { return role != Role::unloads; }
    bool is_worth_a_row(uint64_t duration_ns) const {
      return gets_a_row() && (role != Role::may_stall || duration_ns >= least_stall_ns);
    }
    // A launch or a copy has the stack of its work.
    bool gets_a_stack() const { return role != Role::launches; }
    bool uses_managed_memory() const {
      return role == Role::prefetches || role == Role::allocates_managed;
    }
  };

  // The calls are chosen by name, so that those of a newer CUPTI are found too.
  explicit HostCalls(const Cupti& cupti)
      : cupti_(cupti),
        runtime_(list(CUPTI_CB_DOMAIN_RUNTIME_API, "cuda", 0)),
        driver_(list(CUPTI_CB_DOMAIN_DRIVER_API, "cu", runtime_.wanted.size())) {}

  size_t size() const { return runtime_.wanted.size() + driver_.wanted.size(); }

  // These return null for a call that is not listed.
  const Call* find(CUpti_CallbackDomain domain, CUpti_CallbackId id) const {
    const Domain& calls = calls_of(domain);
    return id <= last_id && calls.places[id] != 0 ? &calls.wanted[calls.places[id] - 1U].second
                                                  : nullptr;
  }

  const Call* find(const CUpti_ActivityAPI& record) const {
    const bool runtime = record.kind == CUPTI_ACTIVITY_KIND_RUNTIME;
    return find(runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API, record.cbid);
  }

  // There are two ways to get the calls: enable the callbacks that with_rows() lists, or have
  // start_tracing() enable their activity records.
  std::vector<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> with_rows() const {
    std::vector<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> found;
    for (const auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API}) {
      for (const auto& [id, call] : calls_of(domain).wanted) {
        if (call.gets_a_row()) found.emplace_back(domain, id);
      }
    }
    return found;
  }

  // All calls are enabled and the unwanted ones then disabled. Enabling single calls succeeds too,
  // but on CUPTI 13.0 most of them then give no record.
  void start_tracing() const {
    trace_all(cupti_);
    for (const auto id : runtime_.others) cupti_.cuptiActivityEnableRuntimeApi(id, uint8_t{0});
    for (const auto id : driver_.others) cupti_.cuptiActivityEnableDriverApi(id, uint8_t{0});
  }

  // Enables activity records for every call of the runtime and the driver.
  static void trace_all(const Cupti& cupti) {
    // By default CUPTI names a thread by a part of pthread_self(), which no other tool shows.
    GPUFL_CUPTI_CALL(cupti, cuptiSetThreadIdType, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
    GPUFL_CUPTI_CALL(cupti, cuptiActivityEnable, CUPTI_ACTIVITY_KIND_RUNTIME);
    GPUFL_CUPTI_CALL(cupti, cuptiActivityEnable, CUPTI_ACTIVITY_KIND_DRIVER);
  }

  // On CUPTI 13.0 this also silences a subscriber's callbacks.
  static void stop_tracing(const Cupti& cupti) {
    cupti.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_RUNTIME);
    cupti.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_DRIVER);
  }

 private:
  static constexpr CUpti_CallbackId last_id = 2048;  // CUPTI 13 has about half as many calls.

  // The beginnings of the names of calls that launch work, after "cu" or "cuda".
  static constexpr std::array<std::string_view, 4> launching{"LaunchKernel", "LaunchCooperative",
                                                             "Memcpy", "Memset"};

  // Likewise for the calls that stall.
  static constexpr std::array<std::string_view, 18> stalling{
      "Malloc",     "Free",        "HostAlloc",       "HostRegister",    "HostUnregister",
      "MemAlloc",   "MemFree",     "MemHostAlloc",    "MemHostRegister", "MemHostUnregister",
      "MemCreate",  "MemRelease",  "MemMap",          "MemUnmap",        "MemSetAccess",
      "ModuleLoad", "LibraryLoad", "GraphInstantiate"};

  using Role = Call::Role;

  static std::optional<Role> role_of(std::string_view name, std::string_view prefix) {
    const auto begins = [&](std::string_view verb) { return name.find(verb) == prefix.size(); };
    if (name.find("Synchronize") != name.npos) return Role::waits;
    if (begins("GraphLaunch")) return Role::replays;
    if (std::any_of(launching.begin(), launching.end(), begins)) return Role::launches;
    if (begins("MemPrefetch") || begins("MemDiscardAndPrefetch")) return Role::prefetches;
    if (name == "cudaMallocManaged" || name == "cuMemAllocManaged") return Role::allocates_managed;
    if (name == "cudaDeviceReset" || name == "cudaLibraryUnload") return Role::unloads;
    if (std::none_of(stalling.begin(), stalling.end(), begins)) return std::nullopt;
    return name.find("Async") == name.npos ? Role::stalls : Role::may_stall;
  }

  struct Domain {
    std::vector<std::pair<CUpti_CallbackId, Call>> wanted;
    // Each id's place in `wanted`, counted from 1. Every call's return looks its id up.
    std::array<uint16_t, last_id + 1> places{};
    std::vector<CUpti_CallbackId> others;
  };

  const Domain& calls_of(CUpti_CallbackDomain domain) const {
    return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? runtime_ : driver_;
  }

  Domain list(CUpti_CallbackDomain domain, std::string_view prefix, size_t first_index) const {
    Domain calls;
    for (CUpti_CallbackId id = 1; id <= last_id; ++id) {
      const char* full_name = nullptr;
      if (cupti_.cuptiGetCallbackName(domain, id, &full_name) != CUPTI_SUCCESS || !full_name)
        continue;
      std::string_view name = full_name;
      name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
      name = name.substr(0, name.find('_'));
      if (const auto role = role_of(name, prefix)) {
        const size_t index = first_index + calls.wanted.size();
        calls.wanted.emplace_back(id, Call{std::string(name), *role, index});
        calls.places[id] = static_cast<uint16_t>(calls.wanted.size());
      } else {
        calls.others.push_back(id);
      }
    }
    return calls;
  }

  const Cupti& cupti_;
  const Domain runtime_, driver_;
};

// Atomically sets `highest` to `id`, unless it is already higher.
inline void raise_to(std::atomic<uint32_t>& highest, uint32_t id) {
  for (uint32_t known = highest; id > known && !highest.compare_exchange_weak(known, id);) {
  }
}

// Keeps a capture's correlation ids unique, although CUPTI counts from 1 again each time that it
// has been detached. Thread-safe.
class CorrelationIds {
 public:
  uint32_t unique(uint32_t from_cupti) const { return from_cupti + base_; }

  // The highest id that was stored must be noted here before the next restart().
  void note_used(uint32_t id) { raise_to(highest_, id); }

  void restart() { base_ = highest_.load(); }

 private:
  std::atomic<uint32_t> base_{0}, highest_{0};
};

// Warns, once, that page migrations are missing. Whichever part first sees managed memory calls it.
inline void note_managed_memory(Writer& writer) {
  writer.note_caution_once(
      "The program uses managed memory, whose page migrations are not in the capture. They are "
      "not among the copies: a kernel's time includes its page faults, and a prefetch looks idle.");
}

}  // namespace gpufl
