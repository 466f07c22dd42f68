// Leads the work of XLA, JAX's compiler, back to the lines that JAX traced.
//
// When XLA loads a module, it registers with NVTX a title, the HLO and the source stacks of each
// instruction. It then opens a range with that title wherever it launches the instruction's work or
// adds it to a graph.
#pragma once

#include <string>
#include <string_view>

#include "callsites/tree/call_tree.h"

namespace gpufl::xla {

// The NVTX domain of XLA's ranges.
inline constexpr std::string_view domain = "TSL";

// Takes a string that is being registered in that domain, and returns its handle. It returns null
// for one that does not describe a module or an instruction. The handle reads as an empty text,
// since the HLO of a model is many megabytes and is not kept.
const char* register_text(const char* text);

// These take the handle of any registered string, or null. Another string's title is its text.
bool is_title(const char* handle);
std::string title_of(const char* handle);

// Call these for each push and pop in that domain. `handle` is null for a message that has none.
void enter(const char* handle, std::string_view title);
void leave();

// Until this is called, the texts give only titles.
void want_stacks();

// Returns whether the calling thread is inside the range of an instruction.
bool in_instruction();

// Returns `outer` with that instruction's source frames and its operation at the inner end.
StackId with_instruction(StackId outer);

// XLA times its choices of kernel on threads of its own, which can take most of a short run's GPU
// time. On such a thread, this returns the stack that is compiling, if only one is. Otherwise the
// stack is empty.
StackId autotuning_stack();

}  // namespace gpufl::xla
