#pragma once

#include "cupti/library/locate.h"
#include "host/json.h"

namespace gpufl {

// Returns what a capture would find here, under "driver", "devices" and "cupti". One that is
// missing has a "reason" and a "message" in place of its details.
Json probe(const CuptiSearch& search);

}  // namespace gpufl
