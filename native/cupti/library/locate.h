#pragma once

#include "cupti/driver/driver.h"

namespace gpufl {

// The places that the user or the launcher has named for CUPTI.
struct CuptiSearch {
  std::string path;
  std::vector<std::string> folders;
};

struct CuptiLibrary {
  void* handle;
  const char* found_by;
};

// Opens the CUPTI that the process has mapped, or else the one that it would load later, so that
// there is never a second copy. Throws cupti_not_found or cupti_incompatible.
CuptiLibrary open_cupti(const CuptiSearch& search, const Driver& driver);

// Returns the paths of the copies of CUPTI that the process has loaded, oldest first.
std::vector<std::string> mapped_cuptis();

// Returns the remedy for a CUPTI that is missing or does not fit the driver.
std::string cupti_install_hint(const Driver& driver);

}  // namespace gpufl
