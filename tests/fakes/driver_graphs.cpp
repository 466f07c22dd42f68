// The stand-in driver's graphs. Each is a plain list of nodes, a child graph's among them.
//
//   FAKE_TRANSFER_KERNELS=1   a graph's copies and fills run as the driver's own kernels
#include <utility>

#include "driver_parts.h"

using namespace fake;

namespace {

void run_as_kernel(Work& work) {
  static auto* code = new CUmod_st{0, ""};
  const char* name = work.kind == CUPTI_ACTIVITY_KIND_MEMSET ? "memset32" : "memcpy32_post";
  work.function = new CUfunc_st{name, false, false, code, name};
  work.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
}

CUresult instantiate(CUgraphExec* made, CUgraph graph) {
  const Hooks* hooks = driver().hooks;
  *made = new CUgraphExec_st{{}, ++driver().ids, hooks && hooks->counts(current())};
  for (CUgraphNode node : graph->nodes) {
    CUgraphNode_st clone = *node;
    if (!clone.work.function && setting("FAKE_TRANSFER_KERNELS", 0)) run_as_kernel(clone.work);
    (*made)->nodes.push_back(make_node(clone, (*made)->id, (*made)->nodes.size()));
    if (hooks && !clone.nested) {
      hooks->node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, (*made)->nodes.back(), node);
    }
  }
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  ENTER();
  return give(graph, new CUgraph_st{{}, false, ++driver().ids});
}
CUresult cuGraphAddChildGraphNode(CUgraphNode*, CUgraph graph, const CUgraphNode*, size_t,
                                  CUgraph child) {
  ENTER();
  for (CUgraphNode node : child->nodes) {
    graph->nodes.push_back(make_node({node->work, 0, true}, graph->id, graph->nodes.size()));
  }
  return CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* made, CUgraph graph, unsigned long long) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuGraphInstantiateWithFlags), cuGraphInstantiateWithFlags_params{made, graph},
                [&](uint32_t) { return instantiate(made, graph); });
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo*) {
  ENTER_WITH_CONTEXT();
  if (graph->nodes.size() != executable->nodes.size()) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  return traced(
      CBID(cuGraphExecUpdate_v2), cuGraphExecUpdate_v2_params{executable, graph}, [&](uint32_t) {
        for (size_t at = 0; at < graph->nodes.size(); ++at) {
          Work& work = executable->nodes[at]->work;
          const Work before = std::exchange(work, graph->nodes[at]->work);
          work.graph = before.graph, work.node = before.node;
          if (const Hooks* hooks = driver().hooks) {
            hooks->node(CUPTI_CBID_RESOURCE_GRAPH_NODE_SET_PARAMS, executable->nodes[at], nullptr);
          }
        }
        return CUDA_SUCCESS;
      });
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuGraphLaunch), cuGraphLaunch_params{executable, stream}, [&](uint32_t id) {
    for (CUgraphNode node : executable->nodes) {
      if (executable->patchable && node->work.function) prepare(node->work.function);
      submit(node->work, stream, id);
    }
    return CUDA_SUCCESS;
  });
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  ENTER();
  if (nodes) std::copy_n(graph->nodes.begin(), std::min(*count, graph->nodes.size()), nodes);
  return give(count, graph->nodes.size());
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  ENTER();
  return give(type, node->work.function ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_MEMCPY);
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params) {
  ENTER();
  const Work& work = node->work;
  return give(params,
              CUDA_KERNEL_NODE_PARAMS{work.function, work.grid[0], work.grid[1], work.grid[2],
                                      work.block[0], work.block[1], work.block[2]});
}

}  // extern "C"
