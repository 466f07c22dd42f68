// Reads a torch::autograd::Node without PyTorch's headers. It calls none of the node's methods,
// since name() takes the GIL for a node that is written in Python.
#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <typeinfo>

#include "callsites/torch/node_stacks.h"
#include "host/demangle.h"

namespace gpufl {

// Returns null if the node's class was compiled without type information.
inline const std::type_info* type_of_node(const void* node) {
  return (*static_cast<const std::type_info* const* const*>(node))[-1];
}

// Returns the name of a node's class without its namespace, such as MmBackward0.
inline std::string name_of_node_type(const std::type_info& type) {
  std::string name = demangle(("_Z" + std::string(type.name())).c_str());
  if (const size_t colon = name.rfind(':', name.find('<')); colon != std::string::npos) {
    name.erase(0, colon + 1);
  }
  // All the functions that are written in Python share this class.
  return name == "PyNode" ? "autograd.Function" : name;
}

// `fields_offset` is the size of Node's base class. It returns nothing if what lies there cannot
// be the fields with which Node has begun from PyTorch 2.0 on.
inline std::optional<NodeNumber> number_of_node(const void* node, size_t fields_offset) {
  struct {
    uint64_t sequence_nr, topological_nr;
    uint8_t has_parent;
    uint64_t thread_id;
  } fields{};
  std::memcpy(&fields, static_cast<const char*>(node) + fields_offset, sizeof fields);
  // Counts are far less than any address. AccumulateGrad takes the highest sequence number.
  constexpr uint64_t max_count = uint64_t{1} << 32, max_sequence_nr = uint64_t{1} << 40;
  if (fields.sequence_nr > max_sequence_nr && fields.sequence_nr != UINT64_MAX) return std::nullopt;
  if (fields.topological_nr > max_count || fields.has_parent > 1) return std::nullopt;
  if (fields.thread_id == 0 || fields.thread_id > max_count) return std::nullopt;
  return NodeNumber{fields.thread_id, fields.sequence_nr};
}

}  // namespace gpufl
