#pragma once

#include <memory>
#include <string>

#include "cupti/callbacks/subscription.h"
#include "format/writer.h"

namespace gpufl {

// Detaches CUPTI with cuptiFinalize, which is the only way to end what it costs each launch. That
// call can crash a thread that is inside CUDA, and can make a graph fault the GPU at its next
// replay. So it is made only on request, in a process in which no graph has been seen, when the GPU
// is idle and no other thread has just launched.
class Detachment {
 public:
  // Tracing must be off, and none of our threads may call CUPTI while this lives. `held` must have
  // watched launches ever since CUPTI was attached, and gets a new listener.
  Detachment(const Cupti& cupti, Writer& writer, Subscription& held);
  // Cancels the attempts, unless CUPTI has already been detached.
  ~Detachment();
  Detachment(const Detachment&) = delete;
  Detachment& operator=(const Detachment&) = delete;

  // Detaches on the calling thread. Use it when the host is waiting for us.
  void now();
  // Leaves it to the thread that launches next, which is the one thread known to be outside CUDA.
  void at_next_launch();

  static void note_refusal(Writer& writer, const std::string& cause);

 private:
  class Attempts;

  Subscription& held_;
  const std::shared_ptr<Attempts> attempts_;
};

}  // namespace gpufl
