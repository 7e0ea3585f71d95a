// Turns peers into the ids that the rings carry, and back. It asks the daemon once for each.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "rdmad/endpoint.h"

namespace rdmad::sdk {

struct Destination {
  uint64_t id = rings::kNoPeer;
  uint32_t mtu = 0;
  uint64_t incarnation = 0;
};

class PeerBook {
 public:
  explicit PeerBook(RawEndpoint& raw) : raw_(raw) {}

  absl::StatusOr<Destination> Locate(const Peer& peer);
  absl::StatusOr<uint32_t> MtuTowards(std::string_view name);
  // If `peer` still stands for `id`, the next Locate asks the daemon again.
  void Forget(const Peer& peer, uint64_t id);

  Peer Sender(const rings::Completion& completion);

  // Whether another than `incarnation` has the name now. If so, Locate finds it after Forget.
  bool HasRestarted(const std::string& name, uint64_t incarnation) const;

 private:
  using AddressKey = std::tuple<std::array<uint8_t, 16>, Protocol, uint16_t, uint32_t, uint32_t,
                                uint16_t, uint8_t, uint32_t, uint64_t>;

  static AddressKey KeyOf(const Address& address);

  absl::StatusOr<Destination> LocateAddress(const Address& address);
  Destination ToDestination(const v1::Entry& entry) const;

  RawEndpoint& raw_;
  absl::flat_hash_map<std::string, Destination> by_name_;
  absl::flat_hash_map<AddressKey, Destination> by_address_;
  std::deque<AddressKey> address_order_;         // Oldest first.
  absl::flat_hash_map<uint64_t, Peer> senders_;  // By peer id.
};

}  // namespace rdmad::sdk
