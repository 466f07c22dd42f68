#pragma once

#include <memory>
#include <string>

#include "cupti/callbacks/subscription.h"
#include "format/writer.h"

namespace gpufl {

// Takes CUPTI out of the process, which is the only end to what it costs each launch. That can
// crash a thread that is inside CUDA, and it can leave a graph to fault the GPU at its next replay.
// So it is done only on request, in a process that has shown no graph, when the GPU is idle and no
// other thread has just launched.
class Detachment {
 public:
  // Tracing must be off, and none of our threads may call CUPTI while this lives. `held` must have
  // watched launches ever since CUPTI was attached, and gets a new listener.
  Detachment(const Cupti& cupti, Writer& writer, Subscription& held);
  // Gives up, unless it has happened.
  ~Detachment();
  Detachment(const Detachment&) = delete;
  Detachment& operator=(const Detachment&) = delete;

  // For when the host is waiting for us.
  void now();
  // For when it is not: the thread that launches next does it, since that one is then not in CUDA.
  void at_next_launch();

  static void note_refusal(Writer& writer, const std::string& cause);

 private:
  class Attempts;

  Subscription& held_;
  const std::shared_ptr<Attempts> attempts_;
};

}  // namespace gpufl
