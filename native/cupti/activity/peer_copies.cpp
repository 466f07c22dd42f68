#include "cupti/activity/peer_copies.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cupti/driver/contexts.h"

namespace gpufl {
namespace {

// A thread can stay inside a copy while it waits for a kernel, which may itself wait for a launch.
// So the gate is shut only briefly at a time, and the wait as a whole has a limit.
constexpr Millis longest_hold{20}, longest_wait{10'000};

// Parts of the names of the calls that can give the process memory on any GPU. They import it from
// another process or from a graphics API, move managed memory, or add a graph's allocation.
constexpr std::array<std::string_view, 13> reaching{
    "IpcOpenMem", "Import",   "Multicast", "EnablePeer",   "cuGraphics",   "cuGL",    "cuEGL",
    "cuVDPAU",    "Prefetch", "MemAdvise", "MemAllocNode", "GraphAddNode", "MapArray"};

// Returns the GPU on which a call of the role `places` has put memory or found a pool, if on any.
std::optional<int> device_of(CUpti_CallbackId id, const void* arguments) {
  const auto of = [](const CUmemLocation& place) {
    return place.type == CU_MEM_LOCATION_TYPE_DEVICE ? std::optional(place.id) : std::nullopt;
  };
  switch (id) {
    case CUPTI_DRIVER_TRACE_CBID_cuMemCreate:
      return of(static_cast<const cuMemCreate_params*>(arguments)->prop->location);
    case CUPTI_DRIVER_TRACE_CBID_cuMemPoolCreate:
      return of(static_cast<const cuMemPoolCreate_params*>(arguments)->poolProps->location);
    case CUPTI_DRIVER_TRACE_CBID_cuMemGetDefaultMemPool:
    case CUPTI_DRIVER_TRACE_CBID_cuMemGetMemPool:
      return of(*static_cast<const cuMemGetMemPool_params*>(arguments)->location);
    default:
      return static_cast<const cuDeviceGetMemPool_params*>(arguments)->dev;
  }
}

}  // namespace

PeerCopies::PeerCopies(const Cupti& cupti, std::shared_ptr<Writer> writer,
                       std::shared_ptr<LaunchGate> gate)
    : cupti_(cupti),
      writer_(std::move(writer)),
      gate_(std::move(gate)),
      roles_(size_t{2} * CUPTI_DRIVER_TRACE_CBID_SIZE) {
  // The calls are chosen by name, so that those of a newer CUPTI are found too.
  for (CUpti_CallbackId id = 1; id < roles_.size(); ++id) {
    const char* name = nullptr;
    cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name);
    if (name) roles_[id] = role_of(name);
  }
}

PeerCopies::Role PeerCopies::role_of(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
  if (has("cuMemset")) return Role::fills;
  if (has("cuMemcpy")) return has("Peer") ? Role::copies_to_peer : Role::copies;
  if (has("cuGraphLaunch")) return Role::copies;
  for (const std::string_view known :
       {"cuMemCreate", "cuMemPoolCreate", "cuMemGetDefaultMemPool", "cuMemGetMemPool",
        "cuDeviceGetDefaultMemPool", "cuDeviceGetMemPool"}) {
    // A later form of the call may have other parameters, so its GPU could be any.
    if (has(known)) return name == known ? Role::places : Role::reaches;
  }
  return std::any_of(reaching.begin(), reaching.end(), has) ? Role::reaches : Role::none;
}

std::vector<CUpti_CallbackId> PeerCopies::calls() const {
  std::vector<CUpti_CallbackId> ids;
  for (CUpti_CallbackId id = 1; id < roles_.size(); ++id) {
    if (roles_[id] != Role::none) ids.push_back(id);
  }
  return ids;
}

void PeerCopies::on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) {
  const Role role = id < roles_.size() ? roles_[id] : Role::none;
  if (role == Role::none || settled_) return;
  if (call.callbackSite == CUPTI_API_ENTER) {
    if (role == Role::reaches || role == Role::copies_to_peer) reached_ = true;
    if ((role == Role::copies || role == Role::copies_to_peer) && reached_) enable();
  } else if (role == Role::places &&
             *static_cast<const CUresult*>(call.functionReturnValue) == CUDA_SUCCESS) {
    if (const auto device = device_of(id, call.functionParams)) note_device(*device);
  }
}

// CUPTI 13.0 takes a copy between two contexts of one GPU for a plain one, but does not promise so.
void PeerCopies::on_context_created(CUcontext context) {
  uint32_t device = 0;
  if (++contexts_ > 1 || cupti_.cuptiGetDeviceId(context, &device)) return assume_reached();
  note_device(static_cast<int>(device));
}

void PeerCopies::note_device(int device) {
  int first = -1;
  if (!first_device_.compare_exchange_strong(first, device) && first != device) reached_ = true;
}

// Returns null if some thread stayed inside its call. Only the first attempt is a long one.
LaunchGate::Hold PeerCopies::hold_launches() {
  if (std::exchange(has_waited_, true)) return gate_->hold_within(Millis(0));
  LaunchGate::Hold hold;
  holds_within(longest_wait, [&] { return (hold = gate_->hold_within(longest_hold)) != nullptr; });
  return hold;
}

void PeerCopies::enable() {
  const HostLock lock(switching_);
  if (settled_) return;
  const LaunchGate::Hold hold = gate_ ? hold_launches() : nullptr;
  if (gate_ && !hold) {
    return writer_->note_problem(
        {reason::activity_not_enabled,
         "Some copies between GPUs may be missing. Their tracing could not start, since another "
         "thread stayed inside a launch or a copy for 10 s. Create all contexts and open all "
         "shared memory before such work."});
  }
  // This thread may be capturing a graph, which CUPTI's own calls of the driver must not disturb.
  const auto failure = in_background([this] {
                         tolerate_stream_captures();
                         cupti_.enable_activity(kind);
                       }).get();
  enabled_ = !failure;
  settled_ = true;
  if (!failure) return;
  writer_->note_problem({reason::activity_not_enabled,
                         std::string("The copies between GPUs are missing. ") + failure->what()});
}

void PeerCopies::end(bool disable) {
  const std::lock_guard lock(switching_);
  settled_ = true;
  if (disable && std::exchange(enabled_, false)) cupti_.disable_activity(kind);
}

}  // namespace gpufl
