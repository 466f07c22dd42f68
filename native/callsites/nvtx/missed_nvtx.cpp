// Finds the libraries whose NVTX ranges we cannot see. A copy of NVTX looks for a tool only once,
// and cannot be asked whether it found one. Its state is a hidden variable, but that begins with
// known values, so we search the libraries' writable data for them.
#include <link.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <optional>
#include <vector>

#include "callsites/nvtx/nvtx.h"
#include "host/failure.h"
#include "host/own_memory.h"

namespace gpufl::nvtx {
namespace {

// The beginning of NVTX 3's nvtxGlobals_t. A `progress` of 2 means that it has been initialized.
struct CopyState {
  uint32_t progress;
  uint64_t callbacks_bytes;
  const void* get_functions;
  uint64_t version_info_bytes;
  uint32_t version, reserved;
  const void* set_version;
  std::array<const void*, 8> marks_and_starts;
  const void* push;

  bool started_without_us() const {
    return progress == 2 && callbacks_bytes == 16 && version_info_bytes == 24 && version == 3 &&
           reserved == 0 && get_functions && set_version && !is_our_push(push);
  }
};

// NVIDIA's libraries are skipped, since their ranges are not the user's and their data is large.
bool is_nvidia_library(std::string_view name) {
  constexpr std::array<std::string_view, 12> prefixes{
      "libcublas", "libcuda.",    "libcudart", "libcudnn", "libcufft", "libcufile",
      "libcupti",  "libcusolver", "libcurand", "libnccl",  "libnv",    "libcusparse"};
  return name.rfind("libnvToolsExt", 0) != 0 &&
         std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return name.rfind(prefix, 0) == 0; });
}

// The memory is read through the kernel, since the host may have protected a page.
std::optional<CopyState> find_missed_copy(uintptr_t from, uintptr_t to, std::vector<char>& piece) {
  constexpr size_t step = alignof(CopyState);
  for (from += -from % step; from + sizeof(CopyState) <= to;) {
    const size_t bytes = std::min(piece.size(), to - from);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!read_own_memory(reinterpret_cast<void*>(from), piece.data(), bytes)) return std::nullopt;
    for (size_t at = 0; at + sizeof(CopyState) <= bytes; at += step, from += step) {
      if (piece[at] != 2) continue;
      CopyState state{};
      std::memcpy(&state, &piece[at], sizeof state);
      if (state.started_without_us()) return state;
    }
  }
  return std::nullopt;
}

std::optional<CopyState> find_missed_copy(const dl_phdr_info& object) {
  const auto *first = object.dlpi_phdr, *last = first + object.dlpi_phnum;
  uintptr_t constant_end = 0;
  for (const auto* segment = first; segment != last; ++segment) {
    if (segment->p_type == PT_GNU_RELRO) constant_end = segment->p_vaddr + segment->p_memsz;
  }
  std::vector<char> piece(64 << 10);
  for (const auto* segment = first; segment != last; ++segment) {
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
    const uintptr_t from = object.dlpi_addr + std::max<uintptr_t>(segment->p_vaddr, constant_end);
    const uintptr_t to = object.dlpi_addr + segment->p_vaddr + segment->p_filesz;
    if (auto copy = find_missed_copy(from, to, piece)) return copy;
  }
  return std::nullopt;
}

int add_if_missed(dl_phdr_info* object, size_t, void* list) {
  attempt([&] {
    const std::string_view path = *object->dlpi_name ? object->dlpi_name : program_invocation_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    const auto copy = is_nvidia_library(name) ? std::nullopt : find_missed_copy(*object);
    if (!copy) return;
    // CUB starts this copy in nearly any warm-up. PyTorch's emit_nvtx needs only its plain ranges,
    // so attaching late loses nothing.
    if (name == "libtorch_cuda.so" && !copy->push) return attach_late(&copy->callbacks_bytes);
    auto& names = *static_cast<std::string*>(list);
    names.append(names.empty() ? "" : ", ").append(name);
  });
  return 0;
}

}  // namespace

const std::string& missed_libraries() {
  static const std::string& names = *[] {
    auto* found = new std::string;
    dl_iterate_phdr(add_if_missed, found);
    return found;
  }();
  return names;
}

}  // namespace gpufl::nvtx
