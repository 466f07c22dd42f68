#include "callsites/torch/operators/torch_abi.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "host/own_memory.h"

namespace gpufl::torch {
namespace {

// A field is looked for within this many bytes of its object's start.
constexpr size_t longest_object = 512;
constexpr int8_t int16_dtype = 2, float64_dtype = 7;

// The small tensor's sizes are stored inline. The large one has no elements, so that an operator on
// it computes nothing, and starts none of PyTorch's threads.
constexpr std::array<int64_t, 3> small_sizes{2, 3, 5}, small_strides{15, 5, 1};
constexpr std::array<int64_t, 6> large_sizes{0, 2, 3, 4, 5, 6},
    large_strides{720, 360, 120, 30, 6, 1};
constexpr std::array<int64_t, 2> reduced_dimensions{4, 2};

template <class T, size_t count>
Span<T> span_of(const std::array<T, count>& values) {
  return {values.data(), count};
}

// Until a layout is confirmed, an address that was found by it may be anything.
template <class T>
std::optional<T> try_read(const void* object, size_t offset = 0) {
  T value;
  if (!read_own_memory(static_cast<const char*>(object) + offset, static_cast<void*>(&value),
                       sizeof value))
    return {};
  return value;
}

void expect(bool holds, const char* part) {
  if (!holds) throw Unknown{part};
}

template <class T, class Test>
std::optional<size_t> find_field(const void* object, Test is_it) {
  for (size_t offset = 0; offset < longest_object; offset += sizeof(void*)) {
    if (const auto value = try_read<T>(object, offset); value && is_it(*value)) return offset;
  }
  return {};
}

template <class Function>
Function* required(const Libtorch& libtorch, const char* mangled_name) {
  auto* found = libtorch.symbol<Function>(mangled_name);
  expect(found != nullptr, mangled_name);
  return found;
}

void measure_tensors(Api& api, const void* small, const void* large) {
  using Head = std::array<int64_t, 4>;
  const auto rank_at = find_field<Head>(small, [](const Head& head) {
    return head == Head{small_sizes.size(), small_sizes[0], small_sizes[1], small_sizes[2]};
  });
  if (!rank_at) throw Unknown{"a tensor's sizes"};
  api.rank_at = *rank_at;
  api.dense_vtable = field_at<const void*>(small, 0);
  const void* more_sizes = try_read<const void*>(large, api.sizes_at()).value_or(nullptr);
  expect(try_read<size_t>(large, api.rank_at) == large_sizes.size() &&
             try_read<std::array<int64_t, large_sizes.size()>>(more_sizes) == large_sizes &&
             try_read<int64_t>(small, api.element_count_at()) == small_sizes[0] * small_strides[0],
         "a tensor's sizes");
  expect(try_read<uint16_t>(small, api.dtype_at()) == int16_dtype &&
             try_read<uint16_t>(large, api.dtype_at()) == float64_dtype &&
             api.has_plain_sizes(small) && api.has_plain_sizes(large),
         "a tensor's type");
}

// What the start callback needs to know about the call `amax(tensor, reduced_dimensions, true)`.
struct Trial {
  Api& api;
  const void* tensor;
  const char* unknown_part = "an operator's inputs";
  bool seen = false;

  // Returns the part that is not as expected, or null. Nothing may be thrown through PyTorch.
  const char* measure(const RecordFunction& record) {
    using Arguments = std::array<Value, 3>;
    const auto inputs_at = find_field<Span<Value>>(&record, [&](Span<Value> inputs) {
      const auto found = inputs.size == 3 ? try_read<Arguments>(inputs.data) : std::nullopt;
      return found && (*found)[0].object == tensor && (*found)[2].boolean == 1;
    });
    if (!inputs_at || api.input_count(&record) != 3) return "an operator's inputs";
    api.inputs_at = *inputs_at;
    if (!api.is_operator(record) || std::strcmp(api.name(&record), "aten::amax") != 0) {
      return "an operator's name";
    }
    const Value* inputs = field_at<Span<Value>>(&record, api.inputs_at).data;
    using Ends = std::array<const Value*, 2>;
    const auto elements_at = find_field<Ends>(inputs[1].object, [](const Ends& ends) {
      const auto found = try_read<std::array<Value, 2>>(ends[0]);
      return found && ends[1] == ends[0] + 2 && (*found)[0].integer == reduced_dimensions[0] &&
             (*found)[1].integer == reduced_dimensions[1];
    });
    if (!elements_at) return "a list's elements";
    api.elements_at = *elements_at;
    api.tensor_tag = inputs[0].tag;
    api.list_tag = inputs[1].tag;
    api.boolean_tag = inputs[2].tag;
    api.integer_tag = api.elements(inputs[1]).data->tag;
    // None has the tag 0. A tag that is read from the wrong place would not tell the types apart.
    const std::array tags{0U, api.tensor_tag, api.integer_tag, api.boolean_tag, api.list_tag, 64U};
    const bool rise =
        std::adjacent_find(tags.begin(), tags.end(), std::greater_equal()) == tags.end();
    return rise ? nullptr : "a value's type";
  }
};

thread_local Trial* trial = nullptr;

Pointer on_trial_start(const RecordFunction& record) {
  if (!std::exchange(trial->seen, true)) trial->unknown_part = trial->measure(record);
  return {};
}

}  // namespace

Api calibrate(const Libtorch& libtorch) {
  Api api{};
  api.add_global_observer = required<uint64_t(Observer)>(
      libtorch, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
  api.remove_observer = required<void(uint64_t)>(libtorch, "_ZN2at14removeCallbackEm");
  api.name =
      required<const char*(const RecordFunction*)>(libtorch, "_ZNK2at14RecordFunction4nameEv");
  api.input_count =
      required<size_t(const RecordFunction*)>(libtorch, "_ZNK2at14RecordFunction10num_inputsEv");
  api.undefined_tensor = required<char>(libtorch, "_ZN3c1019UndefinedTensorImpl10_singletonE");
  auto* add_thread_observer = required<uint64_t(Observer)>(
      libtorch, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE");
  auto* make_tensor = required<Pointer(Span<int64_t>, Span<int64_t>, int8_t, bool)>(
      libtorch, "_ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb");
  auto* amax = required<Pointer(const Pointer&, Span<int64_t>, bool)>(
      libtorch, "_ZN2at4_ops4amax4callERKNS_6TensorEN3c108ArrayRefIlEEb");

  // The three tensors are never freed. They take under 1 KiB, and freeing needs one more layout.
  const Pointer small =
      make_tensor(span_of(small_sizes), span_of(small_strides), int16_dtype, false);
  const Pointer large =
      make_tensor(span_of(large_sizes), span_of(large_strides), float64_dtype, false);
  measure_tensors(api, small.object, large.object);

  Trial call{api, large.object};
  trial = &call;
  const uint64_t handle = add_thread_observer({on_trial_start, nullptr});
  amax(large, span_of(reduced_dimensions), true);
  api.remove_observer(handle);
  trial = nullptr;
  expect(!call.unknown_part, call.unknown_part);
  return api;
}

}  // namespace gpufl::torch
