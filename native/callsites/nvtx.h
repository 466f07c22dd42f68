// We are NVTX's tool ourselves. CUPTI could be, but it would have to be loaded at the first NVTX
// call, before the program has chosen its copy, and would miss the ranges that open before CUDA.
#pragma once

#include <string>

namespace gpufl::nvtx {

// Every library has its own copy of NVTX, which offers itself at its first call.
bool attach(const void* (*get_table)(unsigned));

// The same for an extension, of which we take the ranges of the one for payloads.
bool attach_extension(void* module_info);

// The libraries whose copy had started without us when this was first asked, as a comma list.
const std::string& missed_libraries();

// For a copy that has started with no tool. Its domains and registered strings have no names then,
// so this takes only the ranges that use neither.
void attach_late(const void* callback_tables);

// Whether a copy's nvtxRangePushA is ours.
bool is_our_push(const void* function);

}  // namespace gpufl::nvtx
