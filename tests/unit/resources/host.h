#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/os/cpus.h"
#include "dataplane/device/verbs/verbs_device.h"
#include "server/objects/resources.h"
#include "tests/support/fake_device.h"
#include "tests/support/ring_client.h"

namespace rdmad::resources {

using testing::Done;
using ::testing::ElementsAre;
using testing::Eventually;
using testing::Fails;
using testing::FakeCall;
using testing::FakeOptions;
using ::testing::IsEmpty;
using testing::MakeGid;
using testing::Must;
using testing::Neighbour;
using Code = absl::StatusCode;

inline constexpr Caller kAlice{10};
inline constexpr Caller kBob{11};
inline constexpr Caller kAdmin{kOperator, true};

// Null if the tests have no verbs device.
inline const char* RealDevice() { return std::getenv("RDMAD_TEST_VERBS_DEVICE"); }
// As the name of a host's port, it stands for that device.
inline constexpr char kRealDevice[] = "real";

// An address on the fake fabric at which nobody listens.
inline Address Nobody(int number) {
  return {.gid = MakeGid("192.0.2." + std::to_string(100 + number)), .qpn = 5};
}

// It must be destroyed before its Host.
struct Client : testing::RingClient {
  using RingClient::RingClient;

  Done SendAndWait(uint64_t peer, const std::string& text = "x") {
    Send(peer, text);
    return Await(1)[0];
  }
  const Address& address() const { return info.queue_pair.address; }
  Ref vector() const { return {info.vector.handle}; }

  EndpointInfo info;
  std::vector<Attachment> attachments;
};

// Resources with two engines that sleep whenever they can, on one fake port.
class Host {
 public:
  Host(testing::FakeFabric& fabric, const FakeOptions& options, const std::string& rail = "",
       const Limits& limits = {}) {
    const std::vector<int> cpus = os::AllowedCpus();
    resources_ = Must(Resources::Start({cpus.front(), cpus.back()}, {}, limits));
    resources_->keyring().Adopt("the cluster's secret");
    std::unique_ptr<device::Device> device = OpenDevice(fabric, options);
    port_ = device.get();
    Must(resources_->ports().AddPort(std::move(device), "", rail));
    Must(resources_->objects().AddOwner(kAlice.owner, "alice"));
    Must(resources_->objects().AddOwner(kBob.owner, "bob"));
    Must(resources_->objects().AddOwner(kOperator, "operator"));
  }

  Resources* operator->() { return resources_.get(); }
  Resources& resources() { return *resources_; }
  testing::FakeDevice& device() { return *device_; }
  device::Device& port() { return *port_; }
  testing::FakeDevice* fake() { return device_; }  // Null on the real device.
  uint64_t Count(const std::string& counter) {
    return resources_->statistics().Status().counters.at(counter);
  }

  // With `beside`, it shares that client's domain and vector.
  Client Open(uint32_t engine = 0, const Caller& caller = kAlice, const Client* beside = nullptr,
              bool messages = false) {
    constexpr uint32_t kDepth = 64;
    EndpointInfo info;
    info.domain =
        beside ? beside->info.domain : Must(resources_->memory().CreateDomain(caller, "", ""));
    const Ref domain{info.domain.handle};
    info.vector = beside ? beside->info.vector
                         : Must(resources_->addresses().CreateVector(caller, "", domain, "g", {}));
    info.completion_queue =
        Must(resources_->queues().CreateCompletionQueue(caller, {.completion_vector = engine}));
    info.queue_pair =
        Must(resources_->queues().CreateQueuePair(caller, {"",
                                                           domain,
                                                           {info.completion_queue.handle},
                                                           {info.vector.handle},
                                                           kDepth,
                                                           kDepth,
                                                           kDefaultQkey,
                                                           messages}));
    info.region = Must(resources_->memory().CreateRegion(caller, "", domain,
                                                         2 * kDepth * info.queue_pair.address.mtu));
    return Attach(info);
  }

  Client Attach(const EndpointInfo& info) {
    const Caller owner{info.domain.owner};
    std::vector<Attachment> parts;
    parts.push_back(
        Must(resources_->objects().Attach(owner, Kind::kQueuePair, info.queue_pair.handle)));
    parts.push_back(Must(
        resources_->objects().Attach(owner, Kind::kCompletionQueue, info.completion_queue.handle)));
    parts.push_back(
        Must(resources_->objects().Attach(owner, Kind::kMemoryRegion, info.region.handle)));
    Client client({parts[0].memory->mapping.data(), info.queue_pair.shape,
                   parts[1].memory->mapping.data(), info.completion_queue.shape,
                   parts[1].wake_socket.get(), parts[2].memory->mapping.data(), info.region.handle,
                   info.queue_pair.address.mtu});
    client.info = info;
    client.attachments = std::move(parts);
    return client;
  }

  // Returns once the device has the buffers.
  void Listen(Client& client, size_t buffers = 1) {
    const size_t before = device_->counts().waiting_receives;
    client.Receive(buffers);
    ASSERT_TRUE(Eventually([&] { return device_->counts().waiting_receives == before + buffers; }));
  }

  absl::StatusOr<EntryInfo> TryInsert(const Client& client, const NewEntry& entry) {
    return Must(resources_->addresses().Insert({client.info.domain.owner}, client.vector(),
                                               {&entry, 1}))
        .at(0);
  }
  uint64_t Insert(const Client& client, const Address& address) {
    return Must(TryInsert(client, {"", address})).id;
  }
  absl::StatusOr<EntryInfo> Lookup(const Client& client, const EntryKey& key) {
    return Must(resources_->addresses().Lookup(kAdmin, client.vector(), {&key, 1})).at(0);
  }

  template <typename Change>
  void ChangePort(Change change) {
    device::PortState state = Must(device_->QueryPort());
    change(state);
    device_->SetPort(state);
    resources_->ports().RefreshPorts();
  }

  [[nodiscard]] bool BecomesEmpty() {
    for (const auto& [kind, count] : resources_->statistics().Status().objects)
      EXPECT_EQ(count, 0U) << kind;
    return Eventually([&] { return device_->counts().live_objects() == 0; });
  }

 private:
  std::unique_ptr<device::Device> OpenDevice(testing::FakeFabric& fabric,
                                             const FakeOptions& options) {
    if (options.name == kRealDevice) {
      const bool rc_only = options.profile == testing::Profile::kMana;
      return Must(
          device::OpenVerbsDevice(RealDevice(), 1, resources_->engine_counters(),
                                  {rc_only ? device::LinkMode::kRc : device::LinkMode::kAuto}));
    }
    auto device = std::make_unique<testing::FakeDevice>(fabric, options, 2);
    device_ = device.get();
    return device;
  }

  std::unique_ptr<Resources> resources_;
  testing::FakeDevice* device_ = nullptr;
  device::Device* port_ = nullptr;
};

// Any breach of the device interface fails the test, also one while the hosts shut down.
class FabricTest : public ::testing::Test {
 protected:
  ~FabricTest() override { EXPECT_THAT(fabric_.violations(), IsEmpty()); }

  testing::FakeFabric fabric_;
};

}  // namespace rdmad::resources
