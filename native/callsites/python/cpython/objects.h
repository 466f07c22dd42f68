// Reads Python's strings and dictionaries. Give these a checked Memory: they bound every size that
// they read, so that an object which is freed meanwhile yields nonsense but does no harm.
#pragma once

#include <string>
#include <vector>

#include "callsites/python/cpython/layout.h"
#include "callsites/python/cpython/memory.h"

namespace gpufl::python {

// The characters of a string object, as Python stores them.
struct Characters {
  Address address = 0;
  size_t width = 1;
  std::string bytes;

  // The bytes of a file's name that are not UTF-8 come back as they are in the file system.
  std::string utf8() const;
};

// Returns no characters for an object that is not a string. `evidence` gets its length and form.
Characters characters_of(const Layout& layout, Memory& memory, Address string, Evidence& evidence);
std::string text_of(const Layout& layout, Memory& memory, Address string);

// Where a dictionary keeps the pointers to one key and to its value.
struct DictSlots {
  Address key, value;
};

// Returns the slots in the order of insertion, or none for an object that is not a dictionary.
// `evidence` gets what fixes their addresses. The slots of a deleted item hold null.
std::vector<DictSlots> slots_of(const Layout& layout, Memory& memory, Address dict,
                                Evidence& evidence);

// Returns the value of a string key, or 0.
Address item_of(const Layout& layout, Memory& memory, Address dict, std::string_view key,
                Evidence& evidence);

// Returns an instance's `__dict__`, or 0 if nothing has made Python build one.
Address dict_of(const Layout& layout, Memory& memory, Address object, Evidence& evidence);

}  // namespace gpufl::python
