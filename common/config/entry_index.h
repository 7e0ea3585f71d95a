#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "common/address/address_list.h"

namespace rdmad::config {

inline constexpr size_t kMaxVectorEntries = 1'000'000;

// Whether the two have one name and address, as far as a file can write them.
bool SameEntry(const NamedAddress& a, const NamedAddress& b);

// As in: "cache" at 192.0.2.10,qpn=0x1a3.
std::string ToString(const NamedAddress& entry);

// Entries that can be in one vector together: no two have the same name or queue pair.
class EntryIndex {
 public:
  // The one that has the name or queue pair of `entry`; null if there is none.
  const NamedAddress* Rival(const NamedAddress& entry) const;
  bool Holds(const NamedAddress& entry) const;
  // It must outlive the index, and stay where it is.
  void Add(const NamedAddress& entry);

 private:
  using QueuePair = std::tuple<Gid, uint16_t, uint32_t>;
  static QueuePair QueuePairOf(const Address& address);

  absl::flat_hash_map<absl::string_view, const NamedAddress*> by_name_;
  absl::flat_hash_map<QueuePair, const NamedAddress*> by_queue_pair_;
};

}  // namespace rdmad::config
