#pragma once

#include "cupti/library/api.h"
#include "cupti/library/locate.h"
#include "host/json.h"

namespace gpufl {

// Returns what a capture would find here, under "driver", "devices" and "cupti". One that is
// missing has a "reason" and a "message" in place of its details.
inline Json probe(const CuptiSearch& search) {
  Json found;
  if (const auto failure = attempt(Driver::load)) return found.object("driver", describe(*failure));
  const Driver& driver = Driver::load();
  found.object("driver", Json().text("version", driver.version_text()).text("path", driver.path));

  if (const CUresult result = driver.cuInit(0U); result != CUDA_SUCCESS) {
    found.object(
        "devices",
        describe({"no_device", "The driver found no usable GPU (" + driver.error_name(result) +
                                   "). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."}));
  } else {
    found.object("devices", Json().list("list", driver.describe_devices()));
  }

  const auto failure = attempt([&] { found.object("cupti", Cupti::load(search).describe()); });
  return failure ? found.object("cupti", describe(*failure)) : found;
}

}  // namespace gpufl
