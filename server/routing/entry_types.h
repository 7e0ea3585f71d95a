// What goes into an address table, and what comes out.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/address/pairing.h"
#include "common/address/route.h"

namespace rdmad::resources {

// The numbers are those of rdmad.v1.Entry.State.
enum class EntryState : uint8_t { kIdle = 1, kResolving, kReady, kLocal, kUnreachable };

struct EntryInfo {
  uint64_t id = 0;
  std::string name;
  Address address;
  bool followed = false;
  EntryState state = EntryState::kIdle;
  std::string problem;
  std::optional<Route> route;
  uint16_t udp_source_port = 0;  // As the address handle reports it.
  uint16_t port = 0;             // Ours, by its index.
};

struct NewEntry {
  std::string name;
  Address address;
  // For unnamed entries, which may then share an address: it replaces the vector's.
  uint32_t flow_label = 0;
};

// The peer id of a message, whose sender may have left since.
struct SenderId {
  uint64_t id = 0;
};

// A peer id, a name, an address or a sender.
using EntryKey = std::variant<uint64_t, std::string, Address, SenderId>;

// A member of a followed group; one with no address has left.
struct MemberChange {
  std::string name;
  std::optional<Address> address;
  std::vector<PortAddress> ports;  // These three are as in directory.h.
  std::string problem;
  bool expired = false;
};

// What has become of an entry of some address vector.
struct PeerEvent {
  enum class Kind : uint8_t { kTimedOut, kUnreachable, kExpired, kRestarted };
  Kind kind = Kind::kTimedOut;
  std::string group;  // Empty if the entry was inserted by hand.
  std::string name;
  Address address;
  std::string owner;  // The vector's, as in access::Account::Identity.
};

}  // namespace rdmad::resources
