#include "callsites/call_site.h"

#include "callsites/native/native_stack.h"
#include "callsites/nvtx/xla.h"
#include "callsites/python/cpython/interpreter.h"
#include "callsites/python/stacks.h"
#include "callsites/torch/autograd.h"
#include "callsites/torch/inductor.h"
#include "callsites/torch/operators/observer.h"

namespace gpufl {
namespace {

// Returns the stack without its operators. An autograd node hands this on to its backward work.
StackId program_stack() {
  const Backward backward = current_backward();
  StackId stack = python_stack(backward.stack, backward.waiting_frame);
  watch_for_compiled_code(stack);
  if (xla::in_instruction()) return xla::with_instruction(stack);
  if (stack == StackId::empty) stack = xla::autotuning_stack();
  return stack == StackId::empty ? native_stack() : stack;
}

}  // namespace

void prepare_call_sites(const std::string& directory) {
  xla::want_stacks();
  python::look_for_interpreter();
  store_origins_in(directory);
}

void follow_call_sites(Following wanted) {
  find_autograd(program_stack);
  follow_autograd(wanted.stacks);
  follow_compiled_code(wanted.stacks);
  follow_operators(wanted.operators);
}

void poll_call_sites() {
  python::look_for_interpreter();
  find_autograd(program_stack);
  poll_operators();
}

StackId current_call_site() { return with_operators(program_stack()); }

void note_work_launched() { note_work_of_operators(); }

}  // namespace gpufl
