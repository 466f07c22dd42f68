#pragma once

#include "cupti/library/locate.h"
#include "host/json.h"

namespace gpufl {

// What a capture would find here: "driver", "devices" and "cupti", each with a "reason" and a
// "message" in place of its details when it is missing.
Json probe(const CuptiSearch& search);

}  // namespace gpufl
