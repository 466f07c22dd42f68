#include "callsites/call_site.h"

#include "callsites/torch/operators/observer.h"

namespace gpufl {

void follow_call_sites(Following wanted) { follow_operators(wanted.operators); }

void poll_call_sites() { poll_operators(); }

StackId current_call_site() { return with_operators(StackId::empty); }

void note_work_launched() { note_work_of_operators(); }

}  // namespace gpufl
