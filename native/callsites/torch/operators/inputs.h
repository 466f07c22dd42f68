#pragma once

#include <array>
#include <string>
#include <string_view>

#include "callsites/torch/operators/torch_abi.h"

namespace gpufl::torch {

// A copy of what describes an operator's inputs. PyTorch frees them before the operator runs, so
// they are copied at every start. Only a call that launches work has them put into words.
class Inputs {
 public:
  // It allocates nothing, and leaves out the arguments for which there is no room.
  void copy_from(const Api& api, const char* name, Span<Value> arguments);

  // Inputs with the same bytes have the same text.
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), size_ * sizeof(int64_t)};
  }

  // Returns the `detail` of an operator's frame, as docs/format.md describes it.
  std::string text() const;

 private:
  // Each item is a word that holds one of these in its low byte, and then the words of its own.
  enum Item : uint8_t { other, tensor, opaque_tensor, integer, boolean, list, list_end, more };

  bool add(const Api& api, const Value& value, bool with_scalars);
  bool add_tensor(const Api& api, const void* object);
  bool add_list(const Api& api, Span<Value> elements, bool with_scalars);
  bool add_item(int64_t head, Span<int64_t> own = {});

  std::array<int64_t, 128> words_;
  size_t size_ = 0;
};

}  // namespace gpufl::torch
