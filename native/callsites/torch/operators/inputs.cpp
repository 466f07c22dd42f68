#include "callsites/torch/operators/inputs.h"

#include <algorithm>

namespace gpufl::torch {
namespace {

// An optimizer passes hundreds of tensors in a list.
constexpr size_t most_elements = 4;

// These are in the order of c10::ScalarType, which saved models depend on.
constexpr std::array<const char*, 30> dtype_names{"uint8",           "int8",
                                                  "int16",           "int32",
                                                  "int64",           "float16",
                                                  "float32",         "float64",
                                                  "complex32",       "complex64",
                                                  "complex128",      "bool",
                                                  "qint8",           "quint8",
                                                  "qint32",          "bfloat16",
                                                  "quint4x2",        "quint2x4",
                                                  "bits1x8",         "bits2x4",
                                                  "bits4x2",         "bits8",
                                                  "bits16",          "float8_e5m2",
                                                  "float8_e4m3fn",   "float8_e5m2fnuz",
                                                  "float8_e4m3fnuz", "uint16",
                                                  "uint32",          "uint64"};

std::string dtype_name(size_t dtype) {
  if (dtype < dtype_names.size()) return dtype_names[dtype];
  if (dtype == 44) return "float8_e8m0fnu";
  return dtype == 45 ? "float4_e2m1fn_x2" : "dtype" + std::to_string(dtype);
}

// Only these operators' FLOPs depend on their scalars. Those of others, such as an index or a step
// count, would make each call a new frame.
bool needs_scalars(const char* name, size_t arguments) {
  // Counting the arguments first spares most operators the search.
  return arguments >= 7 && (std::strstr(name, "convolution") || std::strstr(name, "attention"));
}

}  // namespace

void Inputs::copy_from(const Api& api, const char* name, Span<Value> arguments) {
  const bool with_scalars = needs_scalars(name, arguments.size);
  size_ = 0;
  size_t told = 0;  // The arguments after this say nothing.
  for (const Value& value : arguments) {
    const size_t start = size_;
    if (!add(api, value, with_scalars)) {
      words_[start] = more;
      told = start + 1;
      break;
    }
    if (words_[start] != other) told = size_;
  }
  size_ = told;
}

// These return false if there is no room. The last word is kept free for a `more`.
bool Inputs::add_item(int64_t head, Span<int64_t> own) {
  if (own.size + 1 >= words_.size() - size_) return false;
  words_[size_++] = head;
  for (const int64_t word : own) words_[size_++] = word;
  return true;
}

bool Inputs::add(const Api& api, const Value& value, bool with_scalars) {
  if (value.tag == api.tensor_tag) return add_tensor(api, value.object);
  if (value.tag == api.list_tag) return add_list(api, api.elements(value), with_scalars);
  if (with_scalars && value.tag == api.integer_tag) return add_item(integer, {&value.integer, 1});
  if (with_scalars && value.tag == api.boolean_tag) return add_item(boolean | value.boolean << 8);
  return add_item(other);
}

bool Inputs::add_tensor(const Api& api, const void* object) {
  if (object == api.undefined_tensor) return add_item(other);
  const int64_t dtype = int64_t{api.dtype(object)} << 8;
  if (!api.has_plain_sizes(object)) return add_item(opaque_tensor | dtype);
  const Span<int64_t> sizes = api.sizes(object);
  return add_item(tensor | dtype | static_cast<int64_t>(sizes.size) << 32, sizes);
}

bool Inputs::add_list(const Api& api, Span<Value> elements, bool with_scalars) {
  const Span<Value> shown{elements.data, std::min(elements.size, most_elements)};
  const auto is_tensor = [&](const Value& each) { return each.tag == api.tensor_tag; };
  if (!with_scalars && std::none_of(shown.begin(), shown.end(), is_tensor)) return add_item(other);
  const auto add_element = [&](const Value& each) {
    return each.tag == api.list_tag ? add_item(other) : add(api, each, with_scalars);
  };
  return add_item(list) && std::all_of(shown.begin(), shown.end(), add_element) &&
         (shown.size == elements.size || add_item(more)) && add_item(list_end);
}

std::string Inputs::text() const {
  std::string text;
  bool in_list = false;
  for (size_t at = 0; at < size_;) {
    const int64_t head = words_[at++];
    const auto item = static_cast<Item>(head & 0xff);
    const auto number = static_cast<uint16_t>(head >> 8);
    if (!text.empty() && text.back() != '(' && item != list_end) text += in_list ? "," : ", ";
    switch (item) {
      case tensor:
        text += dtype_name(number) + '[';
        for (int64_t each = 0; each < head >> 32; ++each) {
          text += (each ? "," : "") + std::to_string(words_[at++]);
        }
        text += ']';
        break;
      case opaque_tensor:
        text += dtype_name(number) + "[?]";
        break;
      case integer:
        text += std::to_string(words_[at++]);
        break;
      case boolean:
        text += number ? "True" : "False";
        break;
      case list:
      case list_end:
        in_list = item == list;
        text += in_list ? '(' : ')';
        break;
      case more:
        text += "...";
        break;
      case other:
        text += '_';
        break;
    }
  }
  return text;
}

}  // namespace gpufl::torch
