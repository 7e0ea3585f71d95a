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

Node::~Node() {
  if (endpoint_ != nullptr) endpoint_->Stop();
}

absl::Status Node::Announce() {
  if (joined_) return absl::OkStatus();
  if (endpoint_ == nullptr) RDMAD_RETURN_IF_ERROR(Open());
  const directory::Member member{name_, endpoint_->info().queue_pair.address};
  absl::Status status = directory_.Join(directory::kNodesGroup, {&member, 1}).front();
  joined_ = status.ok();
  if (!absl::IsAlreadyExists(status)) return status;
  return absl::AlreadyExistsError(absl::StrCat(
      "another daemon has the node name ", Quote(name_),
      "; give each its own --node, or, if that one has died, wait for its lease to end"));
}

absl::Status Node::Open() {
  RDMAD_ASSIGN_OR_RETURN(const auto path, manager_.SelectPath("", std::nullopt, {}));
  RDMAD_ASSIGN_OR_RETURN(endpoint_,
                         ProbeEndpoint::Open(manager_, endpoints_, path, probe::kAnswerDepth,
                                             probe::StreamDepth(path.device.kind)));
  responder_.emplace(endpoint_->MakeStation(),
                     [this](const rings::Completion& datagram) { OnStranger(datagram); });
  endpoint_->Start(
      [this] { return responder_->Poll() ? engine::Activity::kWorked : engine::Activity::kIdle; });
  return absl::OkStatus();
}

void Node::OnStranger(const rings::Completion& datagram) {
  if (admitting_.load() >= kMaxAdmitting) return;
  ++admitting_;
  admissions_.Post([this, address = Address{.gid = {datagram.source_gid},
                                            .lid = datagram.source_lid,
                                            .qpn = datagram.source_qpn}] {
    Admit(address);
    --admitting_;
  });
}

void Node::Admit(const Address& address) {
  const absl::StatusOr<uint64_t> peer = endpoint_->Insert(address);
  if (!peer.ok() || std::find(guests_.begin(), guests_.end(), *peer) != guests_.end()) return;
  guests_.push_back(*peer);
  if (guests_.size() <= kMaxGuests) return;
  const resources::EntryKey oldest = guests_.front();
  guests_.pop_front();
  manager_.Remove(ProbeEndpoint::kCaller, endpoint_->vector(), {&oldest, 1}).IgnoreError();
}

}  // namespace rdmad::endpoints
