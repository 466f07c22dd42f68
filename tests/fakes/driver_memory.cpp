// The stand-in driver's memory, peers, asynchronous copies and events.
//
//   FAKE_LARGEST_MIB=n   a larger allocation fails, whatever is free
//   FAKE_PINNED_MIB=n    the host memory that can be pinned
//   FAKE_PEERS=n         what joins the cards: 0 nothing, 1 PCIe, 2 NVLink (the default)
//
// The board's file `memory` gets "card kind bytes" for each allocation, and negative bytes when it
// is freed.
#include <sys/mman.h>

#include <numeric>

#include "driver_parts.h"

using namespace fake;

struct CUevent_st {
  CUcontext context;
  bool keeps_time;
  uint64_t reached = 0;
  bool destroyed = false;
};

namespace {

constexpr double pcie_bytes_per_ns = 25, nvlink_bytes_per_ns = 200;
constexpr size_t page = 2 << 20;
constexpr int host = -1;
enum Link { unlinked, pcie, nvlink };

struct Block {
  size_t bytes;
  int place;  // A device's number, or the value for the host.
};

struct Memory {
  std::recursive_mutex mutex;
  std::map<uint64_t, Block> blocks;
  uint64_t next_address = first_device_address;
  std::set<std::pair<uint32_t, uint32_t>> peers;  // The pairs of context ids that have peer access.
};
Memory& memory() { return state<Memory>(); }

size_t room_in(int place) {
  const std::lock_guard lock(memory().mutex);
  size_t room =
      (place == host ? setting("FAKE_PINNED_MIB", 4096) : setting("FAKE_FREE_MIB", 70'000)) << 20;
  for (const auto& [address, block] : memory().blocks) {
    if (block.place == place) room -= block.bytes;
  }
  return room;
}

uint64_t new_addresses(size_t bytes) {
  const std::lock_guard lock(memory().mutex);
  const uint64_t first = memory().next_address;
  memory().next_address += (bytes / page + 2) * page;
  return first;
}

void note(const Block& block, long sign) {
  post("memory", O_CREAT, gpu_of(current()->device).card, block.place == host ? "pinned" : "device",
       sign * long(block.bytes));
}

CUresult keep(uint64_t address, Block block) {
  const std::lock_guard lock(memory().mutex);
  note(memory().blocks[address] = block, 1);
  return CUDA_SUCCESS;
}

// Frees an allocation. Like the real calls, it waits for the GPU.
CUresult release(uint64_t address, int place) {
  wait_for(current());
  const std::lock_guard lock(memory().mutex);
  const auto found = memory().blocks.find(address);
  if (found == memory().blocks.end() || found->second.place != place)
    return CUDA_ERROR_INVALID_VALUE;
  note(found->second, -1);
  if (place == host) munmap(reinterpret_cast<void*>(address), found->second.bytes);
  memory().blocks.erase(found);
  return outcome();
}

bool holds(int place, uint64_t address, size_t bytes) {
  const std::lock_guard lock(memory().mutex);
  auto found = memory().blocks.upper_bound(address);
  if (found == memory().blocks.begin()) return false;
  --found;
  return found->second.place == place && address + bytes <= found->first + found->second.bytes;
}

Link link_between(CUdevice one, CUdevice other) {
  return one == other ? unlinked : Link(setting("FAKE_PEERS", nvlink));
}

bool reaches(CUcontext from, CUcontext to) {
  const std::lock_guard lock(memory().mutex);
  return memory().peers.count({from->id, to->id});
}

Work copy_of(CUpti_ActivityKind kind, uint32_t direction, size_t bytes, double bytes_per_ns) {
  Work work{kind};
  work.bytes = bytes;
  work.value = direction;
  work.duration = bytes / bytes_per_ns;
  return work;
}

CUresult copy_with_host(CUpti_CallbackId call, uint32_t direction, CUdeviceptr on_device,
                        const void* on_host, size_t bytes, CUstream stream) {
  if (!holds(current()->device, on_device, bytes)) return CUDA_ERROR_INVALID_VALUE;
  if (!holds(host, reinterpret_cast<uint64_t>(on_host), bytes)) {
    misuse("an asynchronous copy of memory that is not pinned would block");
  }
  const uint64_t ends[] = {on_device, reinterpret_cast<uint64_t>(on_host)};
  const bool is_upload = direction == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
  move_ends(ends[!is_upload], ends[is_upload], bytes);
  const Work work = copy_of(CUPTI_ACTIVITY_KIND_MEMCPY, direction, bytes, pcie_bytes_per_ns);
  return traced(call, 0, [&](uint32_t id) { return submit(work, stream, id); });
}

}  // namespace

CUresult fake::allocate(CUdeviceptr* address, size_t bytes, int device) {
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  const size_t largest = setting("FAKE_LARGEST_MIB", 1 << 20) << 20;
  if (bytes > std::min(room_in(device), largest)) return CUDA_ERROR_OUT_OF_MEMORY;
  return keep(*address = new_addresses(bytes), {bytes, device});
}

bool fake::is_on_current_device(uint64_t address) { return holds(current()->device, address, 1); }

size_t fake::size_of_block(uint64_t address) {
  const std::lock_guard lock(memory().mutex);
  const auto found = memory().blocks.find(address);
  return found == memory().blocks.end() ? 0 : found->second.bytes;
}

extern "C" {

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTER_WITH_CONTEXT();
  *total = size_t{80} << 30;
  return give(free, room_in(current()->device));
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuMemAlloc_v2), cuMemAlloc_v2_params{address, bytes},
                [&](uint32_t) { return allocate(address, bytes, current()->device); });
}
CUresult cuMemFree(CUdeviceptr address) {
  ENTER_UNSAFE();
  return traced(CBID(cuMemFree_v2), cuMemFree_v2_params{address},
                [&](uint32_t) { return release(address, current()->device); });
}
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuMemAllocAsync), cuMemAllocAsync_params{address, bytes, stream},
                [&](uint32_t) { return allocate(address, bytes, current()->device); });
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuMemFreeAsync), cuMemFreeAsync_params{address, stream},
                [&](uint32_t) { return release(address, current()->device); });
}
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  ENTER_UNSAFE();
  return traced(CBID(cuMemHostAlloc), cuMemHostAlloc_params{address, bytes, flags}, [&](uint32_t) {
    if (bytes > room_in(host)) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*address == MAP_FAILED) return CUDA_ERROR_INVALID_VALUE;
    return keep(reinterpret_cast<uint64_t>(*address), {bytes, host});
  });
}
CUresult cuMemFreeHost(void* address) {
  ENTER_UNSAFE();
  return traced(CBID(cuMemFreeHost), cuMemFreeHost_params{address},
                [&](uint32_t) { return release(reinterpret_cast<uint64_t>(address), host); });
}

// Virtual memory is never given back here, so what gpufl says of its end is gpufl's own counting.
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  ENTER();
  return traced(CBID(cuMemCreate), cuMemCreate_params{handle, bytes, properties, flags},
                [&](uint32_t) {
                  if (bytes % page) return CUDA_ERROR_INVALID_VALUE;
                  return allocate(handle, bytes, properties->location.id);
                });
}
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  ENTER();
  return traced(CBID(cuMemMap), cuMemMap_params{address, bytes, offset, handle, flags},
                [&](uint32_t) {
                  return size_of_block(handle) == bytes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
                });
}
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  ENTER();
  return traced(CBID(cuMemUnmap), cuMemUnmap_params{address, bytes},
                [](uint32_t) { return CUDA_SUCCESS; });
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER();
  return traced(CBID(cuMemRelease), cuMemRelease_params{handle},
                [](uint32_t) { return CUDA_SUCCESS; });
}
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr,
                             unsigned long long flags) {
  ENTER();
  if (!bytes || bytes % page || alignment & (alignment - 1) || flags)
    return CUDA_ERROR_INVALID_VALUE;
  return give(address, new_addresses(bytes));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  ENTER_WITH_CONTEXT();
  return copy_with_host(CBID(cuMemcpyHtoDAsync_v2), CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, to, from,
                        bytes, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER_WITH_CONTEXT();
  return copy_with_host(CBID(cuMemcpyDtoHAsync_v2), CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, from, to,
                        bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr, unsigned char value, size_t bytes, CUstream stream) {
  ENTER_WITH_CONTEXT();
  const Work work = copy_of(CUPTI_ACTIVITY_KIND_MEMSET, value, bytes, nvlink_bytes_per_ns);
  return traced(CBID(cuMemsetD8Async), 0, [&](uint32_t id) { return submit(work, stream, id); });
}
// Every copy of a batch is an upload, and the whole batch gets one record.
CUresult cuMemcpyBatchAsync(CUdeviceptr*, CUdeviceptr*, size_t* sizes, size_t count,
                            CUmemcpyAttributes*, size_t*, size_t, CUstream stream) {
  ENTER_WITH_CONTEXT();
  Work work = copy_of(CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                      std::accumulate(sizes, sizes + count, size_t{0}), pcie_bytes_per_ns);
  work.copies = count;
  return traced(CBID(cuMemcpyBatchAsync_v2), 0,
                [&](uint32_t id) { return submit(work, stream, id); });
}

// Migrations get no record of the kinds that gpufl enables.
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuMemAllocManaged), cuMemAllocManaged_params{address, bytes, flags},
                [&](uint32_t) {
                  return keep(driver().managed = *address = new_addresses(bytes),
                              {bytes, int(current()->device)});
                });
}
#undef cuMemPrefetchAsync
CUresult cuMemPrefetchAsync(CUdeviceptr, size_t, CUdevice, CUstream) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuMemPrefetchAsync), 0, [](uint32_t) { return CUDA_SUCCESS; });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  ENTER();
  return give(can, link_between(device, peer) != unlinked);
}
CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice from,
                                 CUdevice to) {
  ENTER();
  if (from == to) return CUDA_ERROR_INVALID_DEVICE;
  const Link least = attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED ? nvlink : pcie;
  return give(value, link_between(from, to) >= least);
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER_WITH_CONTEXT();
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  if (!peer->alive) return CUDA_ERROR_INVALID_CONTEXT;
  if (!link_between(current()->device, peer->device)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  const std::lock_guard lock(memory().mutex);
  const bool is_new = memory().peers.insert({current()->id, peer->id}).second;
  return is_new ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}
// Without peer access the copy succeeds too, by way of the host.
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext receiver, CUdeviceptr from, CUcontext sender,
                           size_t bytes, CUstream stream) {
  ENTER_WITH_CONTEXT();
  if (!sender->alive || !receiver->alive) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  if (!holds(receiver->device, to, bytes) || !holds(sender->device, from, bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool direct =
      reaches(sender, receiver) && link_between(sender->device, receiver->device) == nvlink;
  const Work work = copy_of(CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, bytes,
                            direct ? nvlink_bytes_per_ns : pcie_bytes_per_ns);
  return traced(CBID(cuMemcpyPeerAsync), 0, [&](uint32_t id) {
    const CUresult result = submit(work, stream, id);
    const uint64_t end = busy_until(stream), start = end - work.duration;
    post("work", O_CREAT, gpu_of(sender->device).card, direct ? "sent" : "download", start, end,
         bytes);
    post("work", O_CREAT, gpu_of(receiver->device).card, direct ? "received" : "upload", start, end,
         bytes);
    return result;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER_WITH_CONTEXT();
  static auto& events = *new std::deque<CUevent_st>;
  const std::lock_guard lock(memory().mutex);
  return give(event,
              &events.emplace_back(CUevent_st{current(), !(flags & CU_EVENT_DISABLE_TIMING)}));
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER_WITH_CONTEXT();
  if (event->destroyed || event->context != current()) return CUDA_ERROR_INVALID_HANDLE;
  return traced(CBID(cuEventRecord), cuEventRecord_params{event, stream}, [&](uint32_t) {
    return give(&event->reached, std::max(busy_until(stream), now()));
  });
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ENTER_WITH_CONTEXT();
  const std::lock_guard lock(driver().mutex);
  if (event->reached > busy_until(stream))
    driver().ends[{current()->id, id_of(stream)}].push_back(event->reached);
  return CUDA_SUCCESS;
}
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  ENTER();
  if (fake_invalidate_captures()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return give(&event->reached, context->busy_until.load());
}
CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
  ENTER_WITH_CONTEXT();
  if (start->destroyed || end->destroyed) misuse("an event was used after it was destroyed");
  if (!start->keeps_time || !end->keeps_time) return CUDA_ERROR_INVALID_HANDLE;
  if (now() < end->reached) return CUDA_ERROR_NOT_READY;
  return traced(CBID(cuEventElapsedTime_v2), 0,
                [&](uint32_t) { return give(ms, (end->reached - start->reached) / 1e6); });
}
CUresult cuEventQuery(CUevent event) {
  ENTER_UNSAFE();
  if (event->destroyed) misuse("an event was used after it was destroyed");
  return now() < event->reached ? CUDA_ERROR_NOT_READY : outcome();
}
CUresult cuEventDestroy(CUevent event) {
  ENTER_WITH_CONTEXT();
  if (event->destroyed) misuse("an event was destroyed twice");
  return give(&event->destroyed, true);
}

}  // extern "C"
