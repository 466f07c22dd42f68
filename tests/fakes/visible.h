// Which GPUs the stand-in driver shows, and in which order.
#pragma once

#include <optional>

#include "board.h"

namespace fake {

inline std::vector<std::string> entries_of(const std::string& list) {
  std::vector<std::string> entries;
  std::istringstream stream(list);
  for (std::string entry; std::getline(stream, entry, ',');) entries.push_back(entry);
  return entries;
}

inline std::vector<Gpu> cards_in_cuda_order() {
  const char *order = getenv("CUDA_DEVICE_ORDER"), *fastest = getenv("FAKE_FASTEST");
  std::vector<Gpu> cards;
  if (fastest && !(order && !strcmp(order, "PCI_BUS_ID"))) {
    for (const auto& entry : entries_of(fastest)) cards.push_back({atoi(entry.c_str())});
  } else {
    for (int card = 0; card < card_count(); ++card) cards.push_back({card});
  }
  return cards;
}

inline std::optional<Gpu> by_name(std::string name) {
  int instance = 0, compute_instance = 0;
  if (name.rfind("MIG-GPU-", 0) == 0 && name.find('/') != name.npos) {
    sscanf(&name[name.find('/')], "/%d/%d", &instance, &compute_instance);
    name = name.substr(4, name.find('/') - 4);
    if (instance < 1 || instance > instances_per_card || compute_instance) return {};
  }
  std::vector<Gpu> found;
  for (int card = 0; card < card_count(); ++card) {
    for (int each = 0; each <= (is_split(card) ? instances_per_card : 0); ++each) {
      if (name.size() > 4 && uuid_text({card, each}).rfind(name.substr(0, 40), 0) == 0) {
        found.push_back({card, each + instance});
      }
    }
  }
  if (found.size() != 1 || (instance && !is_split(found[0].card))) return {};
  return found[0];
}

// Applies CUDA_VISIBLE_DEVICES. Returns nothing if that names a GPU twice.
inline std::optional<std::vector<Gpu>> visible_gpus() {
  const std::vector<Gpu> cards = cards_in_cuda_order();
  const char* variable = getenv("CUDA_VISIBLE_DEVICES");
  std::vector<Gpu> listed = variable ? std::vector<Gpu>() : cards;
  const bool by_uuid = variable && (*variable == 'G' || *variable == 'M');
  for (const auto& entry : entries_of(variable ? variable : "")) {
    char* rest = nullptr;
    const size_t index = strtoul(entry.c_str(), &rest, 10);
    std::optional<Gpu> gpu = by_uuid ? by_name(entry) : std::nullopt;
    if (!by_uuid && rest != entry.c_str() && index < cards.size()) gpu = cards[index];
    if (!gpu) break;
    if (std::count(listed.begin(), listed.end(), *gpu)) return {};
    listed.push_back(*gpu);
  }
  for (const Gpu gpu : listed) {
    if (is_split(gpu.card)) return {{{gpu.card, std::max(gpu.instance, 1)}}};
  }
  return listed;
}

}  // namespace fake
