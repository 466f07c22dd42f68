#include "cupti/activity/held_records.h"

#include <cstring>
#include <map>
#include <vector>

namespace gpufl {
namespace {

constexpr uint32_t pending_bit = 1U << 31;
constexpr size_t max_record_bytes = 1024;

// Records grow from version to version, and only CUPTI knows their sizes. So it is asked to step
// through a made-up buffer in which every word names the kind. 0 if it refuses.
size_t size_of(const Cupti& cupti, uint32_t kind) {
  std::vector<uint64_t> words(2 * max_record_bytes / sizeof(uint64_t), kind);
  auto* first = reinterpret_cast<uint8_t*>(words.data());
  CUpti_Activity* record = nullptr;
  for (int step = 0; step < 2; ++step) {
    if (cupti.cuptiActivityGetNextRecord(first, 2 * max_record_bytes, &record)) return 0;
  }
  return static_cast<size_t>(reinterpret_cast<uint8_t*>(record) - first);
}

bool is_work(uint32_t kind) {
  return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || kind == CUPTI_ACTIVITY_KIND_MEMCPY ||
         kind == CUPTI_ACTIVITY_KIND_MEMCPY2 || kind == CUPTI_ACTIVITY_KIND_MEMSET;
}

bool is_call(uint32_t kind) {
  return kind == CUPTI_ACTIVITY_KIND_DRIVER || kind == CUPTI_ACTIVITY_KIND_RUNTIME;
}

}  // namespace

bool reveal_pending_records(const Cupti& cupti, std::string& buffer) {
  const size_t written = buffer.size();
  buffer.resize(written + max_record_bytes);  // the last record's trailing zeros
  std::map<uint32_t, size_t> sizes;
  bool pending = false;
  size_t at = 0;
  while (at < written) {
    uint32_t marked = 0;
    std::memcpy(&marked, &buffer[at], sizeof marked);
    const uint32_t kind = marked & ~pending_bit;
    if (!is_work(kind) && !is_call(kind)) break;
    size_t& size = sizes[kind];
    if (size == 0) size = size_of(cupti, kind);
    if (size == 0 || size > max_record_bytes) break;
    pending = pending || (marked != kind && is_work(kind));
    std::memcpy(&buffer[at], &kind, sizeof kind);
    at += size;
  }
  buffer.resize(at);
  return pending;
}

}  // namespace gpufl
