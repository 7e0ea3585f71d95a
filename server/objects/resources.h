#pragma once

#include "server/objects/addresses.h"
#include "server/objects/memory.h"
#include "server/objects/objects.h"
#include "server/objects/polling.h"
#include "server/objects/posting.h"
#include "server/objects/queues.h"
#include "server/objects/statistics.h"
#include "server/objects/succession.h"
#include "server/rc/keyring.h"

namespace rdmad::resources {

// Puts the daemon's engines, ports and objects together. All the work is in the parts; threads.h
// says how they share it out.
class Resources final : private engine::Events {
 public:
  static absl::StatusOr<std::unique_ptr<Resources>> Start(const std::vector<int>& cpus,
                                                          os::Clock::duration spin,
                                                          const Limits& limits = {});
  ~Resources() override;

  runtime::Threads& threads() { return threads_; }
  engine::EngineGroup& engines() { return threads_.engines; }
  device::EngineCounters engine_counters();
  Keyring& keyring() { return keyring_; }
  access::Accounts& accounts() { return accounts_; }

  PortMonitor& ports() { return port_monitor_; }
  RcConnector& rc() { return connector_; }
  Objects& objects() { return objects_; }
  Memory& memory() { return memory_; }
  Queues& queues() { return queues_; }
  Addresses& addresses() { return addresses_; }
  Posting& posting() { return posting_; }
  Polling& polling() { return polling_; }
  Statistics& statistics() { return statistics_; }
  Succession& succession() { return succession_; }

 private:
  explicit Resources(const Limits& limits);

  void RouteWanted(size_t engine, uint64_t table, uint64_t peer) override;
  void ExpiredPeerLost(uint64_t table, uint64_t peer) override;
  void PeerFailed(uint64_t table, uint64_t peer, transport::Result result) override;
  void RcKeyWanted(uint64_t region, size_t port) override { memory_.RcKeyWanted(region, port); }
  void QueueHalted(uint64_t queue) override { queues_.QueueHalted(queue); }
  void QueueFailed(uint64_t queue, rings::Failure failure) override {
    queues_.QueueFailed(queue, failure);
  }

  // In the order that they must outlive each other.
  Keyring keyring_;
  access::Accounts accounts_;
  Ports ports_;
  runtime::Threads threads_;
  RcDomains rc_domains_{threads_.reaper};
  Router router_{threads_};
  ObjectTable table_{threads_};
  RcConnector connector_;
  MessagePorts message_ports_;
  DirectRings direct_rings_{threads_.engines};
  Attachments attachments_{threads_.engines, table_};
  Objects objects_{threads_, table_, attachments_};
  Memory memory_{threads_, table_, ports_, rc_domains_};
  Queues queues_;
  Addresses addresses_{threads_, table_, ports_, router_, message_ports_, connector_};
  Posting posting_{threads_, table_, attachments_, router_};
  Polling polling_{threads_, table_, attachments_, queues_};
  PortMonitor port_monitor_;
  Statistics statistics_{threads_,        table_,     port_monitor_,
                         router_.cache(), connector_, direct_rings_};
  Succession succession_{{threads_, ports_, table_, router_, message_ports_, direct_rings_, memory_,
                          queues_, addresses_}};
};

}  // namespace rdmad::resources
