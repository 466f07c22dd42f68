// Parses the texts that XLA registers with NVTX for each instruction of a module. XLA documents
// none of them, so whatever does not look as expected gives nothing.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gpufl::xla {

struct Location {
  std::string file, function;
  uint32_t line = 0, column = 0;

  bool operator==(const Location& other) const {
    return line == other.line && column == other.column && file == other.file &&
           function == other.function;
  }
};

// The outermost frame comes first.
using SourceStack = std::vector<Location>;

// What an instruction's HLO says about the JAX operation that it stands for.
struct Metadata {
  std::string op_name;    // Such as "jit(step)/transpose(jvp())/dot_general".
  uint32_t stack_id = 0;  // Equal ids in one module are equal stacks. It is 0 if there is none.
};

struct Origin {
  SourceStack stack;
  bool is_exact = false;  // If not, it is only what the stacks that it could be have in common.
};

// Returns the value of a key in a title such as "Thunk:#name=mul,hlo_op=fusion.3#". It must be one
// of the keys that XLA fills in itself, whose values have no commas.
std::string_view title_field(std::string_view title, std::string_view key);

Metadata parse_metadata(std::string_view hlo);

// Parses the frames that all stacks of a module begin with, which its instructions leave out.
SourceStack parse_common_frames(std::string_view text);

// Parses the tree of the stacks of an instruction and of all that is fused into it, and returns the
// stack of the operation named `op_name`.
Origin parse_origin(std::string_view tree, std::string_view op_name);

// JAX repeats the frames of a scan or an inner jit once for each level that it is lowered through.
void drop_repeats(SourceStack& stack);

bool is_gradient(std::string_view op_name);

}  // namespace gpufl::xla
