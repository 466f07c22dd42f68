#include "callsites/native/mapped_object.h"

#include <dlfcn.h>
#include <elf.h>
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

constexpr size_t first_page_bytes = 4096;

// glibc has _dl_find_object from 2.35 on. It takes no lock.
struct FoundObject {
  uint64_t flags;
  uintptr_t start;
  std::array<uint64_t, 14> rest;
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
  uintptr_t file_start = 0;  // Where the first page of the same file can be read, if anywhere.
};

Mapping mapping_around(uintptr_t address) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"),
                                                   std::fclose);
  std::string line(8192, 0), started_path;
  uintptr_t started_at = 0;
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
    // Some linkers put several segments in the file's first page, so each maps that page.
    const bool continues = path == started_path && first - started_at <= 0x10000;
    if (offset == 0 && access[0] == 'r' && !continues) {
      started_at = first;
      started_path = path;
    }
    if (address < first || address >= end) continue;
    const bool has_start = path.substr(0, 1) == "/" && path == started_path;
    return {{first, end - first}, access[2] == 'x', std::string(path), has_start ? started_at : 0};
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
    if (note.n_type != NT_GNU_BUILD_ID || owner != std::string_view("GNU", 4)) continue;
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
bool read_headers(MappedObject& object, uintptr_t instruction) {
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
  object.start = mapping.file_start;
  if (!mapping.is_code || object.start == 0 || !read_headers(object, instruction)) {
    object = {};
    object.code = {instruction, 1};
    if (mapping.is_code) object.code = mapping.range;
    return object;
  }
  object.path = mapping.path;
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
    return std::memcmp(at_address<void>(mark_address), mark.data(), mark.size()) == 0;
  }
  return copy_of_memory(at_address<void>(mark_address), mark.size()) == mark;
}

}  // namespace gpufl
