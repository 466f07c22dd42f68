// stacks PLUGIN...: launches a kernel from each kind of stack. A comment with @ names its line.
#include <alloca.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "launch.h"

APART void leaf(const char* name) {
  LAUNCH(name);  // @leaf
}

static inline __attribute__((always_inline)) void inlined() {
  LAUNCH("inlined");  // @inlined
}

namespace frames {
APART static void of_any_size(int bytes) {
  static_cast<volatile char*>(alloca(bytes))[0] = 1;
  leaf("alloca");  // @alloca
  STAY;
}

template <int alignment>
APART void realigned(int bytes, int, int, int, int, int, int on_the_stack) {
  alignas(alignment) volatile char aligned[alignment];
  aligned[0] = static_cast<volatile char*>(alloca(bytes))[0] = on_the_stack;
  if (aligned[0] == 0) LAUNCH("realigned");  // @realigned
}
}  // namespace frames

APART void second_jump(const char* name) {
  leaf(name);  // @second_jump
}
APART void first_jump() {
  second_jump("tail_calls");  // @first_jump
}
APART void other_jump() { leaf("not_launched"); }
APART void either_jump(bool first) { first ? second_jump("ambiguous") : other_jump(); }

APART void recurse(int depth, const char* name) {
  depth ? recurse(depth - 1, name) : leaf(name);  // @recurse
  STAY;
}

void handler(int) {
  leaf("signal");  // @handler
  STAY;
}

APART void from_signal() {
  static char stack[1 << 20];
  const stack_t other{stack, 0, sizeof stack};
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_ONSTACK;
  sigaltstack(&other, nullptr);
  sigaction(SIGUSR1, &action, nullptr);
  raise(SIGUSR1);  // @raise
  STAY;
}

void fiber() {
  leaf("fiber");  // @fiber
  STAY;
}

APART void from_fiber() {
  constexpr size_t bytes = 1 << 20, guard = 1 << 16;
  static ucontext_t back, own;
  static bool has_run;
  void* stack = mmap(nullptr, bytes + guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(stack, bytes, PROT_READ | PROT_WRITE);
  getcontext(&own);
  own.uc_stack = {stack, 0, bytes};
  own.uc_link = &back;
  makecontext(&own, fiber, 0);
  getcontext(&back);
  if (has_run) return;
  has_run = true;
  setcontext(&own);
}

// This code has no unwind tables, and calls its second argument.
APART void from_generated_code() {
#if defined(__x86_64__)
  const char code[] = "\x55\x31\xED\xFF\xD6\x5D\xC3";
#else
  const unsigned code[] = {0xA9BF7BFD, 0xD63F0020, 0xA8C17BFD, 0xD65F03C0};
#endif
  void* page = mmap(nullptr, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  mprotect(page, 4096, PROT_READ | PROT_EXEC);
  reinterpret_cast<void (*)(const char*, void (*)(const char*))>(page)("generated", leaf);
}

#if defined(__x86_64__)
// Its tables claim a frame that reaches far beyond the stack.
extern "C" void lying(const char*, void (*)(const char*));
asm(".text; .globl lying; lying: .cfi_startproc; push %rax; .cfi_def_cfa_offset 0x70000000;"
    "call *%rsi; pop %rax; ret; .cfi_endproc");
#else
extern "C" void lying(const char*, void (*)(const char*));
asm(".text; .globl lying; lying: .cfi_startproc; str x30, [sp, -16]!; .cfi_offset 30, -16;"
    ".cfi_def_cfa_offset 0x70000000; blr x1; ldr x30, [sp], 16; ret; .cfi_endproc");
#endif

// One thread holds the loader's lock until another has launched from a new place.
sem_t locked, launched;
void* beside_the_loader(void*) {
  void* function = kernel("thread");
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto launch = reinterpret_cast<int (*)(...)>(dlsym(driver, "cuLaunchKernel"));
  launch(kernel("warm_up"), 1, 1, 1, 1, 1, 1, 0L, 0L, 0L, 0L);
  sem_post(&launched);
  sem_wait(&locked);
  launch(function, 1, 1, 1, 1, 1, 1, 0L, 0L, 0L, 0L);  // @thread
  sem_post(&launched);
  return nullptr;
}

APART void from_thread() {
  pthread_t thread;
  sem_init(&locked, 0, 0);
  sem_init(&launched, 0, 0);
  pthread_create(&thread, nullptr, beside_the_loader, nullptr);
  sem_wait(&launched);
  const auto hold = [](dl_phdr_info*, size_t, void*) {
    sem_post(&locked);
    return sem_wait(&launched) + 1;
  };
  dl_iterate_phdr(hold, nullptr);
  pthread_join(thread, nullptr);
}

int main(int argc, char** argv) {
  inlined();                                       // @main_inlined
  frames::of_any_size(1000);                       // @main_alloca
  frames::realigned<256>(1000, 0, 0, 0, 0, 0, 0);  // @main_realigned
  first_jump();                                    // @main_tail_calls
  either_jump(true);                               // @main_ambiguous
  recurse(1000, "deep");                           // @main_deep
  recurse(5000, "deeper");
  from_signal();  // @main_signal
  from_fiber();
  from_generated_code();
  lying("lying", leaf);
  from_thread();
  for (int at = 1; at < argc; ++at) {
    void* plugin = dlopen(argv[at], RTLD_NOW);
    void* run = dlsym(plugin, "run");
    char name[20];
    snprintf(name, sizeof name, "plugin%d", at);
    printf("%p\n", run);
    reinterpret_cast<void (*)(const char*)>(run)(name);  // @main_plugin
    dlclose(plugin);
  }
  DRIVER("cuCtxSynchronize");  // @main_sync
  return 0;
}
