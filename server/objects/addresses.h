#pragma once

#include "server/objects/object_table.h"
#include "server/routing/message_ports.h"
#include "server/routing/router.h"

namespace rdmad::resources {

using EntryResults = absl::StatusOr<std::vector<absl::StatusOr<EntryInfo>>>;

// These two are for the control thread.
absl::StatusOr<EntryInfo> FindEntry(Vector& vector, const EntryKey& key);
// Removes the queue pair's hidden entries for that address handle, or for all.
void ForgetHandlePeers(Router& router, QueuePair& queue, std::optional<uint64_t> handle);

// Address handles, and address vectors with their entries. Safe from any thread that may block.
class Addresses {
 public:
  Addresses(runtime::Threads& threads, ObjectTable& table, Ports& ports, Router& router,
            MessagePorts& message_ports, const RcConnector& connector)
      : threads_(threads),
        table_(table),
        ports_(ports),
        router_(router),
        message_ports_(message_ports),
        connector_(connector) {}

  absl::StatusOr<AddressHandleInfo> CreateAddressHandle(const Caller& caller,
                                                        const std::string& name, const Ref& domain,
                                                        const Address& destination,
                                                        const RouteOptions& options,
                                                        uint64_t inherited_handle = 0);
  absl::StatusOr<VectorInfo> CreateVector(const Caller& caller, const std::string& name,
                                          const Ref& domain, const std::string& group,
                                          const RouteOptions& options,
                                          const Heritage* heritage = nullptr);
  // Lets messages through `vector`, which must still be empty, use the other usable ports too.
  void AddMessagePorts(uint64_t vector, size_t engine);
  // Gives such vectors the ports that have become usable since. True if there were any.
  bool TakeUpPorts();

  EntryResults Insert(const Caller& caller, const Ref& vector, std::span<const NewEntry> entries);
  EntryResults Remove(const Caller& caller, const Ref& vector, std::span<const EntryKey> keys);
  EntryResults Lookup(const Caller& caller, const Ref& vector, std::span<const EntryKey> keys);
  absl::StatusOr<std::vector<EntryInfo>> ListEntries(const Caller& caller, const Ref& vector,
                                                     uint64_t after, size_t limit);
  // OK, or why the vector lacks some members of its group.
  absl::Status CheckComplete(uint64_t vector);

  // Gives what fills the vector, which must still be empty, from its group. With a `viewer`,
  // vectors of one account with the same viewer and ports share a table, and so its source. `make`
  // is called, with the table's id, if there is none yet. Null if the vector has gone.
  std::shared_ptr<GroupSource> FollowGroup(
      uint64_t vector, const std::optional<std::string>& viewer,
      const std::function<std::shared_ptr<GroupSource>(uint64_t table)>& make);
  // For a table that a predecessor has left.
  void SetSource(uint64_t table, std::shared_ptr<GroupSource> source);
  // These three are for a table's source, and do not wait.
  void Follow(uint64_t table, GroupUpdate update);
  void SetGroupTags(uint64_t table, const transport::GroupTags& tags);
  void FailQueuePairs(uint64_t table, rings::Failure failure);

  // `callback` runs on the control thread, for each table that has the peer.
  void OnPeerEvent(std::function<void(const PeerEvent&)> callback);

  // Control thread only.
  // For a predecessor's vector, whose table was that of `sibling`, or else has just been loaded.
  void ShareInherited(Vector& vector, const Vector* sibling);
  void RebuildRoutes(const Port& port, RouteFilter stale);

 private:
  using SharingKey =
      std::tuple<std::string, const access::Account*, std::string, std::vector<const Port*>, bool>;
  using LackedPorts = std::map<size_t, std::pair<const Port*, Address>>;  // By index.
  struct SharedTable {
    std::weak_ptr<AddressTable> table;
    std::shared_ptr<Vector::Insertions> insertions = std::make_shared<Vector::Insertions>();
  };

  // The usable ports that such a table lacks, with their addresses.
  LackedPorts LackedBy(const AddressTable& table) const;
  bool OpenMessagePort(const Port& port, const Address& address, size_t engine);
  void Share(Vector& vector, const SharingKey& key);
  void RemoveInserted(Vector& vector, uint64_t id);

  runtime::Threads& threads_;
  ObjectTable& table_;
  Ports& ports_;
  Router& router_;
  MessagePorts& message_ports_;
  const RcConnector& connector_;
  std::map<SharingKey, SharedTable> shared_;
  std::set<const Port*> unopened_;  // The log has said so.
};

}  // namespace rdmad::resources
