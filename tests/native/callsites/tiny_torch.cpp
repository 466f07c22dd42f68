// As much of a libtorch_cpu.so as gpufl redirects. Like PyTorch with a GPU, it runs each node on a
// thread of its own. With SHIFTED in the environment, its nodes have one more field at their start.
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <thread>

namespace at {
namespace sequence_number {
uint64_t get_and_increment() {
  static thread_local uint64_t next = 0;
  return next++;
}
}  // namespace sequence_number

struct RecordFunction {
  static uint64_t currentThreadId();
};
uint64_t RecordFunction::currentThreadId() { return 1; }
}  // namespace at

namespace torch::autograd {

struct GraphTask {
  void (*work)();
};
struct InputBuffer {};
struct ReadyQueue {};

struct Node : std::enable_shared_from_this<Node> {
  Node() {
    uint64_t* first = fields + (std::getenv("SHIFTED") ? 1 : 0);
    first[0] = at::sequence_number::get_and_increment();
    first[3] = at::RecordFunction::currentThreadId();
  }
  virtual ~Node() = default;
  uint64_t fields[8]{};
};
struct TinyBackward : Node {};

thread_local int task_id = -1;
int get_current_graph_task_id() { return task_id; }

struct Engine {
  std::shared_ptr<int> execute_with_graph_task(const std::shared_ptr<GraphTask>&,
                                               std::shared_ptr<Node>, InputBuffer&&);
  void evaluate_function(std::shared_ptr<GraphTask>&, Node*, InputBuffer&,
                         const std::shared_ptr<ReadyQueue>&);
};

void Engine::evaluate_function(std::shared_ptr<GraphTask>& task, Node*, InputBuffer&,
                               const std::shared_ptr<ReadyQueue>&) {
  task->work();
}

std::shared_ptr<int> Engine::execute_with_graph_task(const std::shared_ptr<GraphTask>& task,
                                                     std::shared_ptr<Node> root,
                                                     InputBuffer&& inputs) {
  std::thread([&, own = task]() mutable {
    task_id = 0;
    evaluate_function(own, root.get(), inputs, nullptr);
  }).join();
  return std::make_shared<int>(7);
}

// Makes so many nodes, and returns the first.
extern "C" Node* forward(int count) {
  Node* first = new TinyBackward;
  while (--count > 0) TinyBackward{};
  return first;
}

extern "C" int backward(Node* node, void (*work)()) {
  const auto task = std::make_shared<GraphTask>(GraphTask{work});
  return *Engine().execute_with_graph_task(task, std::shared_ptr<Node>(node), {});
}

}  // namespace torch::autograd
