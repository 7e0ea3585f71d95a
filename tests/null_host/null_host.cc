#include "tests/null_host/null_host.h"

#include <sys/un.h>

#include "common/os/errors.h"
#include "common/os/unix_socket.h"
#include "dataplane/engine/messenger.h"

namespace rdmad::testing {
namespace {

constexpr uint64_t kNullDomain = 1;

template <typename Object>
std::shared_ptr<Object> Borrow(Object& object) {
  return {std::shared_ptr<void>(), &object};
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// It takes half the descriptors of a pair, which matters with ten thousand endpoints.
os::Descriptor SocketToItself() {
  os::Descriptor made(socket(AF_UNIX, SOCK_DGRAM, 0));
  sockaddr_un name{.sun_family = AF_UNIX};
  auto* address = reinterpret_cast<sockaddr*>(&name);
  socklen_t size = sizeof name;
  if (bind(made.get(), address, sizeof name.sun_family) != 0 ||
      getsockname(made.get(), address, &size) != 0 || connect(made.get(), address, size) != 0) {
    Require(os::LastError("cannot make a wake-up socket"));
  }
  return made;
}

}  // namespace

NullHost::NullHost(NullWire& wire, bool with_rc) : wire_(wire) {
  alarm_.poller = os::Poller::Create().value();
  loop_.emplace(0, static_cast<Events&>(*this), alarm_, std::span<engine::HandoffLink*>(),
                std::span<engine::HandoffLink*>());
  Require(loop_->SetPort(0, {&channel_, kMtu, 256, {NullWire::kGid}}));

  engine::MessagePortSpec spec{.handle = message_port_ = NewHandle(),
                               .events = this,
                               .rc_events = with_rc ? this : nullptr,
                               .send_depth = 128,
                               .receive_depth = 512};
  const auto completions = NewCompletions(spec.handle);
  spec.completions = completions;
  spec.queue = Borrow(wire_.AddPair(*completions));
  address_.qpn = spec.queue->number();
  address_.incarnation = NewIncarnation();
  spec.address = address_;
  spec.secrets = &secrets_;
  spec.memory = {NewMemory(spec.bytes(kMtu)).get(), spec.bytes(kMtu)};
  loop_->AddMessagePort(std::move(spec));
}

NullHost::~NullHost() {
  for (const uint64_t queue : queues_) loop_->RemoveQueuePair(queue);
}

NullEndpoint& NullHost::Open(bool messages, uint32_t depth, size_t bytes, bool managed) {
  engine::QueuePairSpec spec{.handle = NewHandle(),
                             .domain = kNullDomain,
                             .completion_queue = NewHandle(),
                             .vector = NewHandle(),
                             .address = address_};
  spec.shape = {engine::SlotOf(spec.handle), depth, depth, managed, managed ? 64U : 0U};
  spec.rings = NewMemory(spec.shape.bytes());
  const rings::CompletionShape shape{1, 4 * depth};
  const std::shared_ptr<std::byte> ring = NewMemory(shape.bytes());
  const int wake_socket = sockets_.emplace_back(SocketToItself()).get();
  const auto completions = NewCompletions(spec.completion_queue);
  Require(alarm_.poller.Add(wake_socket, spec.completion_queue));
  loop_->AddCompletionQueue({spec.completion_queue, 0, ring, shape, wake_socket, completions});
  spec.address.incarnation = NewIncarnation();
  if (messages) {
    spec.message_port = message_port_;
  } else {
    spec.device = Borrow(wire_.AddPair(*completions));
    spec.address.qpn = spec.device->number();
    spec.address.qkey = kDefaultQkey;
  }
  loop_->AddQueuePair(spec);
  queues_.push_back(spec.handle);

  const uint64_t region = NewHandle();
  const std::span memory(NewMemory(bytes).get(), bytes);
  loop_->AddRegion({region, kNullDomain, memory});
  loop_->SetRcKey(region, 0, {.registration = std::make_shared<int>()});
  return endpoints_.emplace_back(
      NullEndpoint{{spec.rings.get(), spec.shape, ring.get(), shape,
                    [wake_socket] { os::SendWakeup(wake_socket); }},
                   spec.address,
                   spec.vector,
                   region,
                   {{{spec.rings.get(), spec.shape.bytes()}, {ring.get(), shape.bytes()}}},
                   memory});
}

uint64_t NullHost::AddPeer(const NullEndpoint& from, const Address& to) {
  const uint64_t id = engine::MakeHandle(1, peers_++);
  engine::PeerTable& peers = loop_->vector(from.vector);
  peers.Add({id, to});
  peers.SetRoute(id, {engine::PeerRoute::Kind::kDevice, std::make_shared<device::AddressHandle>()});
  return id;
}

void NullHost::ConnectRc(NullHost& other) {
  std::array<engine::RcLinkSpec, 2> specs;
  std::array<std::vector<NullPair*>, 2> pairs;
  const std::array<NullHost*, 2> hosts{this, &other};
  for (size_t end = 0; end < 2; ++end) {
    specs[end] = {.handle = hosts[end]->NewHandle(),
                  .id = 1,
                  .host = {NullWire::kGid.bytes, hosts[1 - end]->address_.qpn},
                  .keep_alive = std::make_shared<engine::KeepAlive>()};
    const auto completions = hosts[end]->NewCompletions(specs[end].handle);
    engine::RcRailSpec& rail = specs[end].rails.emplace_back(engine::RcRailSpec{0, completions});
    for (auto& qp : rail.queue_pairs) {
      qp = Borrow(*pairs[end].emplace_back(&wire_.AddPair(*completions)));
    }
  }
  for (size_t end = 0; end < 2; ++end) {
    for (size_t i = 0; i < pairs[end].size(); ++i) pairs[end][i]->Join(*pairs[1 - end][i]);
    hosts[end]->loop_->messenger()->rc().Add(std::move(specs[end]));
  }
}

void NullHost::Serve() {
  for (; !wanted_links_.empty(); wanted_links_.pop_back()) {
    loop_->SetLink(wanted_links_.back(),
                   {transport::kPaths, std::make_shared<device::AddressHandle>()});
  }
}

uint64_t NullHost::NewHandle() {
  ++handles_;
  return engine::MakeHandle(handles_, handles_);
}

std::shared_ptr<std::byte> NullHost::NewMemory(size_t bytes) {
  constexpr std::align_val_t kAlignment{rings::kApart};
  return memory_.emplace_back(new (kAlignment) std::byte[bytes](),
                              [](std::byte* memory) { operator delete[](memory, kAlignment); });
}

std::shared_ptr<NullCompletions> NullHost::NewCompletions(uint64_t cookie) {
  return Borrow(completions_.emplace_back(channel_, cookie));
}

}  // namespace rdmad::testing
