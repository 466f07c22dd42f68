#include "cupti/sites/child_graphs.h"

#include <algorithm>
#include <optional>

#include "cupti/driver/driver.h"

namespace gpufl {
namespace {

struct Node {
  uint64_t id = 0;
  CUgraphNodeType type{};
  CUgraphNode handle = nullptr;
};

// Returns them in the order in which they were made, or nothing if any cannot be described.
std::optional<std::vector<Node>> nodes_of(const Cupti& cupti, CUgraph graph) {
  const Driver& driver = Driver::load();
  size_t count = 0;
  if (driver.cuGraphGetNodes(graph, nullptr, &count)) return std::nullopt;
  std::vector<CUgraphNode> handles(count);
  if (count > 0 && driver.cuGraphGetNodes(graph, handles.data(), &count)) return std::nullopt;
  std::vector<Node> nodes;
  for (CUgraphNode handle : handles) {
    Node& node = nodes.emplace_back(Node{0, {}, handle});
    if (cupti.cuptiGetGraphNodeId(handle, &node.id) ||
        driver.cuGraphNodeGetType(handle, &node.type)) {
      return std::nullopt;
    }
  }
  std::sort(nodes.begin(), nodes.end(), [](auto one, auto other) { return one.id < other.id; });
  return nodes;
}

// The types up to the fill are the kernel and the copy. It is not known how others are numbered.
bool has_known_place(const Node& node) {
  return node.type <= CU_GRAPH_NODE_TYPE_MEMSET || node.type == CU_GRAPH_NODE_TYPE_EMPTY ||
         node.type == CU_GRAPH_NODE_TYPE_GRAPH;
}

// Adds the nodes of each child graph among `nodes`. Returns false where the order stops being
// known.
bool add_children(const Cupti& cupti, const std::vector<Node>& nodes, std::vector<uint64_t>& ids) {
  for (const Node& node : nodes) {
    if (node.type != CU_GRAPH_NODE_TYPE_GRAPH) continue;
    CUgraph child = nullptr;
    if (Driver::load().cuGraphChildGraphNodeGetGraph(node.handle, &child)) return false;
    const auto inner = nodes_of(cupti, child);
    if (!inner || !std::all_of(inner->begin(), inner->end(), has_known_place)) return false;
    for (const Node& each : *inner) {
      ids.push_back(each.id);
      // The next ids could be those of its nodes, or those of the nodes beside it.
      if (each.type == CU_GRAPH_NODE_TYPE_GRAPH && &each != &inner->back()) return false;
    }
    if (!add_children(cupti, *inner, ids)) return false;
  }
  return true;
}

}  // namespace

std::vector<uint64_t> nodes_of_child_graphs(const Cupti& cupti, CUgraph graph) {
  const auto is_conditional = [](const Node& node) {
    return node.type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
  };
  std::vector<uint64_t> ids;
  // The body of a conditional node may take some of the ids.
  if (const auto nodes = nodes_of(cupti, graph);
      nodes && std::none_of(nodes->begin(), nodes->end(), is_conditional)) {
    add_children(cupti, *nodes, ids);
  }
  return ids;
}

}  // namespace gpufl
