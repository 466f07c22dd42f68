/* A library with a copy of NVTX, as PyTorch has. It gives Python each form of range. */
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

int push(const char* name) { return nvtxRangePushA(name); }
int push_wide(const wchar_t* name) { return nvtxRangePushW(name); }
int pop(void) { return nvtxRangePop(); }
unsigned begin(const char* name) { return (unsigned)nvtxRangeStartA(name); }
void end(unsigned id) { nvtxRangeEnd(id); }

static nvtxDomainHandle_t domain(void) {
  static nvtxDomainHandle_t made;
  return made ? made : (made = nvtxDomainCreateA("library"));
}

int push_in_domain(const char* name) {
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain(), name);
  nvtxMarkA("no range");
  return nvtxDomainRangePushEx(domain(), &event);
}
int pop_in_domain(void) { return nvtxDomainRangePop(domain()); }
int pop_with_payload(void) { return nvtxRangePopPayload(domain(), NULL, 0); } /* as NCCL does */

/* Like many programs' handlers, this one is not async-signal-safe. */
static void leave(int number) { exit(number - SIGALRM); }

void mark_until_alarm(void) {
  signal(SIGALRM, leave);
  ualarm(20000, 0);
  for (;;) nvtxRangePushA("spin"), nvtxRangePop();
}
