// What the kernels and copies of `gpufl bench` leave in memory, and how long they take.
//
//   FAKE_COMPUTE=1      turns it on. Without it device memory holds nothing
//   FAKE_WRONG=kernel   this one computes wrongly
//   FAKE_ABORT=kernel   its launch aborts the process
//   FAKE_HANG=kernel    its launch never returns
//   FAKE_FAULT=kernel   it kills its context
//
// Of a large buffer, only the two ends are filled or copied.
#include <array>
#include <cstring>
#include <unordered_map>

#include "driver_parts.h"

using namespace fake;

namespace {

constexpr size_t page_bytes = 4096, line_bytes = 128;
constexpr double dram_bytes_per_ns = 3000, cycles_per_ns = 1.98, multiply_adds_per_ns = 15'000;

struct Contents {
  std::recursive_mutex mutex;
  std::unordered_map<uint64_t, std::array<char, page_bytes>> pages;
  std::vector<uint32_t> successors;  // The entries of the table that was linked last.
};
Contents& contents() { return state<Contents>(); }

bool computes() { return setting("FAKE_COMPUTE", 0); }

char* host_view(uint64_t address) {
  if (address < first_device_address) return reinterpret_cast<char*>(address);
  return contents().pages[address / page_bytes].data() + address % page_bytes;
}

uint64_t address_of(const void* on_host) { return reinterpret_cast<uint64_t>(on_host); }

template <class T>
T argument(void** arguments, int at) {
  return *static_cast<T*>(arguments[at]);
}

bool is_named(const char* variable, const std::string& kernel) {
  const char* named = getenv(variable);
  return named && kernel == named;
}

void link_lines(void** arguments) {
  auto& successors = contents().successors;
  successors.resize(argument<unsigned>(arguments, 2));
  move_bytes(address_of(successors.data()), argument<uint64_t>(arguments, 1),
             4 * successors.size());
}

// The latency is that of the cache which holds all the lines that the chase has visited.
void chase(void** arguments, bool is_wrong) {
  const auto& successors = contents().successors;
  std::vector<uint32_t> cycle{0};
  for (uint32_t line = successors[0]; line; line = successors.at(line)) {
    cycle.push_back(line);
    if (cycle.size() > successors.size()) misuse("the chase never comes back to its start");
  }
  uint64_t hops = argument<unsigned>(arguments, 1);
  const size_t visited = std::min(hops, cycle.size()) * line_bytes;
  const uint64_t latency = visited <= (128 << 10) ? 33 : visited <= l2_bytes ? 264 : 693;
  const uint64_t per_lap = argument<unsigned>(arguments, 2), cycles = latency * per_lap;
  for (unsigned lap = 0; lap < argument<unsigned>(arguments, 3); ++lap) {
    hops += per_lap;
    const uint64_t found[] = {cycles, uint64_t(cycles / cycles_per_ns),
                              cycle[(hops + is_wrong) % cycle.size()]};
    move_bytes(argument<uint64_t>(arguments, 4) + lap * sizeof found, address_of(found),
               sizeof found);
  }
}

void fill(uint64_t to, uint32_t factor, size_t bytes) {
  for (const size_t first : {size_t{0}, bytes - page_bytes}) {
    uint32_t words[page_bytes / 4];
    for (size_t at = 0; at < std::size(words); ++at) words[at] = (first / 4 + at) * factor;
    move_bytes(to + first, address_of(words), sizeof words);
  }
}

// Each block gives back the first row of seeds.
void multiply_adds(void** arguments, unsigned blocks, unsigned threads) {
  const uint64_t seeds = argument<uint64_t>(arguments, 0), to = argument<uint64_t>(arguments, 2);
  const size_t row_bytes = size_of_block(to) / blocks;
  if (row_bytes != 4 * threads && row_bytes != 8 * threads) misuse("results of the wrong size");
  for (unsigned block = 0; block < blocks; ++block) {
    move_bytes(to + block * row_bytes, seeds, row_bytes);
  }
}

}  // namespace

void fake::move_bytes(uint64_t to, uint64_t from, size_t bytes) {
  if (!computes()) return;
  const std::lock_guard lock(contents().mutex);
  for (size_t done = 0, part = 0; done < bytes; done += part) {
    const size_t into_page = std::max((to + done) % page_bytes, (from + done) % page_bytes);
    part = std::min(bytes - done, page_bytes - into_page);
    memcpy(host_view(to + done), host_view(from + done), part);
  }
}

void fake::move_ends(uint64_t to, uint64_t from, size_t bytes) {
  const size_t part = std::min(bytes, page_bytes);
  move_bytes(to, from, part);
  move_bytes(to + bytes - part, from + bytes - part, part);
}

void fake::compute(Work& work, void** arguments) {
  if (!computes()) return;
  const std::string& name = work.function->name;
  if (is_named("FAKE_ABORT", name)) misuse("an abort that the test asked for");
  while (is_named("FAKE_HANG", name)) pause();
  if (is_named("FAKE_FAULT", name)) current()->faults_at = now();
  const bool is_wrong = is_named("FAKE_WRONG", name);
  const size_t threads = size_t{work.grid[0]} * work.block[0], bytes = 16 * threads;
  if (name == "link_lines") link_lines(arguments);
  if (name == "chase") chase(arguments, is_wrong);
  if (name == "empty_kernel") work.duration = 1000;
  if (name == "bandwidth_fill") {
    fill(argument<uint64_t>(arguments, 0), argument<uint32_t>(arguments, 1) + is_wrong, bytes);
    work.duration = bytes / dram_bytes_per_ns;
  }
  if (name == "bandwidth_copy") {
    move_ends(argument<uint64_t>(arguments, 0), argument<uint64_t>(arguments, 1),
              bytes >> is_wrong);
    work.duration = 2 * bytes / dram_bytes_per_ns;
  }
  if (name == "multiply_adds") {
    if (!is_wrong) multiply_adds(arguments, work.grid[0], work.block[0]);
    work.duration = 8 * threads * argument<unsigned>(arguments, 1) / multiply_adds_per_ns;
  }
}

extern "C" {

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  ENTER();
  return give(bytes, size_t{80} << 30);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER_WITH_CONTEXT();
  if (bytes > std::min(size_of_block(to), size_of_block(from))) return CUDA_ERROR_INVALID_VALUE;
  move_ends(to, from, bytes);
  Work work{CUPTI_ACTIVITY_KIND_MEMCPY};
  work.value = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
  if (!is_on_current_device(to) || !is_on_current_device(from)) {
    work.kind = CUPTI_ACTIVITY_KIND_MEMCPY2;
    work.value = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
  }
  work.bytes = bytes;
  work.duration = 2 * bytes / (0.9 * dram_bytes_per_ns);
  return traced(CBID(cuMemcpyDtoDAsync_v2), 0,
                [&](uint32_t id) { return submit(work, stream, id); });
}

}  // extern "C"
