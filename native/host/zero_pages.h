#pragma once

#include <string>

namespace gpufl {

// Loads a library for good, and gives the kernel back the pages of its static data that its
// constructors have only filled with zeros. They still read as zeros, and take memory again only
// when they are written. A library that is already loaded may be in use, and is left alone.
void load_without_zero_pages(const std::string& path);

}  // namespace gpufl
