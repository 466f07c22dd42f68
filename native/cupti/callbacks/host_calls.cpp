#include "cupti/callbacks/host_calls.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace gpufl {
namespace {

constexpr CUpti_CallbackId last_id = 2048;  // CUPTI 13 has about half as many calls.

// The beginnings of the names of calls that launch work, after "cu" or "cuda".
constexpr std::array<std::string_view, 5> launching{"LaunchKernel", "LaunchCooperative",
                                                    "GraphLaunch", "Memcpy", "Memset"};

using Role = HostCalls::Call::Role;

std::optional<Role> role_of(std::string_view name, std::string_view prefix) {
  const auto begins = [&](std::string_view verb) { return name.find(verb) == prefix.size(); };
  if (name.find("Synchronize") != name.npos) return Role::waits;
  if (std::any_of(launching.begin(), launching.end(), begins)) return Role::launches;
  if (begins("MemPrefetch") || begins("MemDiscardAndPrefetch")) return Role::prefetches;
  if (name == "cudaMallocManaged" || name == "cuMemAllocManaged") return Role::allocates_managed;
  if (name == "cudaDeviceReset" || name == "cudaLibraryUnload") return Role::unloads;
  return std::nullopt;
}

}  // namespace

HostCalls::HostCalls(const Cupti& cupti)
    : cupti_(cupti),
      runtime_(list(CUPTI_CB_DOMAIN_RUNTIME_API, "cuda", 0)),
      driver_(list(CUPTI_CB_DOMAIN_DRIVER_API, "cu", runtime_.wanted.size())) {}

HostCalls::Domain HostCalls::list(CUpti_CallbackDomain domain, std::string_view prefix,
                                  size_t first_index) const {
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
      calls.wanted[id] = {std::string(name), *role, index};
    } else {
      calls.others.push_back(id);
    }
  }
  return calls;
}

const HostCalls::Call* HostCalls::find(CUpti_CallbackDomain domain, CUpti_CallbackId id) const {
  const auto& calls = calls_of(domain).wanted;
  const auto found = calls.find(id);
  return found == calls.end() ? nullptr : &found->second;
}

const HostCalls::Call* HostCalls::find(const CUpti_ActivityAPI& record) const {
  const bool runtime = record.kind == CUPTI_ACTIVITY_KIND_RUNTIME;
  return find(runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API, record.cbid);
}

std::vector<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> HostCalls::with_rows() const {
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
void HostCalls::start_tracing() const {
  trace_all(cupti_);
  for (const auto id : runtime_.others) cupti_.cuptiActivityEnableRuntimeApi(id, uint8_t{0});
  for (const auto id : driver_.others) cupti_.cuptiActivityEnableDriverApi(id, uint8_t{0});
}

void HostCalls::trace_all(const Cupti& cupti) {
  // By default CUPTI names a thread by a part of pthread_self(), which no other tool shows.
  GPUFL_CUPTI_CALL(cupti, cuptiSetThreadIdType, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  GPUFL_CUPTI_CALL(cupti, cuptiActivityEnable, CUPTI_ACTIVITY_KIND_RUNTIME);
  GPUFL_CUPTI_CALL(cupti, cuptiActivityEnable, CUPTI_ACTIVITY_KIND_DRIVER);
}

void HostCalls::stop_tracing(const Cupti& cupti) {
  cupti.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_RUNTIME);
  cupti.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_DRIVER);
}

}  // namespace gpufl
