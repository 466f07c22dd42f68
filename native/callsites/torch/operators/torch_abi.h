// What gpufl knows of PyTorch's RecordFunction, the hook that its dispatcher calls around each
// operator. The types here copy PyTorch's, and the offsets are measured in the running process.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "callsites/torch/libtorch.h"

namespace gpufl::torch {

struct RecordFunction;

// Returns a field of an object whose class is PyTorch's own.
template <class T>
T field_at(const void* object, size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

// c10::ArrayRef.
template <class T>
struct Span {
  const T* data = nullptr;
  size_t size = 0;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
};

// c10::IValue, which holds one argument of an operator.
struct Value {
  union {
    const void* object;
    int64_t integer;
    uint8_t boolean;
  };
  uint32_t tag;
};

// A smart pointer. Having a destructor makes a function return it in memory, as PyTorch's do.
struct Pointer {
  const void* object = nullptr;
  ~Pointer() {}  // NOLINT(modernize-use-equals-default)
};

// at::RecordFunctionCallback, for the dispatcher's operators alone and with their inputs.
struct Observer {
  Pointer (*on_start)(const RecordFunction&);
  void (*on_end)(const RecordFunction&, void* context);
  double sampling_probability = 1;
  std::array<bool, 10> scopes{true};
  bool needs_inputs = true;
  // A later version may have more fields, and finds them zero.
  std::array<bool, 29> other_needs{};
};

struct Api {
  uint64_t (*add_global_observer)(Observer);
  void (*remove_observer)(uint64_t handle);
  const char* (*name)(const RecordFunction*);
  size_t (*input_count)(const RecordFunction*);

  // These are the tags of a Value. They are renumbered whenever PyTorch adds a type.
  uint32_t tensor_tag, integer_tag, boolean_tag, list_tag;
  // These are offsets in a RecordFunction, in a c10::detail::ListImpl and in a c10::TensorImpl.
  size_t inputs_at, elements_at, rank_at;
  // Dense tensors have this vtable. Sparse, nested and batched ones have others.
  const void* dense_vtable;
  const void* undefined_tensor;

  // Returns whether the dispatcher made this record. Others are mere labels, which may also end out
  // of order or on another thread.
  bool is_operator(const RecordFunction& record) const {
    return field_at<uint8_t>(&record, inputs_at - 16) == 1;  // The name's variant holds a schema.
  }

  // The inputs are valid only within the start callback.
  Span<Value> inputs(const RecordFunction& record) const {
    // A boxed call passes its whole stack, which ends with the arguments.
    const auto stack = field_at<Span<Value>>(&record, inputs_at);
    const size_t count = input_count(&record);
    return count <= stack.size ? Span<Value>{stack.end() - count, count} : Span<Value>{};
  }

  Span<Value> elements(const Value& list) const {
    const auto [first, last] = field_at<std::array<const Value*, 2>>(list.object, elements_at);
    return {first, static_cast<size_t>(last - first)};
  }

  // A tensor's fields are read directly, since its methods may throw or call into Python. After
  // the rank come five sizes and five strides, or else a pointer to more.
  static constexpr size_t most_inline_sizes = 5;
  size_t sizes_at() const { return rank_at + 8; }
  size_t element_count_at() const { return rank_at + 96; }
  size_t dtype_at() const { return rank_at + 104; }

  uint16_t dtype(const void* tensor) const { return field_at<uint16_t>(tensor, dtype_at()); }

  // Returns whether `sizes` tells the truth, and every element is stored.
  bool has_plain_sizes(const void* tensor) const {
    constexpr uint8_t custom_or_symbolic_sizes = 0b11000;
    return field_at<const void*>(tensor, 0) == dense_vtable &&
           (field_at<uint8_t>(tensor, dtype_at() + 6) & custom_or_symbolic_sizes) == 0;
  }

  Span<int64_t> sizes(const void* tensor) const {
    const auto rank = field_at<size_t>(tensor, rank_at);
    if (rank > most_inline_sizes) return {field_at<const int64_t*>(tensor, sizes_at()), rank};
    return {reinterpret_cast<const int64_t*>(static_cast<const char*>(tensor) + sizes_at()), rank};
  }
};

// Finds the layouts by watching one call of an operator on tensors of its own. It throws Unknown if
// anything is not as expected. Call it on a new thread, where the host has set no modes or hooks.
Api calibrate(const Libtorch& libtorch);

struct Unknown {
  const char* part;  // It is the name of what is missing or laid out differently.
};

}  // namespace gpufl::torch
