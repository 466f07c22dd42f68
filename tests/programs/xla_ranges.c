/* A library that makes the NVTX calls of XLA, with the texts that it is given. */
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>

static nvtxDomainHandle_t domain(void) {
  static nvtxDomainHandle_t made;
  return made ? made : (made = nvtxDomainCreateA("TSL"));
}

nvtxStringHandle_t register_text(const char* text) {
  return nvtxDomainRegisterStringA(domain(), text);
}

void push(nvtxStringHandle_t title, nvtxStringHandle_t hlo) {
  static uint64_t schema;
  const nvtxPayloadSchemaEntry_t entries[] = {
      {0, NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE, "HLO"}, {0}};
  const nvtxPayloadSchemaAttr_t attributes = {
      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES, NULL,
      NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, 0, entries};
  if (!schema) schema = nvtxPayloadSchemaRegister(domain(), &attributes);
  const nvtxPayloadData_t payload = {schema, sizeof hlo, &hlo};
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = title;
  event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  event.reserved0 = 1;
  event.payload.ullValue = (uintptr_t)&payload;
  nvtxDomainRangePushEx(domain(), &event);
}

void push_text(const char* title) {
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = title;
  nvtxDomainRangePushEx(domain(), &event);
}

void pop(void) { nvtxDomainRangePop(domain()); }

typedef struct {
  int (*use)(void* context);
  void* context;
  int (*launch)(void* kernel, int, int, int, int, int, int, int, void*, void** arguments, void*);
  void* kernel;
  const char* title;
} Launch;

static void* launch_after_a_range(void* given) {
  const Launch* own = given;
  uint64_t duration_ns = 0;
  void* arguments[] = {&duration_ns};
  push_text(own->title);
  pop();
  own->use(own->context);
  own->launch(own->kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
  return NULL;
}

void launch_on_a_thread(void* use, void* context, void* launch, void* kernel, const char* title) {
  Launch given = {use, context, launch, kernel, title};
  pthread_t thread;
  pthread_create(&thread, NULL, launch_after_a_range, &given);
  pthread_join(thread, NULL);
}
