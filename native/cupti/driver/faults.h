// Recognizes device faults and a full GPU from the driver's results.
#pragma once

#include "cupti/driver/driver.h"
#include "host/failure.h"

namespace gpufl {

// After a device fault the context is dead, and every call on it returns the same error.
bool is_device_fault(CUresult result);
// Returns the fault of an active primary context, or CUDA_SUCCESS. It can block while the host is
// inside the driver, so call it on a thread that can be abandoned.
CUresult find_device_fault();
Json describe_fault(CUresult fault);

// When CUPTI cannot allocate on the GPU, it only says that it is not initialized. This returns the
// true cause if a live context's device is nearly full, and otherwise `failure` itself.
Failure blame_full_device(const Failure& failure, CUcontext current);

}  // namespace gpufl
