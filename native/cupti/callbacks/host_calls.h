#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cupti/library/api.h"
#include "format/writer.h"

namespace gpufl {

// Lists the runtime's and the driver's calls that launch work or wait for it. A training step makes
// 25 other calls for each of these. A driver call that the runtime makes has no record of its own.
class HostCalls {
 public:
  struct Call {
    enum class Role : uint8_t { launches, waits, prefetches, allocates_managed, unloads };
    std::string name;  // It has no version suffix and no _ptsz.
    Role role;
    size_t index;  // It numbers the calls from 0 to size() - 1.

    // A call without a row is traced only because it may call for a note in the capture.
    bool gets_a_row() const { return role != Role::allocates_managed && role != Role::unloads; }
    bool uses_managed_memory() const {
      return role == Role::prefetches || role == Role::allocates_managed;
    }
  };

  // The calls are chosen by name, so that those of a newer CUPTI are found too.
  explicit HostCalls(const Cupti& cupti);

  size_t size() const { return runtime_.wanted.size() + driver_.wanted.size(); }
  // These return null for a call that is not listed.
  const Call* find(CUpti_CallbackDomain domain, CUpti_CallbackId id) const;
  const Call* find(const CUpti_ActivityAPI& record) const;

  // There are two ways to get the calls: enable the callbacks that with_rows() lists, or have
  // start_tracing() enable their activity records.
  std::vector<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> with_rows() const;
  void start_tracing() const;
  // Enables activity records for every call of the runtime and the driver.
  static void trace_all(const Cupti& cupti);
  // On CUPTI 13.0 this also silences a subscriber's callbacks.
  static void stop_tracing(const Cupti& cupti);

 private:
  struct Domain {
    std::unordered_map<CUpti_CallbackId, Call> wanted;
    std::vector<CUpti_CallbackId> others;
  };

  const Domain& calls_of(CUpti_CallbackDomain domain) const {
    return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? runtime_ : driver_;
  }
  Domain list(CUpti_CallbackDomain domain, std::string_view prefix, size_t first_index) const;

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
