#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "dataplane/engine/engine.h"
#include "server/rc/rc_connector.h"
#include "server/routing/address_handle_cache.h"

namespace rdmad::resources {

// Makes each engine's queue pair for messages on a port when the first endpoint needs it, and the
// address handles of its links. They last until the daemon stops.
class MessagePorts : private engine::MessagePortEvents {
 public:
  struct Identity {
    uint64_t handle = 0;
    Address address;
  };

  // `renumbered` is called on the control thread when a queue pair has come back under a new
  // number.
  MessagePorts(runtime::Threads& threads, const Limits& limits, transport::Secrets& secrets,
               AddressHandleCache& cache, RcConnector& connector, std::function<void()> renumbered)
      : threads_(threads),
        patience_(limits.unreachable_after),
        secrets_(secrets),
        cache_(cache),
        connector_(connector),
        renumbered_(std::move(renumbered)) {}

  // Any thread but the control thread. `address` is the port's, or a predecessor's queue pair's.
  absl::StatusOr<Identity> Open(const Port& port, size_t engine, const Address& address);

  // The rest is for the control thread.
  const Address& AddressOn(const Port& port, size_t engine) const;
  void Readdress(const Port& port);
  // The port's index, the engine and the QPN of each.
  std::vector<std::tuple<uint16_t, size_t, uint32_t>> List() const;
  // The links keep their old handles until they have new ones.
  void RebuildLinks(const Port& port, RouteFilter stale);
  // Why that port has lately had no path to the peer.
  absl::Status ProblemWith(size_t port, const Address& peer) const;
  // Once no queue pair is left.
  void CloseAll();

 private:
  struct Link {
    Address peer;
    std::vector<CachedHandle*> handles;
    os::Clock::time_point give_up_at;
    uint32_t attempt = 0;
    size_t unsettled = 0;
    bool has_worked = false;
    bool waiting = false;  // For another attempt.
  };
  struct Record {
    const Port* port = nullptr;
    size_t engine = 0;
    Address first_address;
    Address address;
    std::array<uint32_t, transport::kPaths> flow_labels{};
    std::shared_ptr<device::ProtectionDomain> domain;
    std::shared_ptr<device::QueuePair> queue;
    std::shared_ptr<engine::KeepAlive> keep_alive;
    std::map<transport::LinkId, Link> links;
    bool reset_failed = false;
  };

  using Destination =
      std::tuple<size_t, decltype(Gid::bytes), uint16_t>;  // Our port, its GID and LID.

  void LinkWanted(uint64_t port, transport::LinkId link, const Address& peer) override;
  void LinkSilent(uint64_t port, transport::LinkId link) override;
  void LinkFailedOver(uint64_t port, transport::LinkId link) override;
  void LinkNarrow(uint64_t port, transport::LinkId link, uint32_t mtu) override;
  void LinkClosed(uint64_t port, transport::LinkId link) override;
  void PortHalted(uint64_t port) override;

  absl::StatusOr<Identity> Create(const Port& port, size_t engine, Address address);
  absl::Status MakeQueuePair(const Port& port, engine::MessagePortSpec& spec, Record& record);
  // Runs `action` on the control thread, if the port is still there.
  void Later(uint64_t port, std::function<void(Record&)> action);
  // True if it has changed.
  bool Readdress(uint64_t port, Record& record);
  void StartResolving(uint64_t port, Record& record, transport::LinkId id);
  // Makes handles for so many of its paths.
  void Resolve(uint64_t port, Record& record, transport::LinkId id, size_t paths = 1);
  // True if it is news.
  bool NoteProblem(const Record& record, const Link& link, const absl::Status& problem);
  void RetryWaiting();
  void OnSettled(uint64_t port, Record& record, transport::LinkId id, uint32_t attempt);

  runtime::Threads& threads_;
  const os::Clock::duration patience_;
  transport::Secrets& secrets_;
  AddressHandleCache& cache_;
  RcConnector& connector_;
  const std::function<void()> renumbered_;
  std::mutex opening_;
  std::map<std::pair<const Port*, size_t>, Identity> open_;  // Under `opening_`.
  std::map<uint64_t, Record> records_;                       // Control thread only.
  std::map<Destination, std::pair<absl::Status, os::Clock::time_point>> problems_;
  runtime::Event retries_{threads_.control, [this] { RetryWaiting(); }};
};

}  // namespace rdmad::resources
