#include "callsites/python/stacks.h"

#include <pthread.h>

#include <atomic>

#include "callsites/python/raw_frame.h"
#include "callsites/python/walker.h"
#include "host/sharded.h"

namespace gpufl {
namespace python {
namespace {

constexpr size_t max_threads = 1 << 16;

// Plain loads are used only once a walk through the kernel has borne the layout out.
std::atomic<bool> has_walked{false};

// The calling thread's innermost frame, and the way in which it may be read.
struct Start {
  Address frame = 0;
  Memory memory = Memory::direct();
};

bool is_listed(const Interpreter& python, Memory& memory, Address thread) {
  const Address interpreter = python.main_interpreter();
  Address each = interpreter ? python.first_thread(interpreter) : 0;
  for (size_t count = 0; each && each != thread && count < max_threads; ++count) {
    each = memory.read(each + offset::next_thread);
  }
  return each == thread;
}

Start checked_start(const Interpreter& python, Address thread) {
  Memory memory = Memory::checked();
  const bool is_own = memory.read<pthread_t>(thread + python.layout.thread.id) == pthread_self();
  const Address frame = memory.read(frame_slot_of(python.layout, memory, thread));
  if (python.is_finalizing()) {
    if (!is_own || !is_listed(python, memory, thread)) return {};
  } else if (!is_own) {
    distrust_interpreter(python);
    return {};
  }
  return {frame, std::move(memory)};
}

// Python's shutdown frees the states of daemon threads while they run, though not their frames. So
// what was read from a state is followed only if the shutdown had not begun by then.
Start own_start(const Interpreter& python) {
  const Address thread = python.this_thread();
  if (!thread) return {};
  if (!has_walked || python.is_finalizing()) return checked_start(python, thread);
  Start start;
  const Address slot = frame_slot_of(python.layout, start.memory, thread);
  if (!python.is_finalizing()) start.frame = start.memory.read(slot);
  if (python.is_finalizing()) return checked_start(python, thread);
  return start;
}

StackId own_stack(const Interpreter& python, StackId outer, Address boundary) {
  Start start = own_start(python);
  if (start.frame == 0 || start.frame == boundary) return outer;
  // Walkers are not thread_local, since a thread can launch after its destructors have run, and
  // since a program that starts threads for every step would always meet empty caches.
  const auto stack = per_process<Sharded<Walker>>().with_own([&](Walker& walker) {
    return walker.walk(python, start.memory, outer, start.frame, boundary);
  });
  if (stack) {
    if (!has_walked) has_walked = true;
    return *stack;
  }
  if (has_walked) {
    CallTree::of_process().note_gap(
        "Some work has no stack, since Python's frames could not be read. Please report this.");
  } else {
    distrust_interpreter(python);
  }
  return StackId::lost;
}

}  // namespace
}  // namespace python

const void* innermost_python_frame() {
  const python::Interpreter* interpreter = python::known_interpreter();
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return interpreter ? reinterpret_cast<void*>(python::own_start(*interpreter).frame) : nullptr;
}

StackId python_stack(StackId outer, const void* inside) {
  const python::Interpreter* interpreter = python::known_interpreter();
  if (!interpreter) return outer;
  return python::own_stack(*interpreter, outer, reinterpret_cast<python::Address>(inside));
}

}  // namespace gpufl
