#pragma once

#include <string>

#include "host/json.h"
#include "session/options.h"

namespace gpufl {

// Returns a name that the host's name, the pid and the start time make unique.
std::string capture_file_name(const Options& options, int64_t started_ns);
Json capture_file_header(const Options& options, const char* mode, const ClockAnchor& started);

}  // namespace gpufl
