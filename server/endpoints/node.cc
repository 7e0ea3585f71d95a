#include "server/endpoints/node.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "dataplane/base/text.h"
#include "dataplane/probe/limits.h"

namespace rdmad::endpoints {
namespace {

// Anybody on the fabric can send us a query, so what they cost is bounded.
constexpr size_t kMaxGuests = 256;
constexpr size_t kMaxAdmitting = 16;

}  // namespace

absl::Status Node::Announce() {
  if (joined_) return absl::OkStatus();
  RDMAD_RETURN_IF_ERROR(Open(false, datagrams_));
  RDMAD_RETURN_IF_ERROR(Open(true, messages_));
  const probe::MessageResponder other{messages_->address().incarnation, messages_->address().qpn};
  const directory::Member member{name_, datagrams_->address(), other.ToBlob()};
  absl::Status status = directory_.Join(directory::kNodesGroup, {&member, 1}).front();
  joined_ = status.ok();
  if (!absl::IsAlreadyExists(status)) return status;
  return absl::AlreadyExistsError(absl::StrCat(
      "another daemon has the node name ", Quote(name_),
      "; give each its own --node, or, if that one has died, wait for its lease to end"));
}

absl::Status Node::Open(bool messages, std::optional<HostedResponder>& responder) {
  if (responder) return absl::OkStatus();
  RDMAD_ASSIGN_OR_RETURN(const auto path, manager_.SelectPath("", std::nullopt, {}));
  const probe::Layout layout = probe::ResponderLayout(messages, path.device.kind, path.address.mtu);
  RDMAD_ASSIGN_OR_RETURN(auto endpoint, ProbeEndpoint::Open(manager_, endpoints_, path, layout));
  responder.emplace(manager_, std::move(endpoint));
  return absl::OkStatus();
}

HostedResponder::HostedResponder(resources::Manager& manager,
                                 std::unique_ptr<ProbeEndpoint> endpoint)
    : manager_(manager),
      endpoint_(std::move(endpoint)),
      responder_(endpoint_->MakeStation(),
                 [this](const rings::Completion& query) { OnStranger(query); }) {
  endpoint_->Start(
      [this] { return responder_.Poll() ? engine::Activity::kWorked : engine::Activity::kIdle; });
}

HostedResponder::~HostedResponder() { endpoint_->Stop(); }

void HostedResponder::OnStranger(const rings::Completion& query) {
  if (admitting_.load() >= kMaxAdmitting) return;
  ++admitting_;
  admissions_.Post([this, address = Address{.gid = {query.source_gid},
                                            .lid = query.source_lid,
                                            .qpn = query.source_qpn,
                                            .qkey = this->address().qkey,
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
  manager_.Remove(ProbeEndpoint::kCaller, endpoint_->vector(), {&oldest, 1}).IgnoreError();
}

}  // namespace rdmad::endpoints
