#include "sdk/core/ring_backend.h"

#include <array>
#include <cstring>

#include "common/os/wakeups.h"
#include "sdk/core/grants.h"
#include "sdk/core/outbox.h"
#include "sdk/core/transfers.h"

namespace rdmad::core {
namespace {

using rings::AttachKind;
using rings::Opcode;

// Send slots that peers with messages in flight leave to the others.
constexpr uint32_t kReservedSlots = 16;
// The user data of a confirm of nothing, whose completion only tells how far the ring is free.
constexpr uint64_t kRoomQuery = 1;

}  // namespace

std::shared_ptr<Backend> RingBackend::Open(const Owner& owner, std::shared_ptr<Session> session) {
  rings::OpenRequest request = owner.options.request;
  if (!owner.options.datagrams()) {  // Otherwise the daemon gives one MTU for each entry.
    request.memory_size =
        owner.options.slot_bytes * (std::bit_ceil<uint64_t>(request.send_depth) + kReservedSlots +
                                    std::bit_ceil<uint64_t>(request.receive_depth));
  }
  session->WakeAtEnd(owner.monitor.weak_from_this());
  const auto backend = std::make_shared<RingBackend>(owner, std::move(session));
  backend->Ask({.kind = AttachKind::kOpen}, std::bind_front(&RingBackend::OnOpened, backend.get()),
               std::as_bytes(std::span(&request, 1)));
  return backend;
}

void RingBackend::Ask(const rings::AttachRequest& request, Session::Callback done,
                      std::span<const std::byte> body, os::Descriptor file) {
  if (session_ == nullptr) return;
  // The session is kept too, since nothing would answer once it had gone.
  auto answered = [self = shared_from_this(), session = session_,
                   done = std::move(done)](Reply& reply) {
    if (done) done(reply);
  };
  session_->Request(request, owner_.monitor.Callback(std::move(answered)), body, std::move(file));
}

void RingBackend::OnOpened(Reply& reply) {
  handle_ = reply.head.handle;
  failure_ = reply.error ? reply.error : Map(reply);
  if (closing_) return End(AttachKind::kClose);
  if (failure_) return;
  if (!owner_.options.datagrams() || owner_.options.request.name.size == 0) {
    opened_ = true;
    return;
  }
  // Only now, with receives posted: a peer may send as soon as it sees the name.
  Ask({.kind = AttachKind::kJoin, .handle = handle_}, [this](Reply& joined) {
    failure_ = joined.error;
    opened_ = !failure_;
  });
}

Error RingBackend::Map(Reply& reply) {
  const rings::AttachReply& head = reply.head;
  parts_ = reply.Body<rings::OpenReply>();
  shape_ = {head.queue_id, head.depth, head.receive_depth, /*managed=*/true,
            static_cast<uint32_t>(parts_.area_pages)};
  const rings::CompletionShape completions{parts_.completion_queue_id, parts_.completion_depth};
  Mapping memory;
  if (Error error = reply.CheckDescriptors(4)) return error;
  if (Error error = reply.Map(0, head.bytes, memory)) return error;
  if (Error error = reply.Map(1, shape_.bytes(), queue_memory_)) return error;
  if (Error error = reply.Map(2, completions.bytes(), completion_memory_)) return error;
  wake_socket_ = std::move(reply.descriptors[3]);
  info_ = {std::bit_cast<rdmad_address>(parts_.address), reply.body.substr(sizeof parts_),
           UINT32_MAX,
           /*shares_memory=*/true, parts_.memory_quota};
  rings_.emplace(queue_memory_.get(), shape_, completion_memory_.get(), completions,
                 [socket = wake_socket_.get()] { os::SendWakeup(socket); });

  // The send slots come first, and then the receive slots.
  const uint32_t reserved = owner_.options.datagrams() ? 0 : kReservedSlots;
  const uint32_t send_slots = shape_.send_depth + reserved;
  const uint32_t slot_bytes = head.bytes / (send_slots + shape_.receive_depth);
  const ReceiveRing::Slots receive_slots{memory.get(), parts_.region,
                                         uint64_t{send_slots} * slot_bytes, slot_bytes};
  const DaemonCalls daemon{
      [this](AttachKind kind, uint64_t handle, uint64_t argument, Session::Callback done) {
        Ask({.kind = kind, .handle = handle, .argument = argument}, std::move(done));
      },
      [this](Clock::duration delay, const std::function<void()>& action) {
        owner_.monitor.Schedule(delay, [weak = weak_from_this(), action] {
          if (const std::shared_ptr<Backend> alive = weak.lock()) action();
        });
      }};
  pool_.emplace(daemon, parts_.domain,
                std::make_shared<Block>(std::move(memory), parts_.region, slot_bytes, send_slots),
                reserved);
  shape_.area_limit(queue_memory_.get()) = owner_.options.max_message_size;
  receives_.emplace(owner_.options, *rings_, *pool_, receive_slots);
  direct_.emplace(owner_, *this, daemon, parts_.queue_pair, receives_->slots());
  in_place_.emplace(*receives_, shared_, daemon,
                    [this](Opcode opcode) { controls_.push_back({.opcode = opcode}); });
  rings_->RingDoorbells();
  return {};
}

void RingBackend::Watch(Watchlist& list) const {
  list.completion = rings_->next_entry();
  direct_->Watch(list);
}

bool RingBackend::Arm() {
  hung_up_ |= !os::DrainWakeups(wake_socket_.get());
  return !hung_up_ && rings_->Arm() && direct_->Arm();
}

void RingBackend::Probe() { hung_up_ |= static_cast<bool>(session_->Check()); }

bool RingBackend::Poll() {
  // Read first, because what has landed before a failure is still delivered.
  const rings::Failure stopped = rings_->failure();
  const bool dead = stopped != rings::Failure::kNone || hung_up_ || session_->ended();
  size_t taken = 0;
  // The bound keeps a flood from holding the lock.
  while (rings_->Ready() && (dead || taken < parts_.completion_depth)) {
    rings::Completion completion;
    taken += rings_->Poll({&completion, 1});
    if (completion.opcode == Opcode::kReceive) {
      OnReceived(completion);
      continue;
    }
    if (completion.opcode == Opcode::kSend && !direct_->empty()) [[unlikely]] {
      direct_->OnEngineSendFinished(owner_.outbox.PeerOf(completion.user_data).address.incarnation,
                                    completion);
    }
    if (completion.opcode == Opcode::kSend && completion.status == 0) {
      owner_.outbox.OnFinished(completion.user_data, {});
    } else {
      OnOther(completion);
    }
  }
  if (dead) [[unlikely]] {
    direct_->StopReceiving();
    failure_ = stopped != rings::Failure::kNone ? RingsFailedError(stopped) : session_->EndError();
    return true;
  }
  if (stops_after_claim_) [[unlikely]]
    StopReceiving();
  if (receiving_) ClaimAnnounced();
  return (!direct_->empty() && PollDirect()) || taken != 0;
}

void RingBackend::ClaimAnnounced() {
  if (!in_place_->HoldsClaims()) receives_->ClaimAnnounced();
}

InPlaceReceive* RingBackend::InPlaceReceiveFor(std::span<std::byte> place) {
  return shared_.Holds(place.data(), place.size()) ? &*in_place_ : nullptr;
}

bool RingBackend::PollDirect() {
  std::deque<rings::Completion>& failures = direct_->failures();
  const bool failed = !failures.empty();
  // Each stays until it has been reported, so that no later message is sent meanwhile.
  for (; !failures.empty(); failures.pop_front()) OnOther(failures.front());
  return direct_->Receive() || failed;
}

void RingBackend::OnReceived(const rings::Completion& completion) {
  if ((completion.flags & rings::kNewSender) != 0) {
    sender_ = std::make_shared<Sender>(
        Peer::Of(shape_.sender(queue_memory_.get(), completion.user_data)));
  }
  Arrival arrival;
  if (!receives_->Finish(completion, arrival) || !receiving_) return;
  if ((completion.flags & rings::kInArea) != 0) {
    arrival.data =
        shape_.area(queue_memory_.get()) + size_t{completion.detail} * rings::kAreaPageBytes;
    arrival.pages = {queue_memory_.get(), shape_, completion.detail, completion.length};
  }
  if (completion.peer == rings::kNoPeer) [[unlikely]] {
    // A datagram does not say its sender's Q_Key, so a stranger is given ours.
    const rings::PeerRecord stranger{{.gid = completion.source_gid,
                                      .qpn = completion.source_qpn,
                                      .qkey = info_.address.qkey,
                                      .lid = completion.source_lid,
                                      .pkey = info_.address.pkey,
                                      .service_level = completion.service_level}};
    sender_ = std::make_shared<Sender>(Peer::Of(stranger));
  }
  arrival.origin = Pinned<Backend>(*this);
  arrival.sender = Pinned<Sender>(*sender_);
  owner_.inbox.Add(std::move(arrival));
}

void RingBackend::OnOther(const rings::Completion& completion) {
  if (completion.opcode == Opcode::kSend) {
    const std::string who = Describe(owner_.outbox.PeerOf(completion.user_data));
    owner_.outbox.OnFinished(completion.user_data,
                             ExplainCompletion(completion, !owner_.options.datagrams(), who));
  } else if (completion.opcode == Opcode::kTransfer) {
    owner_.transfers.OnCompletion(completion);
  } else if (completion.opcode == Opcode::kShare || completion.opcode == Opcode::kRevoke) {
    owner_.grants.OnCompletion(completion);
  } else if (completion.opcode == Opcode::kUnread) {
    owner_.outbox.OnUnread(completion.peer, completion.length);
  } else if (completion.opcode == Opcode::kDirectOffered ||
             completion.opcode == Opcode::kDirectEnded) {
    direct_->OnNews(completion);
  } else if (completion.opcode == Opcode::kUnclaim) {
    in_place_->OnUnclaimed();
  } else if (completion.opcode == Opcode::kStopReceiving) {
    direct_->StopReceiving();
    receiving_ = false;
  } else if (completion.opcode == Opcode::kConfirm && completion.user_data == kRoomQuery) {
    asked_for_room_ = false;
  } else if (completion.opcode == Opcode::kConfirm) {
    --confirms_under_way_;
  }
}

bool RingBackend::Flush() {
  RingDoorbells();
  return !direct_->empty() && direct_->Publish();
}

void RingBackend::RingDoorbells() {
  if (!controls_.empty()) PostControls();
  unrung_slots_ = 0;
  rings_->RingDoorbells();
}

void RingBackend::PostControls() {
  for (; !controls_.empty() && HasRoom(); controls_.pop_front()) rings_->Post(controls_.front());
}

// A message must not overtake a cancel, which would then end it too.
bool RingBackend::CanTransmit() {
  if (!controls_.empty()) PostControls();
  return direct_->failures().empty() && HasRoom();
}

// The engine frees a message's entry as it takes it, but only a completion says so. Messages to
// stuck peers give none, so the last entry is kept for asking.
bool RingBackend::HasRoom() {
  if (rings_->send_room() > 1) [[likely]]
    return true;
  if (owner_.options.datagrams()) return rings_->send_room() != 0;
  if (!asked_for_room_) {
    asked_for_room_ =
        rings_->Post(rings::SendEntry{.user_data = kRoomQuery, .opcode = Opcode::kConfirm});
  }
  return false;
}

Error RingBackend::Acquire(const Destination& to, uint32_t size, bool first_of_peer,
                           Buffer& buffer) {
  if (DirectSender* direct = direct_->To(to)) return direct->Acquire(size, buffer);
  rings_->PrepareSend();  // Its cache misses then overlap with that of the payload.
  return pool_->Acquire(size, first_of_peer, buffer);
}

void RingBackend::Allocate(size_t size, os::Descriptor file, const OnAllocated& done) {
  const AttachKind kind = file.valid() ? AttachKind::kAdopt : AttachKind::kAllocate;
  const auto answered = [this, done](Reply& reply) {
    std::shared_ptr<std::byte> memory;
    const Error error = shared_.Add(reply, session_, memory);
    done(error, {std::move(memory), reply.head.bytes});
  };
  Ask({.kind = kind, .handle = parts_.domain, .argument = size}, answered, {}, std::move(file));
}

void RingBackend::Transmit(Destination& to, Buffer& buffer, uint32_t size,
                           const rings::Envelope& envelope, uint64_t token, uint32_t in_flight) {
  const Opcode opcode = std::exchange(next_send_, Opcode::kSend);
  if (direct_->Take(to, buffer, size, envelope, token, in_flight)) return;
  rings_->Post(rings::SendEntry{token, buffer.region(), buffer.offset(), to.id, size, 0, opcode,
                                rings::kSignalled, envelope.kind, envelope.tag});
  // Its receiver may be sending one to us in the same way, and wait for that before it receives.
  if (size > rings::kMaxAreaMessageBytes) in_place_->StopExpecting();
}

bool RingBackend::StartWriting(const Destination& to) {
  if (writing_to_ != 0 || IsDirect(to)) return false;
  writing_to_ = to.peer.address.incarnation;
  next_send_ = Opcode::kSendUnwritten;
  return true;
}

void RingBackend::ReportWritten(uint32_t bytes, bool whole) {
  if (!controls_.empty() && controls_.back().opcode == Opcode::kWritten &&
      controls_.back().peer == writing_to_) {
    controls_.pop_back();  // The ring is full, and this one says more.
  }
  controls_.push_back({.peer = writing_to_, .length = bytes, .opcode = Opcode::kWritten});
  if (whole) writing_to_ = 0;
}

void RingBackend::Cancel(const Destination& to) {
  if (owner_.options.datagrams()) return;  // Those end soon by themselves.
  direct_->Cancel(to);
  controls_.push_back({.peer = to.peer.address.incarnation, .opcode = Opcode::kCancel});
}

void RingBackend::Confirm(uint32_t count) {
  confirmed_ += count;
  ++confirms_under_way_;
  controls_.push_back({.length = count, .opcode = Opcode::kConfirm});
}

void RingBackend::StopReceiving() {
  // Afterwards no completion would tell that the application's memory is safe again.
  stops_after_claim_ = in_place_->active();
  if (owner_.options.datagrams()) {
    receiving_ = false;
  } else if (!stops_after_claim_) {
    controls_.push_back({.opcode = Opcode::kStopReceiving});
  }
}

void RingBackend::FindPeer(const Peer& peer, OnFound done) {
  rings::PeerRecord wanted{std::bit_cast<rings::PackedAddress>(peer.address)};
  wanted.name.Set(peer.name);
  Find(AttachKind::kFindPeer, wanted, std::move(done));
}

void RingBackend::Find(AttachKind kind, const rings::PeerRecord& wanted, OnFound done) {
  const auto found = [=, this, done = std::move(done)](Reply& reply) {
    if (kind == AttachKind::kFindPeer && wanted.name.size != 0 &&
        reply.error.status == RDMAD_NOT_FOUND) {
      return Find(AttachKind::kAwaitPeer, wanted, done);
    }
    done(reply.error, {Peer::Of(reply.Body<rings::PeerRecord>()), reply.head.handle});
  };
  Ask({.kind = kind, .handle = parts_.vector}, found, std::as_bytes(std::span(&wanted, 1)));
}

void RingBackend::RemovePeer(uint64_t id) {
  Ask({.kind = AttachKind::kRemovePeer, .handle = parts_.vector, .argument = id}, nullptr);
}

void RingBackend::AskProblem(uint64_t id, const std::function<void(const std::string&)>& done) {
  Ask({.kind = AttachKind::kPeerProblem, .handle = parts_.vector, .argument = id},
      [done](Reply& reply) { done(reply.error ? "" : reply.head.text.data()); });
}

void RingBackend::ReportRead(uint64_t count) {
  // The engine reads it only after this process has asked to close, or has died.
  shape_.messages_read(queue_memory_.get()).store(count, std::memory_order_relaxed);
}

void RingBackend::Recycle(const Arrival& arrival) {
  if (arrival.direct) return arrival.direct.Release();
  const bool large = static_cast<bool>(arrival.buffer);
  receives_->Release(arrival);
  if (failure_ || !receiving_ || closing_) return;
  // A doorbell for each slot would cost more than the message did. Every wait rings it too.
  const bool may_wait = !large && !owner_.options.datagrams() && owner_.inbox.has_backlog();
  if (may_wait && ++unrung_slots_ < shape_.receive_depth / 16) return;
  ClaimAnnounced();
  RingDoorbells();
}

void RingBackend::Leave() {
  left_ = true;
  End(AttachKind::kLeave);
}

void RingBackend::Close() {
  // One that is still opening is closed when the daemon has answered.
  if (!std::exchange(closing_, true) && (handle_ != 0 || failure_)) End(AttachKind::kClose);
}

void RingBackend::End(AttachKind kind) {
  if (direct_) direct_->StopSending();
  if (handle_ != 0 && session_ != nullptr) {
    ++endings_under_way_;
    Ask({.kind = kind, .handle = handle_}, [this](Reply&) { --endings_under_way_; });
  }
  if (kind == AttachKind::kClose) session_ = nullptr;
}

}  // namespace rdmad::core
