/* A library that sends marks and each form of payload through NVTX. */
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#define TYPE(name) NVTX_PAYLOAD_ENTRY_TYPE_##name
#define FLAG(name) NVTX_PAYLOAD_ENTRY_FLAG_##name
#define COUNT(array) (sizeof(array) / sizeof *(array))

static nvtxDomainHandle_t domain(void) {
  static nvtxDomainHandle_t made;
  return made ? made : (made = nvtxDomainCreateA("library"));
}

static nvtxEventAttributes_t named(const char* name) {
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  return event;
}

static nvtxEventAttributes_t carrying(const char* name, const nvtxPayloadData_t* payload) {
  nvtxEventAttributes_t event = named(name);
  event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  event.reserved0 = 1;
  event.payload.ullValue = (uintptr_t)payload;
  return event;
}

static uint64_t schema(const nvtxPayloadSchemaEntry_t* entries, size_t count, size_t bytes,
                       uint64_t id) {
  nvtxPayloadSchemaAttr_t attributes = {
      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE |
      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID};
  attributes.type = bytes ? NVTX_PAYLOAD_SCHEMA_TYPE_STATIC : NVTX_PAYLOAD_SCHEMA_TYPE_DYNAMIC;
  attributes.entries = entries;
  attributes.numEntries = count;
  attributes.payloadStaticSize = bytes;
  attributes.schemaId = id;
  return nvtxPayloadSchemaRegister(domain(), &attributes);
}

/* Returns a copy that ends where a page without access begins, so that an overrun is a crash. */
static void* at_the_edge(const void* data, size_t bytes) {
  enum { most_page_bytes = 1 << 16 };
  char* pages =
      mmap(0, 2 * most_page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + most_page_bytes, most_page_bytes, PROT_NONE);
  return memcpy(pages + most_page_bytes - bytes, data, bytes);
}

static void mark_with(const char* name, uint64_t id, const void* data, size_t bytes) {
  const nvtxPayloadData_t payload = {id, bytes, at_the_edge(data, bytes)};
  const nvtxEventAttributes_t event = carrying(name, &payload);
  nvtxDomainMarkEx(domain(), &event);
}

void mark(const char* name) { nvtxMarkA(name); }

void mark_number(const char* name, int type, uint64_t bits) {
  nvtxEventAttributes_t event = named(name);
  event.payloadType = type;
  event.payload.ullValue = bits;
  nvtxMarkEx(&event);
}

/* The next three do as NCCL does: static ids, an enum, and a payload that comes with the pop. */
typedef struct {
  uint64_t communicator;
  size_t bytes;
  int root, operation;
} Reduction;
enum { enum_id = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, reduction_id };

void register_reduction(void) {
  const nvtxPayloadEnum_t labels[] = {{"Sum", 0}, {"Max", 2}};
  const nvtxPayloadEnumAttr_t attributes = {
      NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES |
          NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE | NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID,
      NULL,
      labels,
      COUNT(labels),
      sizeof(int),
      enum_id};
  nvtxPayloadEnumRegister(domain(), &attributes);
  const nvtxPayloadSchemaEntry_t entries[] = {
      {0, TYPE(UINT64), "communicator"},
      {0, TYPE(SIZE), "bytes", NULL, 0, offsetof(Reduction, bytes)},
      {0, TYPE(INT), "root", NULL, 0, offsetof(Reduction, root)},
      {0, enum_id, "operation", NULL, 0, offsetof(Reduction, operation)}};
  schema(entries, COUNT(entries), sizeof(Reduction), reduction_id);
}

void reduce(const char* name, size_t bytes, int operation) {
  const Reduction reduction = {UINT64_MAX - 1, bytes, -1, operation};
  const nvtxPayloadData_t payload = {reduction_id, sizeof reduction, &reduction};
  const nvtxEventAttributes_t event = carrying(name, &payload);
  nvtxDomainRangePushEx(domain(), &event);
  nvtxDomainRangePop(domain());
}

void reduce_with_pop(void) {
  const Reduction reduction = {7, 8, 9, 0};
  const nvtxPayloadData_t data = {reduction_id, sizeof reduction, &reduction};
  const nvtxEventAttributes_t event = named("popped");
  nvtxDomainRangePushEx(domain(), &event);
  nvtxRangePopPayload(domain(), &data, 1);
}

void mark_layouts(void) {
  const nvtxPayloadSchemaEntry_t inner[] = {{0, TYPE(INT8), "a"}, {0, TYPE(DOUBLE), "b"}};
  struct {
    char hidden;
    struct {
      int8_t a;
      double b;
    } inner;
    short pair[2];
    char label[3];
    const char *pointer, *wild;
    nvtxStringHandle_t handle;
    const char* message;
  } fixed = {1,
             {-2, 0.5},
             {3, -4},
             {'a', 'b', 'c'},
             at_the_edge("edge", 5),
             (char*)8,
             nvtxDomainRegisterStringA(domain(), "kept"),
             "from the payload"};
  const nvtxPayloadSchemaEntry_t entries[] = {
      {FLAG(HIDE), TYPE(CHAR), "hidden"},
      {0, schema(inner, COUNT(inner), sizeof fixed.inner, 0), "inner"},
      {FLAG(ARRAY_FIXED_SIZE), TYPE(SHORT), "pair", NULL, 2},
      {0, TYPE(CSTRING), "label", NULL, 3},
      {FLAG(POINTER), TYPE(CSTRING), "pointer"},
      {0, TYPE(CSTRING), "wild"},
      {0, TYPE(NVTX_REGISTERED_STRING_HANDLE), "handle"},
      {FLAG(EVENT_MESSAGE), TYPE(CSTRING), "message"}};
  const nvtxPayloadData_t data = {schema(entries, COUNT(entries), sizeof fixed, 0), SIZE_MAX,
                                  at_the_edge(&fixed, sizeof fixed)};
  nvtxMarkPayload(domain(), &data, 1);

  const nvtxPayloadSchemaEntry_t varying[] = {
      {FLAG(ARRAY_ZERO_TERMINATED), TYPE(CSTRING), "text"},
      {0, TYPE(UINT8), "count"},
      {FLAG(ARRAY_LENGTH_INDEX), TYPE(UINT8), "items", NULL, 1},
      {0, TYPE(UINT8), "last"}};
  const uint64_t id = schema(varying, COUNT(varying), 0, 0);
  mark_with("dynamic", id, "hi\0\2\5\6\7", 7);
  mark_with("overlong count", id, "hi\0\377\5\6\7", 7);
  mark_with("unterminated", id, "hi", 2);
  mark_with("short", reduction_id, &(Reduction){1, 2}, 12);
  mark_with("unknown schema", reduction_id + 99, "x", 1);
  mark_with("text", TYPE(CSTRING), "plain", 5);

  enum { circular_id = reduction_id + 1 };
  const nvtxPayloadSchemaEntry_t circular[] = {
      {FLAG(ARRAY_FIXED_SIZE), circular_id, "self", NULL, 1}, {0, circular_id, "again"}};
  mark_with("circular", schema(circular, COUNT(circular), 1, circular_id), "x", 1);
  const nvtxPayloadSchemaEntry_t many[] = {{FLAG(ARRAY_FIXED_SIZE), TYPE(BYTE), "n", NULL, 4096}};
  static const char zeros[4096];
  mark_with("many", schema(many, 1, sizeof zeros, 0), zeros, sizeof zeros);
}
