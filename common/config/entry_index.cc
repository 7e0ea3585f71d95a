#include "common/config/entry_index.h"

#include "common/base/text.h"

namespace rdmad::config {

bool SameEntry(const NamedAddress& a, const NamedAddress& b) {
  Address address = a.address;
  address.incarnation = b.address.incarnation;
  return a.name == b.name && address == b.address;
}

std::string ToString(const NamedAddress& entry) {
  return (entry.name.empty() ? "" : Quote(entry.name) + " at ") + ToString(entry.address);
}

EntryIndex::QueuePair EntryIndex::QueuePairOf(const Address& address) {
  return {address.gid, address.gid.IsZero() ? address.lid : 0, address.qpn};
}

const NamedAddress* EntryIndex::Rival(const NamedAddress& entry) const {
  if (const auto named = by_name_.find(entry.name); named != by_name_.end()) return named->second;
  const auto found = by_queue_pair_.find(QueuePairOf(entry.address));
  return found == by_queue_pair_.end() ? nullptr : found->second;
}

bool EntryIndex::Holds(const NamedAddress& entry) const {
  const NamedAddress* rival = Rival(entry);
  return rival != nullptr && SameEntry(*rival, entry);
}

void EntryIndex::Add(const NamedAddress& entry) {
  if (!entry.name.empty()) by_name_[entry.name] = &entry;
  by_queue_pair_[QueuePairOf(entry.address)] = &entry;
}

}  // namespace rdmad::config
