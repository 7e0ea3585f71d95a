#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "dataplane/transport/types.h"
#include "server/access/quotas.h"
#include "server/routing/entry_types.h"
#include "server/runtime/slots.h"

namespace rdmad::resources {

struct CachedHandle;

struct Entry {
  // It stands for an address handle and a QPN, and is found only by its id.
  bool hidden() const { return handle_options != nullptr; }

  // What pairing it with our ports does not give.
  void Carry(Archive& archive);

  uint64_t id = 0;
  std::string name;
  Address address;
  bool followed = false;
  uint16_t port = 0;               // Ours, by its index.
  uint32_t flow_label = 0;         // 0: the vector's.
  absl::Status no_pair;            // Why no port of ours may ever send to it.
  std::vector<PortAddress> ports;  // All that it has published; empty if that is only `address`.
  std::vector<transport::Host> hosts;                  // As in transport::Client::HostsOf.
  bool withheld = false;                               // The directory has given `no_pair`.
  std::shared_ptr<const RouteOptions> handle_options;  // In place of the vector's.

  // At most one of these is set, once the entry has been sent to.
  CachedHandle* cached = nullptr;
  bool local = false;
  absl::Status no_route;
};

// The contents of one address table, by id, name and address.
class Entries {
 public:
  static constexpr size_t kMaxEntries = 1'000'000;

  void SetCharge(access::Charge charge) { charge_ = std::move(charge); }

  // OK, or why nothing can be added now.
  absl::Status CheckRoom();

  // Gives it an id, unless it has a predecessor's. The name, if any, must be free.
  absl::StatusOr<Entry*> Add(Entry entry);
  void Remove(uint64_t id);
  void SetAddress(Entry& entry, const Address& address);

  // Null if there is none. Of several with one address, gives the newest.
  Entry* Find(const EntryKey& key);

  // Those that have been inserted by hand for that address.
  std::vector<Entry*> InsertedFor(const Address& address);

  // For messages that are read after their sender has gone. Only the latest are kept.
  void RememberDeparture(const Entry& entry);
  const Entry* FindDeparted(uint64_t id) const;
  // Gives the departed entry whose name this member takes, if there is one.
  const Entry* Succeed(const Entry& member);
  // Whether that is one which Succeed gave.
  bool WasReplaced(uint64_t incarnation) const { return replaced_.contains(incarnation); }

  // All but the entries themselves, which a successor adds first.
  void CarryRest(Archive& archive);

  // In the order of insertion.
  std::map<uint64_t, Entry>& all() { return by_id_; }
  // The ids of members that the directory has lost while messages passed. They can be found and
  // sent to, but are neither listed nor counted.
  std::set<uint64_t>& expired() { return expired_; }
  size_t size() const { return by_id_.size() - expired_.size() - hidden_; }

 private:
  // GID, LID (only where there is no GID), QPN, incarnation, id. A message endpoint can have
  // several ports, and so is known by its incarnation alone.
  using AddressKey = std::tuple<std::array<uint8_t, 16>, uint16_t, uint32_t, uint64_t, uint64_t>;
  static AddressKey KeyOf(const Address& address, uint64_t id);

  access::Charge charge_;
  runtime::Slots slots_;
  std::map<uint64_t, Entry> by_id_;
  absl::flat_hash_map<std::string, uint64_t> by_name_;
  std::set<AddressKey, std::greater<>> by_address_;
  std::set<uint64_t> expired_;
  size_t hidden_ = 0;
  absl::flat_hash_map<uint64_t, Entry> departed_;
  absl::flat_hash_map<std::string, uint64_t> departed_by_name_;  // Those with no successor yet.
  absl::flat_hash_set<uint64_t> replaced_;                       // Incarnations.
  std::list<uint64_t> departures_;
};

}  // namespace rdmad::resources
