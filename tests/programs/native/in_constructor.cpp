// As a library, it has another thread make the process's first launch while its constructor holds
// the loader's lock. As a program, it loads that library.
#include <pthread.h>

#include "launch.h"

#ifdef LIBRARY
static int (*launch)(...), (*use)(void*);
static void* context;

static void* work(void* function) {
  use(context);
  launch(function, 1, 1, 1, 1, 1, 1, 0L, 0L, 0L, 0L);  // @work
  return nullptr;
}

[[gnu::constructor]] static void await_launch() {
  void *function = kernel("k"), *driver = dlopen("libcuda.so.1", RTLD_NOW);
  DRIVER("cuCtxGetCurrent", &context);
  launch = reinterpret_cast<decltype(launch)>(dlsym(driver, "cuLaunchKernel"));
  use = reinterpret_cast<decltype(use)>(dlsym(driver, "cuCtxSetCurrent"));
  pthread_t thread;
  pthread_create(&thread, nullptr, work, function);
  timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += 10;
  if (pthread_timedjoin_np(thread, nullptr, &deadline)) abort();
}
#else
int main(int, char** argv) {
  kernel("unused");
  return !dlopen(argv[1], RTLD_NOW);
}
#endif
