#pragma once

#include <set>

#include "absl/container/flat_hash_map.h"
#include "server/routing/address_handle_cache.h"
#include "server/routing/address_table.h"
#include "server/runtime/event.h"

namespace rdmad::resources {

// Changes address tables, keeps the engines' copies in step, and finds a route when an engine first
// sends to a peer. Control thread only.
class Router {
 public:
  // A queue pair, as routing knows it.
  struct QueuePairSite {
    uint64_t handle = 0;
    const Port* port = nullptr;
    size_t engine = 0;
    const Address* address = nullptr;
    AddressTable* table = nullptr;
  };

  explicit Router(runtime::Threads& threads);

  AddressHandleCache& cache() { return cache_; }
  void OnPeerEvent(std::function<void(const PeerEvent&)> callback) {
    on_peer_event_ = std::move(callback);
  }

  // It must be dropped on the control thread.
  std::shared_ptr<AddressTable> NewTable(std::shared_ptr<device::ProtectionDomain> domain,
                                         const Port& port, access::Charge charge,
                                         uint64_t inherited_id = 0);
  // Its entries keep their ids, and are paired with the ports that it has now.
  void Carry(Archive& archive, AddressTable& table);
  // While groups' updates are held, no new peer id is given out. False until those under way are
  // done.
  bool HoldUpdates();
  void ReleaseUpdates();

  // The engines hear of these three changes at Publish.
  absl::StatusOr<Entry*> Insert(AddressTable& table, const NewEntry& entry);
  absl::StatusOr<Entry*> InsertHidden(AddressTable& table, const Address& address,
                                      const RouteOptions& options);
  void Erase(AddressTable& table, Entry& entry);
  void Publish(const AddressTable& table);
  // Chooses the pairs of ports anew, in each table that has this one.
  void PairAgain(const Port& port);
  // Calls `visit` with each table.
  void ForEachTable(absl::FunctionRef<void(AddressTable&)> visit);
  static EntryInfo InfoOf(const Entry& entry);

  // These do nothing if the table has gone.
  void SetSource(uint64_t table, std::shared_ptr<GroupSource> source);
  void Follow(uint64_t table, GroupUpdate update);
  void SetGroupTags(uint64_t table, const transport::GroupTags& tags);
  void FailQueuePairs(uint64_t table, rings::Failure failure);
  // OK, or why the table lacks some members of its group. It gets them once there is room.
  absl::Status CheckComplete(AddressTable& table) const;

  // Call these before the queue pair joins its engine, and after it has left.
  void AddQueuePair(const QueuePairSite& queue);
  void RemoveQueuePair(const QueuePairSite& queue);

  // As in engine::Events.
  void RouteWanted(size_t engine, uint64_t table, uint64_t peer);
  void ExpiredPeerLost(uint64_t table, uint64_t peer);
  void PeerFailed(uint64_t table, uint64_t peer, transport::Result result);

 private:
  struct PeerChange {
    enum class Kind : uint8_t { kPresent, kExpired, kRemoved };
    engine::PeerSpec peer;
    Kind kind = Kind::kPresent;
  };
  // What the engines know of a member that leaves; see engine::Peer.
  struct Contact {
    std::atomic<bool> in_touch = false;
    std::atomic<bool> heard = false;
  };
  using Contacts = std::map<uint64_t, Contact>;

  AddressTable* Find(uint64_t id) const;
  void ApplyUpdates(AddressTable& table);
  // False if there is nothing to ask about the first update.
  bool AskEngines(AddressTable& table);
  void ApplyFirstUpdate(AddressTable& table, const Contacts& contacts);
  absl::Status Admit(AddressTable& table, const MemberChange& member);
  void CutOff(AddressTable& table, const Address& replaced);
  void Renew(AddressTable& table, Entry& entry, const Entry& paired);
  // False if the entry is paired like that already.
  bool Move(AddressTable& table, Entry& entry, const Entry& paired);
  void Depart(AddressTable& table, Entry& entry, bool expired, const Contacts& contacts);
  void RefillIncomplete();
  void Report(const AddressTable& table, const Entry& entry, PeerEvent::Kind kind) const;

  absl::StatusOr<Entry*> Add(AddressTable& table, const Entry& paired);
  void Unroute(const AddressTable& table, Entry& entry);
  void SendChanges(size_t engine, uint64_t table, std::span<const PeerChange> changes);
  void OnQueuePairsOf(const AddressTable& table,
                      const std::function<void(engine::QueuePair&)>& action);

  // Unset while the address handle is being made.
  std::optional<engine::PeerRoute> Resolve(const AddressTable& table, Entry& entry);
  void OnHandleChanged(const CachedHandle& cached);

  runtime::Threads& threads_;
  AddressHandleCache cache_;
  absl::flat_hash_map<uint64_t, AddressTable*> tables_;
  std::set<uint64_t> incomplete_;
  std::vector<PeerChange> unpublished_;
  std::optional<std::vector<std::pair<uint64_t, GroupUpdate>>> held_updates_;
  // The queue pairs that an engine can copy to, by port and QPN.
  absl::flat_hash_map<std::pair<const Port*, uint32_t>, QueuePairSite> local_;
  std::function<void(const PeerEvent&)> on_peer_event_;
  runtime::Event refill_{threads_.control, [this] { RefillIncomplete(); }};
};

}  // namespace rdmad::resources
