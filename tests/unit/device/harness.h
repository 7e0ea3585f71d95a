// Drives any device as an engine would, from the test's one thread.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dataplane/device/device.h"

namespace rdmad::testing {

// Calls `done` until it is true. False after 20 seconds.
bool Eventually(const std::function<bool()>& done);

bool IsReadable(int descriptor, int wait_milliseconds = 0);

// False too if RDMAD_TEST_VERBS_DEVICE names none.
bool VerbsDeviceHas(bool device::Info::*ability);

// Different for each seed, and without a short period.
std::string Pattern(size_t bytes, uint32_t seed);

// Matches a Status whose message holds `cause` and `remedy`.
MATCHER_P3(IsError, code, cause, remedy, "") {
  const std::string message(arg.message());
  return arg.code() == code && message.find(cause) != std::string::npos &&
         message.find(remedy) != std::string::npos;
}

// An open device and a protection domain.
struct Host {
  using Opener =
      std::function<absl::StatusOr<std::unique_ptr<device::Device>>(const device::EngineCounters&)>;

  explicit Host(const Opener& open, size_t engines = 1);

  // The port's own address: that of ChooseGid, or `gid` if given.
  Address address(const Gid& gid = {}) const;
  Route RouteTo(const Address& destination, const RouteOptions& options = {}) const;
  std::unique_ptr<device::AddressHandle> Reach(const Address& destination,
                                               const RouteOptions& options = {}) const;
  uint64_t Count(Counter counter) const;  // Over all engines.

  std::deque<Counters> counters;
  std::unique_ptr<device::Device> device;
  device::PortState port;
  std::unique_ptr<device::ProtectionDomain> domain;
};

// A started queue pair with a completion queue and a buffer for each slot. Receives are numbered
// from 0 and sends from kFirstSendId.
class Endpoint {
 public:
  static constexpr uint64_t kFirstSendId = 0xf000'0000'0000'0000;
  static constexpr uint64_t kCookie = 0xc00c'1e00'0000'0001;

  explicit Endpoint(Host& host, uint32_t depth = 128, size_t engine = 0,
                    uint32_t qkey = kDefaultQkey);
  ~Endpoint() { pair->Stop(); }

  uint32_t qpn() const { return pair->number(); }

  // A signalled send.
  device::SendRequest MakeSend(const device::AddressHandle& handle, uint32_t qpn,
                               const std::string& payload);
  device::ReceiveRequest MakeReceive();
  void Send(const device::SendRequest& request);
  void SendAll(const std::vector<device::SendRequest>& requests);
  void PostReceives(size_t count);

  // One turn: moves the channel on, and sorts new completions into `sent` and `received`.
  void Turn();
  // Turns until there are so many, then returns all that there are.
  std::vector<device::Completion> AwaitSent(size_t count);
  std::vector<device::Completion> AwaitReceived(size_t count);
  std::string Payload(const device::Completion& completion) const;
  std::vector<std::string> AwaitPayloads(size_t count);

  device::Channel& channel;
  const uint32_t depth;
  const uint32_t mtu;
  std::vector<std::byte> memory;
  std::unique_ptr<device::MemoryRegion> region;
  std::unique_ptr<device::CompletionQueue> queue;
  std::unique_ptr<device::QueuePair> pair;
  std::vector<device::Completion> sent;
  std::vector<device::Completion> received;
  std::vector<uint64_t> woken;

 private:
  uint64_t next_send_ = 0;
  uint64_t next_receive_ = 0;
};

// Runs a shell command and expects it to succeed.
void Shell(const std::string& command);

// Returns once packets reach the address. `ip` returns sooner: the kernel adds an IPv6 address's
// local route from a work queue, even with nodad, and drops what arrives before then.
void AddIpv6Address(const std::string& address, const std::string& netdev);

// Puts this thread in a new network namespace with only loopback, where the host allows that.
class PrivateNetwork {
 public:
  PrivateNetwork();
  ~PrivateNetwork();
  bool entered() const { return entered_; }

 private:
  int original_;
  bool entered_;
};

// Random, so that runs which share the host's loopback do not meet on the RoCEv2 port.
std::string RandomLoopback();

}  // namespace rdmad::testing
