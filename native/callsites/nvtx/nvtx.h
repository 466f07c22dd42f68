// The library acts as NVTX's tool itself. CUPTI could do that, but it would have to be loaded at
// the first NVTX call, before the program has chosen its copy, and would miss the ranges that open
// before CUDA starts.
#pragma once

#include <string>

namespace gpufl::nvtx {

// Installs our functions in a copy of NVTX. Each library has one, which asks at its first call.
bool attach(const void* (*get_table)(unsigned));

// Does the same for an extension of NVTX. Only the payload extension is taken.
bool attach_extension(void* module_info);

// Returns a comma list of the libraries whose copy had started without us at the first call.
const std::string& missed_libraries();

// Attaches to a copy that has already started with no tool. Its domains and registered strings have
// no names, so only the ranges that use neither are taken.
void attach_late(const void* callback_tables);

// Returns whether a copy's nvtxRangePushA is our function.
bool is_our_push(const void* function);

}  // namespace gpufl::nvtx
