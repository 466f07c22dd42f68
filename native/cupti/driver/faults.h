// Recognizes device faults and a full GPU from the driver's results.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "cupti/driver/contexts.h"
#include "cupti/driver/driver.h"
#include "host/failure.h"

namespace gpufl {

// After a device fault the context is dead, and every call on it returns the same error.
inline bool is_device_fault(CUresult result) {
  constexpr std::array faults{CUDA_ERROR_ECC_UNCORRECTABLE,
                              CUDA_ERROR_NVLINK_UNCORRECTABLE,
                              CUDA_ERROR_CONTAINED,
                              CUDA_ERROR_ILLEGAL_ADDRESS,
                              CUDA_ERROR_LAUNCH_TIMEOUT,
                              CUDA_ERROR_ASSERT,
                              CUDA_ERROR_HARDWARE_STACK_ERROR,
                              CUDA_ERROR_ILLEGAL_INSTRUCTION,
                              CUDA_ERROR_MISALIGNED_ADDRESS,
                              CUDA_ERROR_INVALID_ADDRESS_SPACE,
                              CUDA_ERROR_INVALID_PC,
                              CUDA_ERROR_LAUNCH_FAILED,
                              CUDA_ERROR_TENSOR_MEMORY_LEAK};
  return std::count(faults.begin(), faults.end(), result) > 0;
}

// Returns the fault of an active primary context, or CUDA_SUCCESS. It can block while the host is
// inside the driver, so call it on a thread that can be abandoned.
inline CUresult find_device_fault() {
  tolerate_stream_captures();
  for (CUcontext context : LiveContexts(nullptr)) {
    const CUresult result = ContextScope(context).query_default_stream();
    if (is_device_fault(result)) return result;
  }
  return CUDA_SUCCESS;
}

inline Json describe_fault(CUresult fault) {
  return Json().text("error", Driver::load().error_name(fault));
}

// When CUPTI cannot allocate on the GPU, it only says that it is not initialized. This returns the
// true cause if a live context's device is nearly full, and otherwise `failure` itself.
inline Failure blame_full_device(const Failure& failure, CUcontext current) {
  constexpr size_t nearly_full_mib = 64;
  const std::string_view cause = failure.reason();
  if (cause != reason::cupti_incompatible && cause != reason::cupti_error) return failure;
  for (CUcontext context : LiveContexts(current)) {
    const ContextScope scope(context);
    size_t free = 0, total = 0;
    if (Driver::load().cuMemGetInfo(&free, &total) || free >> 20 >= nearly_full_mib) continue;
    return {reason::out_of_memory,
            "CUPTI could not start, and the GPU has only " + std::to_string(free >> 20) +
                " MiB free. Leave it " + std::to_string(nearly_full_mib) +
                " MiB, as with torch.cuda.empty_cache(), or start capturing before the GPU fills "
                "up, as `gpufl launch --paused` does."};
  }
  return failure;
}

}  // namespace gpufl
