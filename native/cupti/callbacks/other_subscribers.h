#pragma once

#include <functional>

#include "cupti/library/api.h"

namespace gpufl {

// Has `give_way` called whenever another tool in the process is about to subscribe, on that tool's
// thread. CUPTI would refuse it while we hold the subscription, and some tools then fail their job.
void before_others_subscribe(const Cupti& cupti, std::function<void()> give_way);

// Waits for a call that is under way.
void stop_giving_way();

}  // namespace gpufl
