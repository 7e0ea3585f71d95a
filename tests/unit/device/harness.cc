#include "tests/unit/device/harness.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "dataplane/device/verbs/verbs_device.h"

namespace rdmad::testing {

using device::Completion;

bool Eventually(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

bool IsReadable(int descriptor, int wait_milliseconds) {
  pollfd request{.fd = descriptor, .events = POLLIN};
  return poll(&request, 1, wait_milliseconds) == 1;
}

bool VerbsDeviceHas(bool device::Info::*ability) {
  const char* name = std::getenv("RDMAD_TEST_VERBS_DEVICE");
  // Soft-RoCE has both. Opening it would load the providers, which a test there has to hide.
  if (std::getenv("RDMAD_IN_GUEST") != nullptr) return name != nullptr;
  return name != nullptr && device::OpenVerbsDevice(name, 1, {}).value()->info().*ability;
}

std::string Pattern(size_t bytes, uint32_t seed) {
  std::minstd_rand random(seed + 1);
  std::string text(bytes, 0);
  for (char& byte : text) byte = static_cast<char>(random() >> 8);
  return text;
}

Host::Host(const Opener& open, size_t engines) : counters(engines) {
  device::EngineCounters pointers;
  for (Counters& each : counters) pointers.push_back(&each);
  device = open(pointers).value();
  port = device->QueryPort().value();
  domain = device->CreateProtectionDomain().value();
}

Address Host::address(const Gid& gid) const {
  const GidQuery query{.peer = gid.IsZero() ? std::nullopt : std::optional(gid)};
  const GidEntry entry = ChooseGid(port.gids, query).chosen.value();
  return {.gid = entry.gid, .protocol = entry.protocol, .lid = port.lid};
}

Route Host::RouteTo(const Address& destination, const RouteOptions& options) const {
  return WithFlowLabel(PlanRoute(port.gids, destination, options).value());
}

std::unique_ptr<device::AddressHandle> Host::Reach(const Address& destination,
                                                   const RouteOptions& options) const {
  return domain->CreateAddressHandle(RouteTo(destination, options)).value();
}

uint64_t Host::Count(Counter counter) const {
  uint64_t total = 0;
  for (const Counters& each : counters) total += each.Get(counter);
  return total;
}

Endpoint::Endpoint(Host& host, uint32_t depth, size_t engine, uint32_t qkey)
    : channel(host.device->channel(engine)),
      depth(depth),
      mtu(host.port.mtu),
      memory((2 * depth + 1) * mtu),  // With one to spare, for an oversize send.
      region(host.domain->Register(memory).value()),
      queue(host.device->CreateCompletionQueue(engine, 2 * depth, kCookie).value()),
      pair(host.domain->CreateQueuePair(*queue, {depth, depth, qkey}).value()) {
  pair->Start();
}

device::SendRequest Endpoint::MakeSend(const device::AddressHandle& handle, uint32_t qpn,
                                       const std::string& payload) {
  std::byte* data = &memory[(depth + next_send_ % depth) * mtu];
  payload.copy(reinterpret_cast<char*>(data), payload.size());
  return {.id = kFirstSendId + next_send_++,
          .data = data,
          .length = static_cast<uint32_t>(payload.size()),
          .key = region->key(),
          .destination = &handle,
          .qpn = qpn,
          .qkey = kDefaultQkey,
          .signalled = true};
}

device::ReceiveRequest Endpoint::MakeReceive() {
  const uint64_t id = next_receive_++;
  return {id, &memory[id % depth * mtu], mtu, region->key()};
}

void Endpoint::Send(const device::SendRequest& request) { SendAll({request}); }

void Endpoint::SendAll(const std::vector<device::SendRequest>& requests) {
  ASSERT_EQ(pair->PostSends(requests), requests.size());
}

void Endpoint::PostReceives(size_t count) {
  while (count > 0) {
    std::vector<device::ReceiveRequest> burst(std::min(count, device::kMaxBurst));
    for (auto& request : burst) request = MakeReceive();
    ASSERT_EQ(pair->PostReceives(burst), burst.size());
    count -= burst.size();
  }
}

void Endpoint::Turn() {
  channel.Progress(IsReadable(channel.descriptor()),
                   [&](uint64_t cookie) { woken.push_back(cookie); });
  std::array<Completion, device::kMaxBurst> burst;
  const int count = queue->Poll(burst);
  ASSERT_GE(count, 0);
  for (const Completion& completion : std::span(burst).first(count)) {
    (completion.id >= kFirstSendId ? sent : received).push_back(completion);
  }
}

std::vector<Completion> Endpoint::AwaitSent(size_t count) {
  EXPECT_TRUE(Eventually([&] { return Turn(), sent.size() >= count; })) << sent.size() << " came";
  return std::exchange(sent, {});
}

std::vector<Completion> Endpoint::AwaitReceived(size_t count) {
  EXPECT_TRUE(Eventually([&] { return Turn(), received.size() >= count; }))
      << received.size() << " came";
  return std::exchange(received, {});
}

std::string Endpoint::Payload(const Completion& completion) const {
  if (completion.status != device::kSuccess) return absl::StrCat("status ", completion.status);
  return {reinterpret_cast<const char*>(&memory[completion.id % depth * mtu]), completion.length};
}

std::vector<std::string> Endpoint::AwaitPayloads(size_t count) {
  std::vector<std::string> payloads;
  for (const Completion& completion : AwaitReceived(count)) payloads.push_back(Payload(completion));
  return payloads;
}

namespace {

bool Succeeds(const std::string& command) {
  return std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) == 0;
}

}  // namespace

void Shell(const std::string& command) { ASSERT_TRUE(Succeeds(command)) << command; }

void AddIpv6Address(const std::string& address, const std::string& netdev) {
  Shell(absl::StrCat("ip address add ", address, "/64 dev ", netdev, " nodad"));
  const std::string has_route =
      absl::StrCat("ip -6 route show table local ", address, " dev ", netdev, " | grep -q .");
  ASSERT_TRUE(Eventually([&] { return Succeeds(has_route); })) << has_route;
}

PrivateNetwork::PrivateNetwork()
    : original_(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)),
      entered_(unshare(CLONE_NEWNET) == 0) {
  if (const uid_t user = geteuid(); !entered_ && unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0) {
    std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
    entered_ = true;
  }
  if (entered_) Shell("ip link set lo up");
}

// Only real root can go back. Others stay, which does no harm to the soft and fake devices.
PrivateNetwork::~PrivateNetwork() {
  setns(original_, CLONE_NEWNET);
  close(original_);
}

std::string RandomLoopback() {
  std::random_device random;
  return absl::StrCat("127.", 1 + random() % 254, ".", random() % 256, ".", 1 + random() % 254);
}

}  // namespace rdmad::testing
