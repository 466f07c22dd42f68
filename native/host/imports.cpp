#include "host/imports.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "host/failure.h"

namespace gpufl {
namespace {

#if defined(__x86_64__)
constexpr uint32_t call_slot = R_X86_64_JUMP_SLOT, address_slot = R_X86_64_GLOB_DAT;
#elif defined(__aarch64__)
constexpr uint32_t call_slot = R_AARCH64_JUMP_SLOT, address_slot = R_AARCH64_GLOB_DAT;
#else
#error "gpufl runs where CUDA does: on x86-64 and AArch64"
#endif

template <class T>
T* at_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The executable or a shared library, as the dynamic loader has mapped it.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : name_(info.dlpi_name),
        base_(info.dlpi_addr),
        headers_(info.dlpi_phdr, info.dlpi_phdr + info.dlpi_phnum) {}

  bool is_library_with(const void* code) const {
    return !name_.empty() && segment_with(PT_LOAD, reinterpret_cast<uintptr_t>(code));
  }

  // Returns how many slots it found. With `own_too`, the object may itself define the functions.
  size_t redirect(const std::vector<Redirect>& redirects, bool own_too = false) const {
    // This waits for a dlopen that is still relocating the object, and keeps the object mapped.
    void* handle = dlopen(name_.empty() ? nullptr : name_.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) return 0;
    link_map* map = nullptr;
    size_t found = 0;
    if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 && map->l_addr == base_) {
      const size_t relative = value(map->l_ld, DT_RELACOUNT);
      found = redirect_table(map->l_ld, DT_JMPREL, DT_PLTRELSZ, 0, redirects, own_too) +
              redirect_table(map->l_ld, DT_RELA, DT_RELASZ, relative, redirects, own_too);
    }
    dlclose(handle);
    return found;
  }

  // Returns an empty range unless the address is in this object.
  AddressRange segment_around(const void* address) const {
    const Elf64_Phdr* segment = segment_with(PT_LOAD, reinterpret_cast<uintptr_t>(address));
    return segment ? AddressRange{base_ + segment->p_vaddr, segment->p_memsz} : AddressRange{};
  }

  // Writes a word, also to a read-only page. It does nothing unless the slot is in this object.
  void store(uintptr_t slot, uintptr_t word) const {
    const Elf64_Phdr* segment = segment_with(PT_LOAD, slot);
    if (!segment || *at_address<uintptr_t>(slot) == word) return;
    const auto page_bytes = static_cast<uintptr_t>(getpagesize());
    const uintptr_t page = slot / page_bytes * page_bytes;
    // The loader protects only the pages that end within the RELRO segment.
    const bool locked =
        !(segment->p_flags & PF_W) || segment_with(PT_GNU_RELRO, page + page_bytes - 1);
    const int access = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    // A symbol table can share its page with code that another thread is running.
    // NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec)
    if (locked && mprotect(at_address<void>(page), page_bytes, access | PROT_WRITE) != 0) return;
    __atomic_store_n(at_address<uintptr_t>(slot), word, __ATOMIC_RELAXED);
    if (locked) mprotect(at_address<void>(page), page_bytes, access);
  }

 private:
  static uintptr_t value(const Elf64_Dyn* dynamic, Elf64_Sxword tag) {
    for (; dynamic && dynamic->d_tag != DT_NULL; ++dynamic) {
      if (dynamic->d_tag == tag) return dynamic->d_un.d_val;
    }
    return 0;
  }

  // The loader makes the addresses in the dynamic section absolute only if that is writable.
  template <class T>
  const T* table(const Elf64_Dyn* dynamic, Elf64_Sxword tag) const {
    const uintptr_t address = value(dynamic, tag);
    return address == 0 ? nullptr : at_address<T>(address < base_ ? base_ + address : address);
  }

  // The first `relative` relocations are skipped: they name no symbol, and can number millions.
  size_t redirect_table(const Elf64_Dyn* dynamic, Elf64_Sxword tag, Elf64_Sxword size_tag,
                        size_t relative, const std::vector<Redirect>& redirects,
                        bool own_too) const {
    const auto* relocations = table<Elf64_Rela>(dynamic, tag);
    const auto* symbols = table<Elf64_Sym>(dynamic, DT_SYMTAB);
    const auto* names = table<char>(dynamic, DT_STRTAB);
    if (!relocations || !symbols || !names) return 0;
    size_t found = 0;
    const size_t count = value(dynamic, size_tag) / sizeof(Elf64_Rela);
    for (size_t at = relative; at < count; ++at) {
      const Elf64_Rela& relocation = relocations[at];
      const auto type = ELF64_R_TYPE(relocation.r_info);
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (type != call_slot && type != address_slot) continue;
      if (symbol.st_shndx != SHN_UNDEF && !own_too) continue;
      const std::string_view name = names + symbol.st_name;
      for (const Redirect& each : redirects) {
        if (each.symbol != name) continue;
        const uintptr_t slot = base_ + relocation.r_offset;
        if (each.only_from && *at_address<void*>(slot) != each.only_from) continue;
        store(slot, reinterpret_cast<uintptr_t>(each.replacement));
        ++found;
      }
    }
    return found;
  }

  // Returns null if no segment of that type contains the address.
  const Elf64_Phdr* segment_with(uint32_t type, uintptr_t address) const {
    for (const Elf64_Phdr& header : headers_) {
      if (header.p_type == type && address - base_ - header.p_vaddr < header.p_memsz)
        return &header;
    }
    return nullptr;
  }

  std::string name_;
  uintptr_t base_;
  std::vector<Elf64_Phdr> headers_;
};

// Returns all the loaded objects, or none if none has been loaded since `loads_seen` was set.
std::vector<LoadedObject> loaded_objects(unsigned long long& loads_seen) {
  struct Search {
    unsigned long long& loads_seen;
    std::vector<LoadedObject> found;
  } search{loads_seen, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        Search& own = *static_cast<Search*>(data);
        if (own.found.empty() && info->dlpi_adds == own.loads_seen) return 1;
        own.loads_seen = info->dlpi_adds;
        return int{attempt([&] { own.found.emplace_back(*info); }).has_value()};
      },
      &search);
  return std::move(search.found);
}

}  // namespace

AddressRange code_around(const void* function) {
  unsigned long long none_seen = 0;
  for (const LoadedObject& object : loaded_objects(none_seen)) {
    if (const AddressRange found = object.segment_around(function); found.size > 0) return found;
  }
  return {};
}

void redirect_export(void* function, void* replacement) {
  Dl_info library{};
  Elf64_Sym* symbol = nullptr;
  if (!dladdr1(function, &library, reinterpret_cast<void**>(&symbol), RTLD_DL_SYMENT)) return;
  if (!symbol || library.dli_saddr != function) return;
  // The loader adds the library's address to this value, and the sum may wrap around.
  const uintptr_t value = symbol->st_value + reinterpret_cast<uintptr_t>(replacement) -
                          reinterpret_cast<uintptr_t>(function);
  unsigned long long none_seen = 0;
  for (const LoadedObject& object : loaded_objects(none_seen)) {
    object.store(reinterpret_cast<uintptr_t>(&symbol->st_value), value);
  }
}

bool redirect_calls(std::string_view symbol, void* function, void* replacement) {
  redirect_export(function, replacement);
  bool reached_own = false;
  unsigned long long none_seen = 0;
  for (const LoadedObject& object : loaded_objects(none_seen)) {
    const bool defines = object.is_library_with(function);
    if (object.redirect({{symbol, replacement}}, defines) > 0 && defines) reached_own = true;
  }
  return reached_own;
}

void redirect_imports(const std::vector<Redirect>& redirects, unsigned long long& loads_seen) {
  const std::vector<LoadedObject> objects = loaded_objects(loads_seen);
  if (objects.empty()) return;
  // Our own library and those that define these functions are left alone. One that wraps such a
  // function may call another of them, which must not lead back to us.
  std::vector<const void*> spared{reinterpret_cast<const void*>(&redirect_imports)};
  for (const Redirect& each : redirects) {
    spared.push_back(dlsym(RTLD_DEFAULT, std::string(each.symbol).c_str()));
  }
  for (const LoadedObject& object : objects) {
    const auto holds = [&](const void* code) { return object.is_library_with(code); };
    if (std::none_of(spared.begin(), spared.end(), holds)) object.redirect(redirects);
  }
}

}  // namespace gpufl
