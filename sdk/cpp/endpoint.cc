#include "rdmad/endpoint.h"

#include <algorithm>
#include <cstdio>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "dataplane/base/text.h"
#include "rdmad/addresses.h"

namespace rdmad {
namespace {

constexpr std::chrono::seconds kLingerOnClose{2};
constexpr int kMaxAttempts = 3;
// Peers come and go, so each cache starts afresh when it is full.
constexpr size_t kMaxCachedPeers = 65536;

constexpr size_t kMaxStrangers = 4096;

uint32_t SmallerMtu(uint32_t ours, const v1::Entry& entry) {
  return entry.address().mtu() == 0 ? ours : std::min(ours, entry.address().mtu());
}

v1::OpenEndpointRequest ToRequest(const MemberPath& member, const EndpointOptions& options) {
  v1::OpenEndpointRequest request;
  request.set_group(member.group);
  request.set_name(member.name);
  request.set_blob(options.blob);
  request.set_join_later(true);
  request.set_service(options.service);
  request.set_device(options.device);
  request.set_send_depth(options.send_depth);
  request.set_receive_depth(options.receive_depth);
  if (options.qkey) request.set_qkey(*options.qkey);
  if (options.completion_vector) request.set_completion_vector(*options.completion_vector);
  *request.mutable_options() = options.route;
  return request;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Client& client,
                                                         std::string_view path,
                                                         const EndpointOptions& options) {
  if (options.service != v1::SERVICE_DATAGRAMS) {
    return absl::InvalidArgumentError(
        "the endpoint's options name no service; set it to v1::SERVICE_DATAGRAMS");
  }
  MemberPath member;
  if (!path.empty()) {
    RDMAD_ASSIGN_OR_RETURN(member, ParseMemberPath(path));
  }
  RDMAD_ASSIGN_OR_RETURN(auto raw,
                         RawEndpoint::Open(client, ToRequest(member, options), options.spin));
  std::unique_ptr<Endpoint> endpoint(new Endpoint(std::move(raw)));
  // Only now, with receives posted: a peer may send as soon as it sees the name.
  if (!member.name.empty()) RDMAD_RETURN_IF_ERROR(endpoint->raw_->Join());
  return endpoint;
}

Endpoint::Endpoint(std::unique_ptr<RawEndpoint> raw)
    : raw_(std::move(raw)), sends_(raw_->rings().send_depth()) {
  for (uint32_t slot = 0; slot < sends_.size(); ++slot) free_send_slots_.push_back(slot);
  for (uint32_t slot = 0; slot < raw_->rings().receive_depth(); ++slot) PostReceive(slot);
  raw_->rings().RingDoorbells();
}

Endpoint::~Endpoint() {
  if (!unflushed_) return;
  if (const absl::Status status = Flush(After(kLingerOnClose)); !status.ok()) {
    Fail(status, 1);  // A failure that came before a timeout is still the first.
    std::fprintf(stderr, "rdmad: an endpoint was closed with failed sends: %s\n",
                 std::string(first_failure_.message()).c_str());
  }
}

absl::Status Endpoint::Send(std::string_view name, std::string_view data) {
  RDMAD_RETURN_IF_ERROR(Post(name, data));
  return Flush();
}

absl::Status Endpoint::Send(const Peer& peer, std::string_view data) {
  RDMAD_RETURN_IF_ERROR(Post(peer, data));
  return Flush();
}

absl::Status Endpoint::Post(std::string_view name, std::string_view data) {
  if (name.empty()) return ValidateName("peer name", name);
  return Post(Peer{.name = std::string(name)}, data);
}

absl::Status Endpoint::Post(const Peer& peer, std::string_view data) {
  RDMAD_ASSIGN_OR_RETURN(const Destination destination, Locate(peer));
  if (data.size() > destination.mtu) {
    return raw_->Explain({.length = static_cast<uint32_t>(std::min<size_t>(data.size(), ~0U)),
                          .detail = destination.mtu,
                          .cause = rings::Cause::kTooLong});
  }
  if (free_send_slots_.empty()) RDMAD_RETURN_IF_ERROR(WaitForFreeSlots(1, After(kCallTimeout)));
  const uint32_t slot = free_send_slots_.back();
  free_send_slots_.pop_back();
  data.copy(reinterpret_cast<char*>(&raw_->memory()[SendOffset(slot)]), data.size());
  sends_[slot] = {.peer = peer, .length = static_cast<uint32_t>(data.size())};
  unflushed_ = true;
  PostSend(slot, destination.id);
  raw_->rings().RingDoorbells();
  return absl::OkStatus();
}

absl::Status Endpoint::Flush(Deadline deadline) {
  absl::Status waited = WaitForFreeSlots(sends_.size(), deadline);
  if (absl::IsUnavailable(waited) || absl::IsAborted(waited)) {
    // The endpoint is dead, so these sends will never complete.
    Fail(waited, sends_.size() - free_send_slots_.size());
  } else if (!waited.ok()) {
    return waited;
  }
  unflushed_ = false;
  const uint64_t failures = std::exchange(failures_, 0);
  absl::Status first = std::exchange(first_failure_, absl::OkStatus());
  if (failures <= 1) return first;
  return {first.code(), absl::StrCat(first.message(), " (", failures, " sends failed)")};
}

absl::StatusOr<Message> Endpoint::Receive(Deadline deadline) {
  while (arrived_.empty()) {
    if (!Reap()) RDMAD_RETURN_IF_ERROR(raw_->Wait(deadline));
  }
  const rings::Completion completion = arrived_.front();
  arrived_.pop_front();
  const auto slot = static_cast<uint32_t>(completion.user_data);
  std::string data(reinterpret_cast<const char*>(&raw_->memory()[ReceiveOffset(slot)]),
                   completion.length);
  PostReceive(slot);
  raw_->rings().RingDoorbells();
  return Message{std::move(data), Sender(completion)};
}

absl::StatusOr<uint32_t> Endpoint::MtuTowards(std::string_view name) {
  RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
  RDMAD_ASSIGN_OR_RETURN(const Destination destination, Locate({.name = std::string(name)}));
  return destination.mtu;
}

absl::StatusOr<Endpoint::Destination> Endpoint::Locate(const Peer& peer) {
  if (peer.name.empty()) return LocateStranger(peer.address);
  if (const auto known = members_.find(peer.name); known != members_.end()) return known->second;
  RDMAD_ASSIGN_OR_RETURN(const v1::Entry entry, raw_->FindPeer(peer.name));
  if (members_.size() >= kMaxCachedPeers) members_.clear();
  return members_[peer.name] = {entry.peer_id(), SmallerMtu(raw_->mtu(), entry)};
}

absl::StatusOr<Endpoint::Destination> Endpoint::LocateStranger(const Address& address) {
  const std::string key = ToString(address);
  if (const auto known = strangers_.find(key); known != strangers_.end()) return known->second;
  if (stranger_order_.size() >= kMaxStrangers) {
    // Anybody can send to us, so answering must not fill the daemon's vector. A member's entry
    // refuses to go, and a send that loses its entry makes it again.
    if (const auto oldest = strangers_.extract(stranger_order_.front())) {
      raw_->RemovePeer(oldest.mapped().id).IgnoreError();
    }
    stranger_order_.pop_front();
  }
  RDMAD_ASSIGN_OR_RETURN(const v1::Entry entry, raw_->InsertPeer(address));
  stranger_order_.push_back(key);
  return strangers_[key] = {entry.peer_id(), SmallerMtu(raw_->mtu(), entry)};
}

void Endpoint::Forget(const Peer& peer, uint64_t id) {
  auto& cache = peer.name.empty() ? strangers_ : members_;
  const auto known = cache.find(peer.name.empty() ? ToString(peer.address) : peer.name);
  if (known != cache.end() && known->second.id == id) cache.erase(known);
}

Peer Endpoint::Sender(const rings::Completion& completion) {
  if (const auto known = senders_.find(completion.peer); known != senders_.end()) {
    return known->second;
  }
  Peer peer{.address = {.gid = {completion.source_gid},
                        .lid = completion.source_lid,
                        .qpn = completion.source_qpn,
                        .qkey = description().queue_pair().address().qkey(),
                        .service_level = completion.service_level}};
  if (completion.peer == rings::kNoPeer) return peer;
  // A sender that has left since is a stranger too.
  if (const absl::StatusOr<v1::Entry> entry = raw_->DescribePeer(completion.peer); entry.ok()) {
    peer = {entry->name(), FromMessage(entry->address())};
  }
  if (senders_.size() >= kMaxCachedPeers) senders_.clear();
  return senders_[completion.peer] = peer;
}

// Every request is signalled and has a slot of ours, so neither ring can be full.
void Endpoint::PostSend(uint32_t slot, uint64_t peer_id) {
  PendingSend& send = sends_[slot];
  send.peer_id = peer_id;
  ++send.attempts;
  raw_->rings().Post(rings::SendEntry{.user_data = slot,
                                      .region = raw_->region(),
                                      .offset = SendOffset(slot),
                                      .peer = peer_id,
                                      .length = send.length});
}

void Endpoint::PostReceive(uint32_t slot) {
  raw_->rings().Post(rings::ReceiveEntry{.user_data = slot,
                                         .region = raw_->region(),
                                         .offset = ReceiveOffset(slot),
                                         .length = raw_->mtu()});
}

bool Endpoint::Reap() {
  const size_t count = raw_->rings().Poll(batch_);
  for (const rings::Completion& completion : std::span(batch_).first(count)) {
    if (completion.opcode == rings::Opcode::kSend) {
      FinishSend(completion);
    } else if (completion.status == 0) {
      arrived_.push_back(completion);
    } else if (raw_->rings().failure() == rings::Failure::kNone) {
      PostReceive(static_cast<uint32_t>(completion.user_data));  // The queue was reset.
    }
  }
  raw_->rings().RingDoorbells();
  return count != 0;
}

void Endpoint::FinishSend(const rings::Completion& completion) {
  const auto slot = static_cast<uint32_t>(completion.user_data);
  const PendingSend& send = sends_[slot];
  if (completion.cause == rings::Cause::kUnknownPeer && send.attempts < kMaxAttempts) {
    Forget(send.peer, send.peer_id);
    const absl::StatusOr<Destination> destination = Locate(send.peer);
    if (destination.ok()) return PostSend(slot, destination->id);
    Fail(destination.status(), 1);
  } else if (completion.status != 0) {
    // Only the first failure's text is kept, and explaining one can cost a call.
    Fail(failures_ == 0 ? raw_->Explain(completion) : first_failure_, 1);
  }
  free_send_slots_.push_back(slot);
}

void Endpoint::Fail(const absl::Status& status, uint64_t sends) {
  first_failure_.Update(status);
  failures_ += sends;
}

absl::Status Endpoint::WaitForFreeSlots(size_t slots, Deadline deadline) {
  while (free_send_slots_.size() < slots) {
    if (Reap()) continue;
    absl::Status status = raw_->Wait(deadline);
    if (absl::IsDeadlineExceeded(status)) {
      return absl::DeadlineExceededError(
          absl::StrCat(sends_.size() - free_send_slots_.size(),
                       " sends did not finish in time; check the daemon with `rdmactl status`"));
    }
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace rdmad
