#pragma once

#include <string>

#include "cupti/library/api.h"

namespace gpufl {

// Turns a copy of a buffer that CUPTI still holds into one that reads like a delivered buffer, in
// which pending work has times of 0. False if it has no pending work.
//
// CUPTI writes each record in place at the launch, and sets the top bit of its kind until the times
// are in. No header says so; 12.9, 13.0 and 13.5 all do it.
bool reveal_pending_records(const Cupti& cupti, std::string& buffer);

}  // namespace gpufl
