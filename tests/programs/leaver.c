/* leaver HOW: launches five kernels on the stand-in driver, and leaves at once in that way. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CALL(name, ...) ((int (*)())dlsym(driver, name))(__VA_ARGS__)
#define HOW(name) (strcmp(argv[1], name) == 0)

int main(int argc, char** argv) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void *context, *module, *kernel;
  CALL("cuInit", 0);
  CALL("cuCtxCreate_v2", &context, 0, 0);
  CALL("cuModuleLoadData", &module, "");
  CALL("cuModuleGetFunction", &kernel, module, "k");
  for (int turn = 0; turn < 5; ++turn) {
    CALL("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
  }
  char* variables[] = {"STATUS=7", NULL};
  if (HOW("_Exit")) _Exit(7);
  if (HOW("execl")) execl("/bin/sh", "sh", "-c", "exit $0", "7", NULL);
  if (HOW("execlp")) execlp("sh", "sh", "-c", "exit 7", NULL);
  if (HOW("execle")) execle("/bin/sh", "sh", "-c", "exit $STATUS", NULL, variables);
  if (HOW("signal") && signal(SIGINT, SIG_IGN) == SIG_DFL && signal(SIGINT, SIG_DFL) == SIG_IGN) {
    raise(SIGINT);
  }
  return argc;
}
