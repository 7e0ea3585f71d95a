#include "server/endpoints/node.h"

#include <algorithm>

#include "dataplane/probe/limits.h"

namespace rdmad::endpoints {
namespace {

// Anybody on the fabric can send us a query, so what they cost is bounded.
constexpr size_t kMaxGuests = 256;
constexpr size_t kMaxAdmitting = 16;

}  // namespace

absl::Status Node::Announce() {
  absl::Status opened = OpenResponders();
  const directory::Member member = Describe();
  if (member.ports.empty()) return opened;
  if (member == published_) return opened;
  if (published_) {
    directory_.Replace(directory::kNodesGroup, *(published_ = member));
    return opened;
  }
  absl::Status claimed = directory_.ClaimNode(member);
  RDMAD_RETURN_IF_ERROR(claimed);
  published_ = member;
  return opened;
}

Node::~Node() {
  if (published_) directory_.Leave(directory::kNodesGroup, {&*published_, 1});
}

absl::Status Node::OpenResponders() {
  absl::Status first_problem;
  const auto open = [&](const std::string& port, bool messages) {
    auto responder = Open(port, messages);
    first_problem.Update(responder.status());
    return std::move(responder).value_or(nullptr);
  };
  const std::vector<resources::PortReport> ports = resources_.ports().ListPorts();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].problem.ok()) continue;
    if (const auto known = datagrams_.find(i); known != datagrams_.end()) {
      if (known->second == nullptr || known->second->buffer_bytes() >= ports[i].state.mtu) continue;
      if (auto larger = open(resources::PortName(ports[i].info), false))
        known->second = std::move(larger);
      continue;
    }
    if (datagrams_.size() == kMaxPorts) continue;
    const bool has_ud = ports[i].info.has_ud;
    auto responder = has_ud ? open(resources::PortName(ports[i].info), false) : nullptr;
    if (has_ud && responder == nullptr) continue;
    datagrams_[i] = std::move(responder);
  }
  if (messages_ == nullptr) messages_ = open("", true);
  return first_problem;
}

absl::StatusOr<std::unique_ptr<HostedResponder>> Node::Open(const std::string& port,
                                                            bool messages) {
  RDMAD_ASSIGN_OR_RETURN(const auto path, resources_.ports().SelectPath(port, {}, {}));
  const probe::Layout layout = probe::ResponderLayout(messages, path.device.kind, path.address.mtu);
  RDMAD_ASSIGN_OR_RETURN(auto endpoint,
                         ProbeEndpoint::Open(resources_, endpoints_, path, layout, port.empty()));
  return std::make_unique<HostedResponder>(resources_, std::move(endpoint));
}

directory::Member Node::Describe() const {
  directory::Member member{.name = name_};
  for (const auto& [place, responder] : datagrams_) {
    if (responder != nullptr) member.ports.push_back(responder->ports().front());
  }
  for (const PortAddress& port :
       messages_ != nullptr ? messages_->ports() : std::vector<PortAddress>()) {
    if (IsRcOnly(port.address.qpn)) member.ports.emplace_back(port).address.qkey = kDefaultQkey;
    probe::MessageResponder{port.address.gid.bytes, port.address.incarnation, port.address.qpn}
        .AppendTo(member.blob);
  }
  for (PortAddress& port : member.ports) port.address.incarnation = incarnation_;
  if (!member.ports.empty()) member.address = member.ports.front().address;
  return member;
}

HostedResponder::HostedResponder(resources::Resources& resources,
                                 std::unique_ptr<ProbeEndpoint> endpoint)
    : resources_(resources),
      endpoint_(std::move(endpoint)),
      responder_(endpoint_->MakeStation(),
                 [this](const rings::Completion& query) { OnUnknownSender(query); }) {
  endpoint_->Start(
      [this] { return responder_.Poll() ? engine::Activity::kWorked : engine::Activity::kIdle; });
}

HostedResponder::~HostedResponder() { endpoint_->Stop(); }

std::vector<PortAddress> HostedResponder::ports() const {
  const resources::EndpointInfo& opened = endpoint_->info();
  return resources_.objects()
      .Get<resources::Endpoint>(ProbeEndpoint::kCaller, {opened.handle})
      .value_or(opened)
      .ports;
}

void HostedResponder::OnUnknownSender(const rings::Completion& query) {
  if (admitting_.load() >= kMaxAdmitting) return;
  ++admitting_;
  admissions_.Post([this, address = Address{.gid = {query.source_gid},
                                            .lid = query.source_lid,
                                            .qpn = query.source_qpn,
                                            .qkey = endpoint_->info().queue_pair.address.qkey,
                                            .incarnation = query.peer}] {
    Admit(address);
    --admitting_;
  });
}

void HostedResponder::Admit(const Address& address) {
  const absl::StatusOr<uint64_t> peer = endpoint_->Insert(address);
  if (!peer.ok() || std::find(guests_.begin(), guests_.end(), *peer) != guests_.end()) return;
  guests_.push_back(*peer);
  if (guests_.size() <= kMaxGuests) return;
  const resources::EntryKey oldest = guests_.front();
  guests_.pop_front();
  resources_.addresses()
      .Remove(ProbeEndpoint::kCaller, endpoint_->vector(), {&oldest, 1})
      .IgnoreError();
}

}  // namespace rdmad::endpoints
