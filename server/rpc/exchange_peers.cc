#include "server/rpc/exchange_peers.h"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/rpc/convert.h"

namespace rdmad::rpc {

ExchangePeers::ExchangePeers(const Backends& backends, const ExchangeEndpoint& endpoint,
                             std::function<bool()> cancelled)
    : backends_(backends),
      caller_(endpoint.caller()),
      vector_{endpoint.info().vector.handle},
      group_(endpoint.info().group),
      cancelled_(std::move(cancelled)) {}

absl::StatusOr<resources::EntryInfo> ExchangePeers::Find(const v1::Peer& peer) {
  return peer.name().empty() ? Insert(peer.address()) : FindMember(peer.name());
}

absl::StatusOr<resources::EntryInfo> ExchangePeers::Lookup(const resources::EntryKey& key) const {
  RDMAD_ASSIGN_OR_RETURN(auto results, backends_.manager.Lookup(caller_, vector_, {&key, 1}));
  return std::move(results.front());
}

absl::StatusOr<resources::EntryInfo> ExchangePeers::FindMember(const std::string& name) const {
  using std::chrono::milliseconds;
  RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
  if (group_.empty()) {
    return absl::NotFoundError(
        absl::StrCat("the endpoint follows no group, so it knows nobody called ", Quote(name),
                     "; open it with a group, or give the peer's address and no name"));
  }
  const auto give_up = os::Clock::now() + std::chrono::seconds(10);
  for (milliseconds pause{1}; os::Clock::now() < give_up;
       pause = std::min(2 * pause, milliseconds{100})) {
    // The vector comes first, because it still answers while the directory is away.
    absl::StatusOr<resources::EntryInfo> entry = Lookup(name);
    if (!absl::IsNotFound(entry.status())) return entry;
    if (cancelled_()) return absl::CancelledError("the call was cancelled");
    // A member that has only just joined is still on its way to the vector.
    RDMAD_RETURN_IF_ERROR(backends_.directory.Resolve(group_, name).status());
    std::this_thread::sleep_for(pause);
  }
  return absl::UnavailableError(absl::StrCat(
      group_, "/", name,
      " is in the directory but has not reached this endpoint's vector; see the daemon's log"));
}

absl::StatusOr<resources::EntryInfo> ExchangePeers::Insert(const v1::Address& message) {
  RDMAD_ASSIGN_OR_RETURN(const Address address, FromProto(message));
  if (address.qkey != kTransportQkey || address.incarnation == 0) {
    return absl::InvalidArgumentError(
        "that is not the address of a message endpoint, which has the Q_Key 0x52444d41 and an "
        "incarnation; give the whole address that its owner got on opening it");
  }
  const resources::NewEntry wanted{"", address};
  RDMAD_ASSIGN_OR_RETURN(auto results, backends_.manager.Insert(caller_, vector_, {&wanted, 1}));
  absl::StatusOr<resources::EntryInfo>& entry = results.front();
  if (entry.ok() && !entry->followed) inserted_.insert(entry->id);
  return std::move(entry);
}

v1::Peer ExchangePeers::SenderOf(const rings::Completion& completion) {
  const bool stranger = (completion.flags & rings::kStranger) != 0;
  resources::EntryInfo sender = last_sender_;
  if (stranger || completion.peer != sender.id) {
    sender = {.address = {.gid = {completion.source_gid},
                          .lid = completion.source_lid,
                          .qpn = completion.source_qpn,
                          .qkey = kTransportQkey,
                          .service_level = completion.service_level,
                          .incarnation = stranger ? completion.peer : 0}};
    // By now a stranger may have reached the vector, and a member may have left it.
    const auto entry =
        stranger ? Lookup(sender.address) : Lookup(resources::SenderId{completion.peer});
    if (entry.ok()) sender = last_sender_ = *entry;
  }
  v1::Peer peer;
  peer.set_name(sender.name);
  *peer.mutable_address() = ToProto(sender.address);
  return peer;
}

void ExchangePeers::Trim(absl::FunctionRef<bool(uint64_t peer)> in_use) {
  constexpr size_t kMostInserted = 4096;
  if (inserted_.size() < kMostInserted) return;
  std::vector<resources::EntryKey> idle;
  absl::erase_if(inserted_, [&](uint64_t peer) {
    if (in_use(peer)) return false;
    idle.emplace_back(peer);
    return true;
  });
  backends_.manager.Remove(caller_, vector_, idle).IgnoreError();  // The vector may have gone.
}

}  // namespace rdmad::rpc
