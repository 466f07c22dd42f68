#pragma once

#include <array>
#include <unordered_map>

#include "callsites/torch/operators/inputs.h"
#include "callsites/tree/call_tree.h"

namespace gpufl::torch {

// The operators that one thread is inside, the outermost first.
class OpenOperators {
 public:
  // Returns null if the thread has seen no operator, unless it is to `create` one and can.
  static OpenOperators* of_thread(bool create = false) noexcept;

  void enter(const Api& api, const RecordFunction& record) noexcept;
  void leave(const RecordFunction& record) noexcept;

  StackId appended_to(StackId outer);
  // From here on, work is not the first of the calls that are open.
  void note_work() noexcept;

 private:
  struct Call {
    const RecordFunction* record;
    const char* name;
    bool has_work;
    Inputs inputs;
  };

  uint64_t hash_with(StackId outer) const;

  // Operators that are nested deeper than this count as part of their callers.
  std::array<Call, 24> calls_;
  size_t depth_ = 0;

  // The stacks that this thread has lately had from `tree_`, by hash, so that a launch needs one
  // look-up however many operators are open. A forked child has another tree.
  CallTree* tree_ = nullptr;
  std::unordered_map<uint64_t, StackId> stacks_;
};

}  // namespace gpufl::torch
