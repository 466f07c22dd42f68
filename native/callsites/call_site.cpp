#include "callsites/call_site.h"

#include "callsites/native/native_stack.h"
#include "callsites/python/interpreter.h"
#include "callsites/python/stacks.h"
#include "callsites/torch/operators/observer.h"

namespace gpufl {

void follow_call_sites(Following wanted) { follow_operators(wanted.operators); }

void poll_call_sites() {
  python::look_for_interpreter();
  poll_operators();
}

StackId current_call_site() {
  StackId stack = python_stack(StackId::empty);
  if (stack == StackId::empty) stack = native_stack();
  return with_operators(stack);
}

void note_work_launched() { note_work_of_operators(); }

}  // namespace gpufl
