#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cupti/library/api.h"
#include "format/writer.h"

namespace gpufl {

// The runtime's and the driver's calls that launch work or wait for it. A training step makes 25
// other calls for each. A driver call that the runtime makes has no record of its own.
class HostCalls {
 public:
  struct Call {
    enum class Role : uint8_t { launches, waits, prefetches, allocates_managed, unloads };
    std::string name;  // without its version or _ptsz
    Role role;
    size_t index;  // below size()

    // The others are traced only for what they say about the capture.
    bool gets_a_row() const { return role != Role::allocates_managed && role != Role::unloads; }
    bool uses_managed_memory() const {
      return role == Role::prefetches || role == Role::allocates_managed;
    }
  };

  // By name, so that the calls of a newer CUPTI are found too.
  explicit HostCalls(const Cupti& cupti);

  size_t size() const { return runtime_.wanted.size() + driver_.wanted.size(); }
  // Null for any other call.
  const Call* find(CUpti_CallbackDomain domain, CUpti_CallbackId id) const;
  const Call* find(const CUpti_ActivityAPI& record) const;

  // The two ways to hear of them: enable these callbacks, or start tracing.
  std::vector<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> with_rows() const;
  void start_tracing() const;
  // Every call of the runtime and the driver.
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

// For whichever part first sees that the program has managed memory.
inline void note_managed_memory(Writer& writer) {
  writer.note_caution_once(
      "The program uses managed memory, whose page migrations are not in the capture. They are "
      "not among the copies: a kernel's time includes its page faults, and a prefetch looks idle.");
}

}  // namespace gpufl
