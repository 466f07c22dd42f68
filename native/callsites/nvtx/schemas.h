// The layouts that programs register for their extended payloads (nvToolsExtPayload.h).
#pragma once

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtPayload.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gpufl::nvtx {

// A struct, which has entries, or an enum, which has labels.
struct Schema {
  struct Entry {
    uint64_t flags = 0, type = 0;
    std::string name;
    uint64_t length = 0;  // NVTX's arrayOrUnionDetail.
    uint64_t offset = 0;  // After the first entry, 0 means that it follows the one before.
  };

  std::string_view domain;
  uint64_t id = 0;
  size_t bytes = 0;          // It is 0 if the program did not say, or if it varies.
  size_t max_alignment = 0;  // It is 0 unless the struct is packed.
  std::vector<Entry> entries;
  std::vector<std::pair<uint64_t, std::string>> labels;
  const Schema* next = nullptr;  // The one that was registered before it in its bucket.
};

// These copy the description, and return its id. They return 0 for one that cannot be used.
uint64_t register_schema(std::string_view domain, const nvtxPayloadSchemaAttr_t& attributes);
uint64_t register_enum(std::string_view domain, const nvtxPayloadEnumAttr_t& attributes);

// Returns null for an unknown id. It takes no lock, and a schema is never freed.
const Schema* find_schema(std::string_view domain, uint64_t id);

}  // namespace gpufl::nvtx
