// What the stand-in driver makes of the image that it is asked to load.
#pragma once

#include <elf.h>

#include <cstring>
#include <random>
#include <string>

#include "fake.h"

namespace fake {

// A quarter of the padding is noise, so it compresses to about that.
inline std::string padding() {
  std::string bytes(setting("FAKE_CUBIN_BYTES", 0), 0);
  std::generate_n(bytes.begin(), bytes.size() / 4, std::mt19937());
  return bytes;
}

// A cubin stays as it is. PTX becomes an ELF file whose one kernel has the text for its code.
inline std::string cubin_of(const char* image) {
  Elf64_Ehdr head{};
  if (strncmp(image, ELFMAG, SELFMAG) == 0) {
    memcpy(&head, image, sizeof head);
    return {image, std::max(head.e_shoff + head.e_shnum * sizeof(Elf64_Shdr),
                            head.e_phoff + head.e_phnum * sizeof(Elf64_Phdr))};
  }
  const char* entry = strstr(image, ".entry ");
  const std::string kernel = entry ? std::string(entry + 7, strcspn(entry + 7, "(")) : "";
  const std::string names = std::string("\0.shstrtab\0.text.", 17) + kernel + '\0';
  const size_t names_at = sizeof head + 3 * sizeof(Elf64_Shdr);
  const Elf64_Shdr sections[] = {{},
                                 {1, SHT_STRTAB, 0, 0, names_at, names.size()},
                                 {11, SHT_PROGBITS, 0, 0, names_at + names.size(), strlen(image)}};
  head = {
      {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT}, ET_EXEC, EM_CUDA};
  head.e_shoff = head.e_ehsize = sizeof head;
  head.e_shentsize = sizeof(Elf64_Shdr);
  head.e_shnum = 3;
  head.e_shstrndx = 1;
  return std::string(reinterpret_cast<const char*>(&head), sizeof head) +
         std::string(reinterpret_cast<const char*>(sections), sizeof sections) + names + image +
         padding();
}

}  // namespace fake
