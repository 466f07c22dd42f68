#pragma once

#include <string>
#include <vector>

#include "passes/pass.h"

namespace gpufl {

// Returns a plan for each distinct name, in the order given, or for the default pass if there is no
// name. Throws invalid_option for an unknown pass, for passes that cannot share a run, and for a
// bad option of any pass, chosen or not.
std::vector<PassPlan> plan_passes(std::vector<std::string> names, Settings settings);

}  // namespace gpufl
