#include "sdk/core/passed_over.h"

namespace rdmad::core {

PassedOver::Fields PassedOver::Fields::Of(const Match& match) {
  return {match.peer == nullptr             ? Sender::kAny
          : NameToFind(*match.peer).empty() ? Sender::kByAddress
                                            : Sender::kByName,
          match.tag != nullptr ? ~match.ignored_bits : 0};
}

uint64_t PassedOver::Fields::Hash(std::string_view name, const rdmad_address& address,
                                  uint64_t tag) const {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const uint64_t hash = (tag & tag_bits) * kOdd;
  if (sender == Sender::kAny) return hash;
  if (sender == Sender::kByName) return hash + std::hash<std::string_view>()(name);
  return hash + (address.incarnation != 0 ? address.incarnation : address.qpn);
}

std::pair<uint64_t, uint64_t> PassedOver::Fields::KeyOf(const Arrival& arrival) const {
  const Peer& from = arrival.sender->peer;
  return {Hash(from.name, from.address, arrival.tag()), arrival.order};
}

void PassedOver::Add(Arrival&& arrival) {
  for (Index& index : indexes_) index.keys.insert(index.fields.KeyOf(arrival));
  bytes_ += arrival.size + kBookkeepingBytes;
  const uint64_t order = arrival.order;
  messages_.emplace_hint(messages_.end(), order, std::move(arrival));
}

Arrival* PassedOver::Find(const Match& match) {
  if (empty()) return nullptr;
  if (Arrival& oldest = messages_.begin()->second; match.Takes(oldest)) return &oldest;
  const auto& [fields, keys] = IndexOn(Fields::Of(match));
  const rdmad_peer peer = match.peer != nullptr ? *match.peer : rdmad_peer{};
  const uint64_t hash =
      fields.Hash(NameToFind(peer), peer.address, match.tag != nullptr ? *match.tag : 0);
  for (auto at = keys.lower_bound({hash, 0}); at != keys.end() && at->first == hash; ++at) {
    if (Arrival& arrival = messages_.at(at->second); match.Takes(arrival)) return &arrival;
  }
  return nullptr;
}

const PassedOver::Index& PassedOver::IndexOn(const Fields& fields) {
  constexpr size_t kMostIndexes = 5;  // All that there can be, unless matches ignore bits.
  const auto known = std::ranges::find(indexes_, fields, &Index::fields);
  if (known != indexes_.end()) {
    indexes_.splice(indexes_.begin(), indexes_, known);
    return *known;
  }
  if (indexes_.size() == kMostIndexes) indexes_.pop_back();
  indexes_.push_front({fields});
  for (const auto& [order, arrival] : messages_)
    indexes_.front().keys.insert(fields.KeyOf(arrival));
  return indexes_.front();
}

Arrival PassedOver::Remove(const Arrival& arrival) {
  if (messages_.size() == 1) indexes_.clear();
  for (Index& index : indexes_) index.keys.erase(index.fields.KeyOf(arrival));
  bytes_ -= arrival.size + kBookkeepingBytes;
  return std::move(messages_.extract(arrival.order).mapped());
}

void PassedOver::Clear() {
  messages_.clear();
  indexes_.clear();
  bytes_ = 0;
}

}  // namespace rdmad::core
