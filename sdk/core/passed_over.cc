#include "sdk/core/passed_over.h"

#include <array>

namespace rdmad::core {
namespace {

// About what a message takes here beside its bytes, so that empty ones count too.
constexpr uint64_t kBookkeepingBytes = 512;

uint64_t HashOf(const Match& match) {
  uint64_t hash = 0;
  if (match.peer != nullptr) {
    const std::string_view name = NameToFind(*match.peer);
    const rdmad_address& address = match.peer->address;
    hash = name.empty() ? (address.incarnation != 0 ? address.incarnation : address.qpn)
                        : std::hash<std::string_view>()(name);
  }
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  return match.tag != nullptr ? hash + (*match.tag + 1) * kOdd : hash;
}

std::array<uint64_t, 5> HashesOf(const Arrival& arrival) {
  const Peer& sender = arrival.sender->peer;
  const rdmad_peer name{sender.name.c_str()};
  const rdmad_peer address{.address = sender.address};
  const uint64_t tag = arrival.tag();
  return {HashOf({nullptr, &tag}), HashOf({&name}), HashOf({&name, &tag}), HashOf({&address}),
          HashOf({&address, &tag})};
}

}  // namespace

bool Match::Takes(const Arrival& arrival) const {
  if (tag != nullptr && *tag != arrival.tag()) return false;
  if (peer == nullptr) return true;
  const Peer& sender = arrival.sender->peer;
  if (const std::string_view name = NameToFind(*peer); !name.empty()) return name == sender.name;
  const rdmad_address& wanted = peer->address;
  return wanted.incarnation == sender.address.incarnation &&
         (wanted.incarnation != 0 ||
          (wanted.qpn == sender.address.qpn && std::ranges::equal(wanted.gid, sender.address.gid)));
}

void PassedOver::Add(Arrival&& arrival) {
  const uint64_t order = arrival.order;
  for (const uint64_t hash : HashesOf(arrival)) index_.emplace(hash, order);
  bytes_ += arrival.size + kBookkeepingBytes;
  messages_.emplace_hint(messages_.end(), order, std::move(arrival));
}

Arrival* PassedOver::Find(const Match& match) {
  if (match.any()) return empty() ? nullptr : &messages_.begin()->second;
  const uint64_t hash = HashOf(match);
  for (auto at = index_.lower_bound({hash, 0}); at != index_.end() && at->first == hash; ++at) {
    if (Arrival& arrival = messages_.at(at->second); match.Takes(arrival)) return &arrival;
  }
  return nullptr;
}

Arrival PassedOver::Remove(const Arrival& arrival) {
  for (const uint64_t hash : HashesOf(arrival)) index_.erase({hash, arrival.order});
  bytes_ -= arrival.size + kBookkeepingBytes;
  return std::move(messages_.extract(arrival.order).mapped());
}

void PassedOver::Clear() {
  messages_.clear();
  index_.clear();
  bytes_ = 0;
}

}  // namespace rdmad::core
