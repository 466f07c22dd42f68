#include "callsites/native/mapped_object.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>

#include "host/own_memory.h"

namespace gpufl {
namespace {

using namespace std::string_view_literals;

constexpr size_t first_page_bytes = 4096;

// glibc has _dl_find_object from 2.35 on. It takes no lock.
struct FoundObject {
  uint64_t flags;
  uintptr_t start, end;
  const link_map* map;
  std::array<uint64_t, 12> rest;
};
const auto find_object =
    reinterpret_cast<int (*)(uintptr_t, FoundObject*)>(dlsym(RTLD_DEFAULT, "_dl_find_object"));

template <class T>
const T* at_address(uintptr_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct Mapping {
  AddressRange range;
  bool is_code = false;
  std::string path;
  uintptr_t file_offset = 0;
  // Where the file's first page can be read. Some linkers put several segments in that page.
  std::vector<uintptr_t> first_pages;
};

Mapping mapping_around(uintptr_t address) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"),
                                                   std::fclose);
  std::string line(8192, 0);
  Mapping mapping;
  while (maps && std::fgets(line.data(), static_cast<int>(line.size()), maps.get())) {
    uintptr_t first = 0, end = 0, offset = 0;
    std::array<char, 5> access{};
    int path_at = 0;
    // NOLINTNEXTLINE(cert-err34-c,bugprone-unchecked-string-to-number-conversion)
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNxPTR " %*s %*s %n", &first, &end,
                access.data(), &offset, &path_at);
    if (path_at == 0) continue;
    std::string_view path = line.c_str() + path_at;
    path = path.substr(0, std::min(path.rfind(" (deleted)\n"), path.find('\n')));
    if (path != mapping.path && path.substr(0, 1) == "/")
      mapping = {{}, false, std::string(path), 0, {}};
    if (path == mapping.path && !path.empty() && offset == 0 && access[0] == 'r')
      mapping.first_pages.push_back(first);
    if (address < first || address >= end) continue;
    if (path != mapping.path) mapping = {};
    mapping.range = {first, end - first};
    mapping.is_code = access[2] == 'x';
    mapping.file_offset = offset;
    return mapping;
  }
  return {};
}

void read_build_id(MappedObject& object, const Elf64_Phdr& notes) {
  const size_t unit = notes.p_align == 8 ? 8 : 4;
  const auto padded = [&](uintptr_t address) { return (address + unit - 1) / unit * unit; };
  const uintptr_t end = object.bias + notes.p_vaddr + notes.p_filesz;
  for (uintptr_t at = object.bias + notes.p_vaddr; at + sizeof(Elf64_Nhdr) <= end;) {
    Elf64_Nhdr note;
    std::memcpy(&note, at_address<void>(at), sizeof note);
    const uintptr_t name = at + sizeof note, value = padded(name + note.n_namesz);
    if (value + note.n_descsz > end) return;
    at = padded(value + note.n_descsz);
    const std::string_view owner(at_address<char>(name), note.n_namesz);
    if (note.n_type != NT_GNU_BUILD_ID || owner != "GNU\0"sv) continue;
    const std::string_view id(at_address<char>(value), note.n_descsz);
    for (const char each : id) {
      for (const int shift : {4, 0}) object.build_id += "0123456789abcdef"[each >> shift & 15];
    }
    if (at - object.start > first_page_bytes) return;
    object.mark_address = value;
    object.mark = id;
    return;
  }
}

// Returns false unless the file is an ELF object that is loaded with the instruction in its code.
bool read_headers(MappedObject& object, uintptr_t instruction, uintptr_t file_offset) {
  const Elf64_Ehdr& file = *at_address<Elf64_Ehdr>(object.start);
  if (std::memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_phoff > first_page_bytes ||
      file.e_phoff + file.e_phnum * sizeof(Elf64_Phdr) > first_page_bytes) {
    return false;
  }
  const auto* first = at_address<Elf64_Phdr>(object.start + file.e_phoff);
  const std::vector<Elf64_Phdr> headers(first, first + file.e_phnum);
  bool holds_instruction = false;
  for (const Elf64_Phdr& header : headers) {
    if (header.p_type != PT_LOAD) continue;
    if (object.readable.empty()) object.bias = object.start - (header.p_vaddr - header.p_offset);
    const AddressRange range{object.bias + header.p_vaddr, header.p_filesz};
    if (header.p_flags & PF_R) object.readable.push_back(range);
    if (!(header.p_flags & PF_X) || !range.has(at_address<void>(instruction))) continue;
    if (header.p_offset + (instruction - range.first) != file_offset) continue;
    object.code = range;
    holds_instruction = true;
  }
  if (!holds_instruction) return false;
  object.mark_address = object.start;
  object.mark.assign(at_address<char>(object.start), first_page_bytes);
  for (const Elf64_Phdr& header : headers) {
    const uintptr_t address = object.bias + header.p_vaddr;
    if (header.p_type == PT_GNU_EH_FRAME) object.unwind_index = address;
    const auto covers = [&](const AddressRange& range) {
      return address >= range.first && address + header.p_filesz <= range.first + range.size;
    };
    if (header.p_type == PT_NOTE && object.build_id.empty() &&
        std::any_of(object.readable.begin(), object.readable.end(), covers)) {
      read_build_id(object, header);
    }
  }
  return true;
}

}  // namespace

MappedObject MappedObject::around(uintptr_t instruction) {
  const Mapping mapping = mapping_around(instruction);
  MappedObject object;
  const auto starts_at = [&](uintptr_t page) {
    object = {};
    object.start = page;
    return read_headers(object, instruction,
                        mapping.file_offset + instruction - mapping.range.first);
  };
  const std::vector<uintptr_t>& pages = mapping.first_pages;
  if (!mapping.is_code || std::none_of(pages.rbegin(), pages.rend(), starts_at)) {
    object = {};
    object.code = {instruction, 1};
    if (mapping.is_code) object.code = mapping.range;
    return object;
  }
  object.path = mapping.path;
  if (FoundObject found{}; find_object && find_object(instruction, &found) == 0) {
    object.loader_name = found.map->l_name;
  }
  const std::string name = object.path.substr(object.path.rfind('/') + 1);
  const auto is_named = [&](const char* prefix) { return name.rfind(prefix, 0) == 0; };
  object.is_ours = object.code.has(reinterpret_cast<const void*>(&mapping_around)) ||
                   is_named("libcuda.so") || is_named("libcupti.so");
  // gpufl never closes its handles of the driver and CUPTI.
  object.is_permanent = object.is_ours || object.code.has(at_address<void>(getauxval(AT_ENTRY))) ||
                        is_named("libc.so.6") || is_named("libc-2.");
  return object;
}

bool MappedObject::still_holds(uintptr_t instruction) const {
  if (is_permanent) return true;
  FoundObject found;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const bool is_loaded = find_object && find_object(instruction, &found) == 0;
  if (path.empty()) return !is_loaded || found.start == start;
  if (is_loaded && found.start == start) {
    if (build_id.empty() && loader_name != found.map->l_name) return false;
    return std::memcmp(at_address<void>(mark_address), mark.data(), mark.size()) == 0;
  }
  return copy_of_memory(at_address<void>(mark_address), mark.size()) == mark;
}

}  // namespace gpufl
