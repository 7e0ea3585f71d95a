#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "dataplane/engine/engine.h"
#include "server/resources/address_handle_cache.h"
#include "server/resources/rc_connector.h"

namespace rdmad::resources {

// Makes each engine's queue pair for messages on a port when the first endpoint needs it, and the
// address handles of its links. They last until the daemon stops.
class MessagePorts : private engine::MessagePortEvents {
 public:
  struct Identity {
    uint64_t handle = 0;
    Address address;
  };

  MessagePorts(engine::EngineGroup& engines, AddressHandleCache& cache, RcConnector& connector,
               Executor& control, Executor& workers, Reaper& reaper)
      : engines_(engines),
        cache_(cache),
        connector_(connector),
        control_(control),
        workers_(workers),
        reaper_(reaper) {}

  // Any thread but the control thread. `address` is the port's.
  absl::StatusOr<Identity> Open(const Port& port, size_t engine, const Address& address);

  // Control thread only, once no queue pair is left.
  void CloseAll();

 private:
  struct PendingLink {
    std::vector<CachedHandle*> handles;
    size_t unsettled = 0;
    int attempts = 0;
  };
  struct Record {
    const Port* port = nullptr;
    size_t engine = 0;
    std::array<uint32_t, transport::kPaths> flow_labels{};
    std::shared_ptr<device::ProtectionDomain> domain;
    std::shared_ptr<device::QueuePair> queue;
    std::shared_ptr<engine::Remains> remains;
    std::map<transport::LinkId, PendingLink> links;
  };

  void LinkWanted(uint64_t port, transport::LinkId link, const Address& peer) override;
  void LinkClosed(uint64_t port, transport::LinkId link) override;
  void PortHalted(uint64_t port) override;

  absl::StatusOr<Identity> Create(const Port& port, size_t engine, Address address);
  absl::Status MakeQueuePair(const Port& port, engine::MessagePortSpec& spec, Record& record);
  // Runs `action` on the control thread, if the port is still there.
  void Later(uint64_t port, std::function<void(Record&)> action);
  void PinAll(uint64_t port, PendingLink& pending, transport::LinkId link);
  void OnSettled(uint64_t port, Record& record, transport::LinkId link);

  engine::EngineGroup& engines_;
  AddressHandleCache& cache_;
  RcConnector& connector_;
  Executor& control_;
  Executor& workers_;
  Reaper& reaper_;
  std::mutex opening_;
  std::map<std::pair<const Port*, size_t>, Identity> open_;  // Under `opening_`.
  std::map<uint64_t, Record> records_;                       // Control thread only.
};

}  // namespace rdmad::resources
