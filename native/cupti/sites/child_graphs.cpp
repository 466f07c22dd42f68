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

// The types up to this one are the kernel, the copy and the fill.
bool is_work(const Node& node) { return node.type <= CU_GRAPH_NODE_TYPE_MEMSET; }

}  // namespace

std::vector<uint64_t> nodes_of_child_graphs(const Cupti& cupti, CUgraph graph) {
  std::vector<uint64_t> ids;
  for (const Node& node : nodes_of(cupti, graph).value_or(std::vector<Node>())) {
    if (node.type != CU_GRAPH_NODE_TYPE_GRAPH) continue;
    CUgraph child = nullptr;
    if (Driver::load().cuGraphChildGraphNodeGetGraph(node.handle, &child)) break;
    const auto inner = nodes_of(cupti, child);
    if (!inner || inner->empty() || !std::all_of(inner->begin(), inner->end(), is_work)) break;
    for (const Node& each : *inner) ids.push_back(each.id);
  }
  return ids;
}

}  // namespace gpufl
