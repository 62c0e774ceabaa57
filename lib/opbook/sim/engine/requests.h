// What one request of a warp costs: sectors of global memory, or passes of shared memory.
#pragma once

#include "lockstep.h"

namespace opbook::sim {

constexpr size_t kSectorBytes = 32, kBanks = 32, kBankBytes = 4;

struct Price {
  int bytes;   // that differ
  int units;   // sectors, or passes
  int fewest;  // that so many bytes need
};

// Sorts them, and returns how many differ.
inline int keep_distinct(uintptr_t* values, int count) {
  if (!std::is_sorted(values, values + count)) std::sort(values, values + count);
  return std::unique(values, values + count) - values;
}

// A bank serves one word in a pass: to any number of readers, but to one atomic only. Accesses of 8
// or 16 bytes are served for half or a quarter of the warp at a time.
inline void count_passes(std::span<const Event> request, const uintptr_t* addresses, Price& price) {
  const int group_lanes = kBanks * kBankBytes / std::max<size_t>(request[0].size, kBankBytes);
  for (size_t next = 0; next < request.size(); ++price.fewest) {
    uintptr_t words[kWarp];
    int count = 0, in_bank[kBanks] = {}, passes = 0;
    const int group = request[next].lane / group_lanes;
    while (next < request.size() && request[next].lane / group_lanes == group) {
      words[count++] = addresses[next++] / kBankBytes;
    }
    if (request[0].kind <= Kind::write) count = keep_distinct(words, count);
    for (int word = 0; word < count; ++word)
      passes = std::max(passes, ++in_bank[words[word] % kBanks]);
    price.units += passes;
  }
}

inline Price price_of(std::span<const Event> request, const std::vector<const Array*>& arrays) {
  uintptr_t addresses[kWarp];
  int count = 0;
  for (const Event& event : request)
    addresses[count++] = arrays[event.array]->start() + event.offset;
  Price price = {};
  if (request[0].space == Space::shared) count_passes(request, addresses, price);
  count = keep_distinct(addresses, count);
  price.bytes = count * request[0].size;
  if (request[0].space == Space::global) {
    for (int index = 0; index < count; ++index) addresses[index] /= kSectorBytes;
    price.units = keep_distinct(addresses, count);
    price.fewest = std::min<int>(price.units, (price.bytes + kSectorBytes - 1) / kSectorBytes);
  }
  return price;
}

}  // namespace opbook::sim
