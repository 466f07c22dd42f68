// The names of NVTX's domains and its registered strings.
#pragma once

#include <string>

namespace gpufl::nvtx {

// The text of everything that is registered once the registry is full.
inline constexpr char too_many_names[] = "(too many names)";

// The handle of the empty text. Its second byte can be read too.
inline constexpr char empty_text[2] = {};

// Returns a handle, which is a pointer to the text. It is never freed. Thread-safe.
const char* register_text(std::string text);

// Appends a character in UTF-8, without the C library, whose result depends on the host's locale.
void append_utf8(std::string& text, char32_t character);

}  // namespace gpufl::nvtx
