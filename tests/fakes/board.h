// The machine's GPUs, as the stand-in driver and the stand-in NVML both see them.
//
//   FAKE_DEVICES=n       cards, which NVML numbers in PCI order
//   FAKE_FASTEST=2,0,1   CUDA's order of them, unless CUDA_DEVICE_ORDER=PCI_BUS_ID
//   FAKE_MIG=n           this card is split into two instances, with ids 1 and 2
//   FAKE_BOARD=folder    text files through which processes share the GPUs' state:
//     work    "card kind start_ns end_ns bytes" for each piece of work, from the driver
//     xids    "card code instance", from the driver or a test; instance 0 is none
//     values  "card name value", from a test. The last line of a name counts
//     calls   the name of each NVML call, if a test has made this file
#pragma once

#include <fcntl.h>

#include <cstring>
#include <fstream>
#include <sstream>
#include <vector>

#include "fake.h"

namespace fake {

constexpr int instances_per_card = 2;

struct Gpu {
  int card = 0, instance = 0;  // Instance 0 is the whole card.
  bool operator==(const Gpu& other) const {
    return card == other.card && instance == other.instance;
  }
};

inline int card_count() { return setting("FAKE_DEVICES", 1); }
inline bool is_split(int card) { return setting("FAKE_MIG", -1) == card; }

inline CUuuid uuid_of(Gpu gpu) {
  CUuuid uuid;
  memset(uuid.bytes, 0xA0 + gpu.card + 16 * gpu.instance, sizeof uuid.bytes);
  // Each test has its own temporary folder, so tests that run at once get different GPUs.
  const size_t test = std::hash<std::string>()(getenv("TMPDIR") ? getenv("TMPDIR") : "");
  memcpy(uuid.bytes + 4, &test, sizeof test);
  return uuid;
}

inline std::string uuid_text(Gpu gpu) {
  std::string text = gpu.instance ? "MIG" : "GPU";
  const CUuuid uuid = uuid_of(gpu);
  for (int at = 0; at < 16; ++at) {
    char digits[4];
    const bool starts_group = at == 0 || at == 4 || at == 6 || at == 8 || at == 10;
    snprintf(digits, sizeof digits, starts_group ? "-%02x" : "%02x", uuid.bytes[at] & 0xFF);
    text += digits;
  }
  return text;
}

inline int pci_bus(int card) { return 0x1A + card; }

inline std::string board_file(const char* name) {
  const char* folder = getenv("FAKE_BOARD");
  return folder ? std::string(folder) + "/" + name : "";
}

template <class... Words>
void post(const char* file, int flags, Words... words) {
  if (!getenv("FAKE_BOARD")) return;
  const int descriptor =
      open(board_file(file).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0600);
  if (descriptor < 0) return;
  std::ostringstream line;
  ((line << words << ' '), ...) << '\n';
  if (write(descriptor, line.str().data(), line.str().size()) < 0) misuse("the board is full");
  close(descriptor);
}

// Gives the whole lines that were appended to a file since the last call.
class Follower {
 public:
  explicit Follower(const char* name) : name_(name) {}
  std::vector<std::istringstream> new_lines() {
    std::vector<std::istringstream> lines;
    std::ifstream file(board_file(name_));
    file.seekg(at_);
    for (std::string line; std::getline(file, line) && !file.eof(); at_ += line.size() + 1) {
      lines.emplace_back(line);
    }
    return lines;
  }

 private:
  const char* name_;
  std::streamoff at_ = 0;
};

}  // namespace fake
