#pragma once

#include <cstdint>
#include <vector>

#include "cupti/library/api.h"

namespace gpufl {

// At instantiation, the driver moves the nodes of child graphs into the executable graph, where
// they get the ids after its own. No callback gives those ids. This returns the ids that the nodes
// have in `graph`, in the order in which they are moved, as far as that order is known.
std::vector<uint64_t> nodes_of_child_graphs(const Cupti& cupti, CUgraph graph);

}  // namespace gpufl
