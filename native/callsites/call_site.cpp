#include "callsites/call_site.h"

namespace gpufl {

void follow_call_sites(Following) {}

void poll_call_sites() {}

StackId current_call_site() { return StackId::empty; }

}  // namespace gpufl
