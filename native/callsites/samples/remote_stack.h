#pragma once

#include <pthread.h>

#include <vector>

#include "callsites/python/code_cache.h"

namespace gpufl::python {

// Reads the Python stack of another thread while that runs on. Every read goes through the kernel,
// and nothing of Python's is called, so the thread and the interpreter may end at any moment.
//
// A running thread changes its frames under the reader. So they are read three to five times, and a
// stack has only the outer frames that all readings share. Not thread-safe.
class RemoteStacks {
 public:
  struct Link {
    Address frame, code;
    int64_t instruction;
    uint8_t owner;
  };
  using Chain = std::vector<Link>;  // The outermost frame comes first.

  // A thread, with what was last read of it.
  struct Target {
    Address state = 0;
    pthread_t id{};
    Chain chain;  // It is empty unless all of it stood still, and `stack` has all of it.
    StackId stack = StackId::empty;
  };

  // Sets `target.stack`, which is empty if the thread runs no Python or its frames were torn.
  void read(const Interpreter& python, Target& target);

 private:
  size_t name_frames(const Interpreter& python, size_t count);

  CallTree& tree_ = CallTree::of_process();
  CodeCache codes_;
  Chain chain_, again_;
  std::vector<FrameId> frames_;  // One for each link, and `lost` for a link that Python hides.
};

// Returns whether the interpreter of the thread that has this state is collecting garbage.
bool is_collecting(const Interpreter& python, Address state);

}  // namespace gpufl::python
