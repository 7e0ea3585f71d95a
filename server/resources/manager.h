#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "dataplane/engine/engine.h"
#include "server/resources/direct_rings.h"
#include "server/resources/keyring.h"
#include "server/resources/message_ports.h"
#include "server/resources/object_table.h"
#include "server/resources/ports.h"
#include "server/resources/reaper.h"
#include "server/resources/router.h"

namespace rdmad::resources {

// What a client needs to map an object.
struct Attachment {
  std::shared_ptr<os::SharedMemory> memory;
  os::Descriptor file;
  os::Descriptor wake_socket;  // A completion queue's.
  uint32_t queue_id = 0;
  uint32_t depth = 0;
  uint32_t receive_depth = 0;
};

struct EndpointEvents {
  std::function<void(const EndpointInfo&)> failed;  // Its queue pair has stopped for good.
  std::function<void(const EndpointInfo&)> moved;   // It has a new address.
};

using EntryResults = absl::StatusOr<std::vector<absl::StatusOr<EntryInfo>>>;

// The daemon's engines, ports and objects. Safe from any thread but an engine's. One control thread
// owns the tables. A create checks its request there, makes the slow device calls on the caller's
// thread, and then checks again and commits; so a failure leaves nothing behind, and one slow call
// delays no other.
class Manager : private engine::Events {
 public:
  static absl::StatusOr<std::unique_ptr<Manager>> Start(const std::vector<int>& cpus,
                                                        os::Clock::duration spin,
                                                        const Limits& limits = {});
  ~Manager() override;

  engine::EngineGroup& engines() { return *engines_; }
  device::EngineCounters engine_counters();
  Keyring& keyring() { return keyring_; }
  Accounts& accounts() { return accounts_; }

  // Ports. If `netdev` is set, only that interface's GIDs are used. The port seems to have only
  // the GIDs that pass `filter`, if there is one.
  absl::Status AddPort(std::unique_ptr<device::Device> device, const std::string& netdev = "",
                       const std::string& rail = "", GidFilter filter = nullptr);
  void AddUnusablePort(device::Info info, absl::Status problem);
  // True if one has changed lately, and so may well again.
  bool RefreshPorts();
  std::vector<PortReport> ListPorts();
  absl::StatusOr<Path> SelectPath(const std::string& device, std::span<const PortAddress> peer,
                                  const RouteOptions& options);
  // The name of the usable port that pairs best with `peers`, which is called only if there are
  // several; otherwise empty.
  std::string ChoosePort(const std::function<std::vector<std::vector<PortAddress>>()>& peers);

  // Returns once the old one is no longer in use.
  void SetMail(std::optional<Mail> mail);

  // Owners. Those with one `account` share its quotas; with none, there are none. Removing one
  // deletes its objects.
  absl::Status AddOwner(OwnerId owner, const std::string& description,
                        std::shared_ptr<Account> account = nullptr);
  uint64_t quota(Quota which) const { return limits_.quotas[static_cast<size_t>(which)]; }
  void RemoveOwner(OwnerId owner);

  // With `for_messages`, its regions need no second registration for the port's RC links.
  absl::StatusOr<DomainInfo> CreateDomain(const Caller& caller, const std::string& name,
                                          const std::string& device, bool for_messages = false);
  absl::StatusOr<RegionInfo> CreateRegion(const Caller& caller, const std::string& name,
                                          const Ref& domain, uint64_t size);
  absl::StatusOr<CompletionQueueInfo> CreateCompletionQueue(const Caller& caller,
                                                            const CompletionQueueRequest& request);
  absl::StatusOr<QueuePairInfo> CreateQueuePair(const Caller& caller,
                                                const QueuePairRequest& request);
  absl::StatusOr<AddressHandleInfo> CreateAddressHandle(const Caller& caller,
                                                        const std::string& name, const Ref& domain,
                                                        const Address& destination,
                                                        const RouteOptions& options);
  absl::StatusOr<VectorInfo> CreateVector(const Caller& caller, const std::string& name,
                                          const Ref& domain, const std::string& group,
                                          const RouteOptions& options);
  // Lets messages through `vector`, which must still be empty, use the other usable ports too.
  // Gives the addresses of `engine` there.
  std::vector<PortAddress> AddMessagePorts(uint64_t vector, size_t engine);
  // Ties together objects that the caller has made.
  absl::StatusOr<EndpointInfo> CreateEndpoint(const Caller& caller, const EndpointInfo& parts);
  // Its messages carry its member's name from now on.
  void NameEndpoint(const EndpointInfo& endpoint);
  // Endpoints that end from now on do so with the daemon, and not because their clients have.
  void BeginStop();

  template <typename T>
  absl::StatusOr<typename T::Info> Get(const Caller& caller, const Ref& ref) {
    return control_.Call([&]() -> absl::StatusOr<typename T::Info> {
      RDMAD_ASSIGN_OR_RETURN(const T* object, objects_.Find<T>(caller, ref));
      return object->info;
    });
  }

  template <typename T>
  std::vector<typename T::Info> List(const Caller& caller, uint64_t after, size_t limit) {
    return control_.Call([&] {
      std::vector<typename T::Info> page;
      for (Object* object : objects_.List(caller, T::kKind, after, limit)) {
        page.push_back(static_cast<T*>(object)->info);
      }
      return page;
    });
  }

  // Fails, naming the users, if it has any.
  absl::Status Delete(const Caller& caller, Kind kind, const Ref& ref);
  // Deletes it with all that is built on it.
  void Destroy(Kind kind, uint64_t handle);
  // Deletes all of them, or none if one has a user that is not among them.
  absl::Status Retire(std::span<const Retirement> retirements);
  absl::Status CanRetire(std::span<const Retirement> retirements);

  // Address vectors.
  EntryResults Insert(const Caller& caller, const Ref& vector, std::span<const NewEntry> entries);
  EntryResults Remove(const Caller& caller, const Ref& vector, std::span<const EntryKey> keys);
  EntryResults Lookup(const Caller& caller, const Ref& vector, std::span<const EntryKey> keys);
  absl::StatusOr<std::vector<EntryInfo>> ListEntries(const Caller& caller, const Ref& vector,
                                                     uint64_t after, size_t limit);
  // Does not wait. Later calls see the changes.
  void Follow(uint64_t vector, bool snapshot, std::vector<MemberChange> changes);
  // `subscription` is dropped when the vector is deleted.
  void KeepWithVector(uint64_t vector, std::shared_ptr<void> subscription);
  // These two are for all the vector's queue pairs, and do not wait.
  void SetGroupTags(uint64_t vector, const transport::GroupTags& tags);
  void FailQueuePairs(uint64_t vector, rings::Failure failure);

  // A queue's rings can be taken once. An admin may also take the operator's objects.
  absl::StatusOr<Attachment> Attach(const Caller& caller, Kind kind, uint64_t handle);

  template <typename Action>
  auto WithDirectRings(Action&& action) {
    return control_.Call([&] { return action(*direct_rings_); });
  }

  // They run in order, on a thread of their own. Setting others waits for the calls in progress.
  void SetEndpointEvents(std::optional<EndpointEvents> events);

  Report Status();
  // Those that the caller may see, oldest first.
  std::vector<EndpointLoad> SampleEndpoints(const Caller& caller);
  // `callback` runs on the control thread, for each vector that has the peer.
  void OnPeerEvent(std::function<void(const PeerEvent&)> callback);

 private:
  struct QueuePairPlan;

  explicit Manager(const Limits& limits) : limits_(limits) {}

  void RouteWanted(size_t engine, uint64_t vector, uint64_t peer) override;
  void LapsedPeerLost(uint64_t vector, uint64_t peer) override;
  void PeerFailed(uint64_t vector, uint64_t peer, transport::Result result) override;
  void LaneKeyWanted(uint64_t region, size_t port) override;
  void QueueHalted(uint64_t queue) override;
  void QueueFailed(uint64_t queue, rings::Failure failure) override;

  absl::StatusOr<engine::LaneKey> RegisterForLanes(const Port& port,
                                                   const std::shared_ptr<os::SharedMemory>& memory);

  bool RefreshPort(Port& port);  // False if it must be tried again.

  // The rest is for the control thread.
  template <typename T>
  absl::StatusOr<T*> Add(const Caller& caller, const std::string& name, std::unique_ptr<T> object) {
    T* const added = object.get();
    RDMAD_RETURN_IF_ERROR(objects_.Add(caller.owner, name, std::move(object)));
    return added;
  }
  absl::Status PublishPort(const Port& port);
  void UpdatePort(Port& port, const absl::StatusOr<device::PortState>& reading, bool reopened);
  void RebuildRoutes(const Port& port, RouteFilter stale);
  // These bring addresses into line with their ports and device queue pairs.
  void ReaddressAll();
  void Readdress(QueuePair& queue);
  size_t ChooseEngine(std::optional<uint32_t> completion_vector);
  absl::StatusOr<QueuePairPlan> PlanQueuePair(const Caller& caller,
                                              const QueuePairRequest& request);
  absl::Status CheckUnused(Object& object, const std::set<uint64_t>& ignored = {});
  absl::Status CheckRetirements(std::span<const Retirement> retirements);
  void DestroyWithUsers(Object& object);
  void OnQueuePairsOf(const Vector& vector, const std::function<void(engine::QueuePair&)>& action);
  void LeaveEngine(QueuePair& queue);
  // Before the vector takes the changes in.
  void ReportMembers(Vector& vector, std::span<const MemberChange> changes);
  void ReportPeer(const Vector& vector, const Entry& entry, PeerEvent::Kind kind);

  const Limits limits_;
  Keyring keyring_;
  Accounts accounts_{limits_.quotas};
  std::mutex refreshing_;
  uint64_t reopenings_ = 0;
  // In the order that they must outlive each other.
  Ports ports_;
  Reaper reaper_;
  LaneDomains lane_domains_{reaper_};
  std::unique_ptr<engine::EngineGroup> engines_;
  ObjectTable objects_;
  std::optional<Router> router_;
  std::optional<RcConnector> connector_;
  std::optional<MessagePorts> message_ports_;
  std::optional<DirectRings> direct_rings_;
  std::vector<size_t> queues_by_engine_;
  std::optional<EndpointEvents> endpoint_events_;
  std::function<void(const PeerEvent&)> on_peer_event_;
  Executor reporter_{"rdmad-report", 1};
  Executor workers_{"rdmad-worker", 16};
  Executor control_{"rdmad-control", 1};
};

// A depth as the rings need it: `fallback` for 0, and rounded up to a power of two.
absl::StatusOr<uint32_t> RingDepth(const std::string& what, uint32_t requested, uint32_t fallback,
                                   uint32_t limit);

inline constexpr uint32_t kDefaultQueueDepth = 256;
inline constexpr uint32_t kDefaultCompletionDepth = 1024;
uint32_t MaxQueueDepth(const device::Info& device);
uint32_t MaxCompletionDepth(const device::Info& device);

}  // namespace rdmad::resources
