// Makes the calls of CUPTI that its arguments name, and then prints how many instructions the host
// spends on one launch. It counts them by single-stepping, so a busy machine gives the same number.
#include <cupti.h>
#include <signal.h>
#include <x86intrin.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

__global__ void empty() {}

namespace {

volatile sig_atomic_t instructions = 0;
CUpti_SubscriberHandle handle;

void check(int error) {
  if (!error) return;
  std::printf("CUDA or CUPTI gave error %d\n", error);
  std::exit(1);
}

void launch() {
  for (int done = 0; done < 100; ++done) empty<<<1, 1>>>();
  check(cudaDeviceSynchronize());
}

// With this flag, the processor raises SIGTRAP after each instruction.
__attribute__((noinline)) void set_trap_flag(bool on) {
  constexpr unsigned long long flag = 1 << 8;
  __writeeflags(on ? __readeflags() | flag : __readeflags() & ~flag);
}

// Now and then a launch also takes a new buffer, so the least of several counts is the usual one.
int count_a_launch() {
  signal(SIGTRAP, [](int) { instructions = instructions + 1; });
  int least = INT32_MAX;
  for (int tried = 0; tried < 4; ++tried) {
    instructions = 0;
    set_trap_flag(true);
    empty<<<1, 1>>>();
    set_trap_flag(false);
    least = std::min(least, int{instructions});
  }
  return least;
}

void switch_callbacks(uint32_t on) {
  check(cuptiEnableCallback(on, handle, CUPTI_CB_DOMAIN_DRIVER_API,
                            CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
  check(cuptiEnableCallback(on, handle, CUPTI_CB_DOMAIN_RUNTIME_API,
                            CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000));
}

void switch_records(bool on, std::initializer_list<CUpti_ActivityKind> kinds) {
  const auto lend = [](uint8_t** buffer, size_t* size, size_t* max_records) {
    *buffer = static_cast<uint8_t*>(std::malloc(*size = 1 << 20));
    *max_records = 0;
  };
  const auto drop = [](CUcontext, uint32_t, uint8_t* buffer, size_t, size_t) { std::free(buffer); };
  if (on) check(cuptiActivityRegisterCallbacks(lend, drop));
  for (const auto kind : kinds) check(on ? cuptiActivityEnable(kind) : cuptiActivityDisable(kind));
  if (!on) check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
}

void ignore(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

constexpr auto kernels = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, copies = CUPTI_ACTIVITY_KIND_MEMCPY,
               driver = CUPTI_ACTIVITY_KIND_DRIVER, runtime = CUPTI_ACTIVITY_KIND_RUNTIME;

const std::map<std::string, std::function<void()>> actions{
    {"launch", launch},
    {"subscribe", [] { check(cuptiSubscribe(&handle, ignore, nullptr)); }},
    {"unsubscribe", [] { check(cuptiUnsubscribe(handle)); }},
    {"+callbacks", [] { switch_callbacks(1); }},
    {"-callbacks", [] { switch_callbacks(0); }},
    {"+domains", [] { check(cuptiEnableAllDomains(1, handle)); }},
    {"-domains", [] { check(cuptiEnableAllDomains(0, handle)); }},
    {"+kernels", [] { switch_records(true, {kernels}); }},
    {"-kernels", [] { switch_records(false, {kernels}); }},
    {"+copies", [] { switch_records(true, {copies}); }},
    {"-copies", [] { switch_records(false, {copies}); }},
    {"+calls", [] { switch_records(true, {driver, runtime}); }},
    {"-calls", [] { switch_records(false, {driver, runtime}); }},
    {"finalize", [] { check(cuptiFinalize()); }},
};

}  // namespace

int main(int count, char** words) {
  for (int index = 1; index < count; ++index) actions.at(words[index])();
  launch();
  std::printf("%d\n", count_a_launch());
  check(cudaDeviceSynchronize());
}
