#include "tests/support/fake_device.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "dataplane/device/queue_limits.h"
#include "tests/support/fake_state.h"

namespace rdmad::testing {
namespace {

using Lock = std::lock_guard<std::mutex>;

device::PortState FirstState(const FakeOptions& options) {
  device::PortState state{.active = true,
                          .mtu = options.mtu,
                          .gids = {.port_name = absl::StrCat(options.name, ":", options.port),
                                   .link_layer = options.link_layer,
                                   .defaults = options.defaults},
                          .speed_mbps = options.speed_mbps};
  if (options.link_layer == LinkLayer::kInfiniBand) {
    state.lid = options.lid;
    state.gids.entries = {{0, options.gid, Protocol::kInfiniBand}};
  } else {
    const int prefix_length = options.gid.IsIpv4() ? 24 : 64;
    state.gids.entries = {{2, options.gid, Protocol::kRoceV1, "fakenet0", prefix_length},
                          {3, options.gid, Protocol::kRoceV2, "fakenet0", prefix_length}};
  }
  return state;
}

}  // namespace

absl::Status fake::Port::TakeFailure(FakeCall call) {
  auto failure = failures.extract(call);
  return failure ? failure.mapped() : absl::OkStatus();
}

Gid MakeGid(const std::string& ip) { return ParseAddress(ip).value().gid; }

FakeFabric::FakeFabric() : state_(std::make_shared<fake::Fabric>()) {}

std::vector<std::string> FakeFabric::violations() const {
  const Lock lock(state_->mutex);
  return state_->violations;
}

void FakeFabric::SkipToQpn(uint32_t qpn) {
  const Lock lock(state_->mutex);
  state_->next_qpn = qpn;
}

FakeDevice::FakeDevice(FakeFabric& fabric, const FakeOptions& options, size_t engines)
    : port_(new fake::Port{.fabric = fabric.state_,
                           .memlock_bytes = options.memlock_bytes,
                           .profile = options.profile,
                           .info = {.name = options.name,
                                    .port = options.port,
                                    .kind = "verbs",
                                    .driver = options.profile == Profile::kMana ? "mana" : "fake",
                                    .max_address_handles = options.max_address_handles,
                                    .max_queue_depth = options.max_queue_depth,
                                    .max_completion_depth = options.max_completion_depth,
                                    .max_sends_per_peer = options.max_sends_per_peer,
                                    .returns_receives = options.returns_receives,
                                    .has_ud = options.profile != Profile::kMana,
                                    .has_rc = options.profile == Profile::kMana ||
                                              options.profile == Profile::kUdAndRc ||
                                              options.profile == Profile::kBnxt,
                                    .unordered_sends = options.profile == Profile::kEfa,
                                    .hides_senders = options.profile == Profile::kEfa,
                                    .garbles_qpn_top = options.profile == Profile::kBnxt,
                                    .max_segments = options.profile == Profile::kBnxt   ? 6U
                                                    : options.profile == Profile::kMana ? 15U
                                                                                        : 30U},
                           .state = FirstState(options)}) {
  const Lock lock(port_->fabric->mutex);
  for (size_t i = 0; i < engines; ++i) port_->channels.emplace_back(port_->fabric->mutex);
  port_->fabric->ports.push_back(port_.get());
}

FakeDevice::~FakeDevice() {
  const Lock lock(port_->fabric->mutex);
  if (port_->counts.protection_domains + port_->counts.completion_queues != 0) {
    port_->Violation("the device was destroyed before its objects");
  }
  std::erase(port_->fabric->ports, port_.get());
}

const device::Info& FakeDevice::info() const { return port_->info; }

device::Channel& FakeDevice::channel(size_t engine) { return port_->channels.at(engine); }

absl::StatusOr<device::PortState> FakeDevice::QueryPort() {
  const Lock lock(port_->fabric->mutex);
  port_->event.Clear();
  RDMAD_RETURN_IF_ERROR(port_->TakeFailure(FakeCall::kQueryPort));
  if (port_->removed || port_->broken)
    return absl::NotFoundError(port_->info.name + " has been removed");
  return port_->state;
}

int FakeDevice::event_descriptor() const { return port_->event.descriptor(); }

absl::StatusOr<std::unique_ptr<device::ProtectionDomain>> FakeDevice::CreateProtectionDomain() {
  const Lock lock(port_->fabric->mutex);
  RDMAD_RETURN_IF_ERROR(port_->TakeFailure(FakeCall::kCreateProtectionDomain));
  return fake::MakeProtectionDomain(port_);
}

absl::StatusOr<std::unique_ptr<device::CompletionQueue>> FakeDevice::CreateCompletionQueue(
    size_t engine, uint32_t depth, uint64_t cookie) {
  const Lock lock(port_->fabric->mutex);
  RDMAD_RETURN_IF_ERROR(port_->TakeFailure(FakeCall::kCreateCompletionQueue));
  RDMAD_RETURN_IF_ERROR(
      device::ValidateCompletionQueue(port_->info, port_->channels.size(), engine, depth));
  return fake::MakeCompletionQueue(port_, engine, depth, cookie);
}

FakeCounts FakeDevice::counts() const {
  const Lock lock(port_->fabric->mutex);
  FakeCounts counts = port_->counts;
  counts.memory_regions = port_->regions.size();
  counts.address_handles = port_->handles.size();
  counts.queue_pairs = port_->pairs.size();
  for (const auto& [number, pair] : port_->pairs) {
    counts.reliable_pairs += pair->reliable() ? 1 : 0;
    counts.held_sends += pair->held_sends();
    counts.waiting_receives += pair->waiting_receives();
  }
  return counts;
}

std::vector<Route> FakeDevice::routes() const {
  const Lock lock(port_->fabric->mutex);
  std::vector<Route> routes;
  routes.reserve(port_->handles.size());
  for (const auto& [pointer, handle] : port_->handles) routes.push_back(handle.route);
  for (const auto& [number, pair] : port_->pairs) {
    if (const auto& connection = pair->connection()) routes.push_back(connection->route);
  }
  return routes;
}

void FakeDevice::HoldSends(uint32_t from_bytes) {
  const Lock lock(port_->fabric->mutex);
  port_->held_from_bytes = from_bytes;
}

void FakeDevice::ReleaseSends() {
  const Lock lock(port_->fabric->mutex);
  port_->held_from_bytes.reset();
  for (const auto& [number, pair] : port_->pairs) pair->RunSends();
}

void FakeDevice::HaltQueuePair(uint32_t qpn) {
  const Lock lock(port_->fabric->mutex);
  port_->pairs.at(qpn)->Halt();
}

void FakeDevice::HaltReliablePairs() {
  const Lock lock(port_->fabric->mutex);
  for (const auto& [number, pair] : port_->pairs) {
    if (pair->reliable()) pair->Halt();
  }
}

void FakeDevice::RefuseSendsAfter(uint32_t qpn, size_t accepted) {
  const Lock lock(port_->fabric->mutex);
  port_->pairs.at(qpn)->RefuseSendsAfter(accepted);
}

void FakeDevice::BreakCompletionQueue(uint32_t qpn) {
  const Lock lock(port_->fabric->mutex);
  port_->pairs.at(qpn)->queue().Break();
}

void FakeDevice::InjectCompletion(uint32_t qpn, const device::Completion& completion) {
  const Lock lock(port_->fabric->mutex);
  port_->pairs.at(qpn)->queue().Add({completion});
}

void FakeDevice::InjectPacket(const FakePacket& packet) {
  const Lock lock(port_->fabric->mutex);
  port_->pairs.at(packet.qpn)->Receive(packet);
}

void FakeDevice::SetWireMtu(uint32_t bytes) {
  const Lock lock(port_->fabric->mutex);
  port_->wire_mtu = bytes;
}

void FakeDevice::MarkPackets() {
  const Lock lock(port_->fabric->mutex);
  port_->marks = true;
}

void FakeDevice::SetNeighbour(const Gid& gid, Neighbour state) {
  const Lock lock(port_->fabric->mutex);
  port_->neighbours[gid.bytes] = state;
  port_->fabric->neighbours_changed.notify_all();
}

void FakeDevice::SetPort(const device::PortState& state) {
  const Lock lock(port_->fabric->mutex);
  port_->state = state;
  port_->event.Set();
}

void FakeDevice::Remove() {
  const Lock lock(port_->fabric->mutex);
  port_->removed = true;
  port_->event.Set();
}

void FakeDevice::Restore() {
  const Lock lock(port_->fabric->mutex);
  port_->removed = false;
}

void FakeDevice::Break() {
  const Lock lock(port_->fabric->mutex);
  port_->broken = true;
}

void FakeDevice::ChangeMac(bool announced) {
  const Lock lock(port_->fabric->mutex);
  ++port_->mac;
  for (fake::Port* other : port_->fabric->ports) {
    if (announced) other->moved_neighbours.push_back(port_->state.gids.entries.at(0).gid);
  }
}

bool FakeDevice::Suspend() {
  const Lock lock(port_->fabric->mutex);
  return port_->suspended = true;
}

void FakeDevice::Release() {
  const Lock lock(port_->fabric->mutex);
  for (const auto& [number, pair] : port_->pairs) pair->Release();
  for (const auto& [number, pair] : port_->pairs) pair->PromptSenders();
  for (auto& [pointer, handle] : port_->handles) handle.released = true;
}

absl::Status FakeDevice::Reopen() {
  const Lock lock(port_->fabric->mutex);
  if (port_->removed) return absl::NotFoundError(port_->info.name + " has been removed");
  port_->suspended = port_->broken = false;
  return absl::OkStatus();
}

std::vector<Gid> FakeDevice::TakeMovedNeighbours() {
  const Lock lock(port_->fabric->mutex);
  return std::exchange(port_->moved_neighbours, {});
}

void FakeDevice::FailNext(FakeCall call, absl::Status status) {
  const Lock lock(port_->fabric->mutex);
  port_->failures[call] = std::move(status);
}

}  // namespace rdmad::testing
