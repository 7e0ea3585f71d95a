#include "dataplane/transport/receiver.h"

#include <algorithm>
#include <cstring>

#include "dataplane/transport/core.h"

namespace rdmad::transport {

Receiver::Receiver(Ticket ticket, Core& core, Endpoint* endpoint, Link& link, const Remote& remote,
                   uint64_t destination)
    : ticket_(ticket),
      core_(core),
      endpoint_(endpoint),
      link_(&link),
      remote_(remote),
      owner_(endpoint != nullptr ? endpoint->options.owner : kAdmins),
      destination_(destination),
      heard_at_(core.now) {
  link_->AddStream();
  core_.stream_shares.Add(owner_);
}

Receiver::Receiver(Ticket ticket, Core& core, Endpoint& endpoint, Link& link,
                   const wire::Open& open, std::string_view name)
    : Receiver(ticket, core, &endpoint, link, {link.host(), open.source}, open.destination) {
  sender_ = open.sender;
  name_ = name;
  group_ = open.group;
  open_serial_ = open.serial;
  mtu_ = std::min(open.mtu, link.own_mtu());
  received_ = confirmed_ = open.first;
  serial_ = core.FirstNumber();
  link_->SetMtu(mtu_);
  CheckGroup();
}

void Receiver::CheckGroup() {
  if (endpoint_ == nullptr) return;
  const GroupTags& own = endpoint_->group;
  if (own.owned != group_.owned && (own.shared == 0 || own.shared != group_.shared)) name_.clear();
}

void Receiver::ForEachRegion(const std::function<void(uint64_t)>& visit) const {
  for (const Pending& message : pending_) {
    if (message.state == State::kHolding) visit(message.buffer.region);
  }
}

void Receiver::Redirect(const Host& host) {
  pinned_until_ = core_.now + core_.config.timeout / 2;
  MoveTo(host);
}

void Receiver::MoveTo(const Host& host) {
  link_->RetryIfPathless();
  Link* link = host == link_->host() ? nullptr : core_.LinkTo(host, owner_);
  if (link == nullptr) return;
  std::exchange(link_, link)->RemoveStream();
  link_->AddStream();
  reporting_ = false;
  LowerMtu(link_->own_mtu());
  if (grants_ != nullptr) grants_->CancelTransfers();
  OnRcFree();
  Report();
}

void Receiver::OnPause(Time pause) { heard_at_ = std::min(heard_at_ + pause, core_.now); }

void Receiver::LowerMtu(uint32_t mtu) {
  if (mtu >= mtu_) return;
  if (grants_ != nullptr) grants_->Withdraw();
  mtu_ = mtu;
  link_->SetMtu(mtu);
  ++round_;
  Report();
}

void Receiver::OnPacket(const wire::Header& header, const Host& from) {
  heard_at_ = core_.now;
  if ((header.flags & wire::Header::kMoved) != 0 && core_.now >= pinned_until_) [[unlikely]]
    MoveTo(from);
  link_->OnPacket(header);
  if (grants_ != nullptr) grants_->OnSenderHeard();
}

void Receiver::Report() {
  if (!std::exchange(reporting_, true)) link_->Queue({wire::Type::kStatus, ticket_});
}

// An offer has no bytes that would be dropped, so those behind it can go on being announced.
bool Receiver::blocked() const {
  if (pending_.empty()) return false;
  const Pending& oldest = pending_.front();
  return oldest.state == State::kNeedsBuffer ||
         (oldest.state == State::kAnnounced && !oldest.offered());
}

void Receiver::WriteStatus(wire::Writer& writer) {
  using wire::Status;
  reporting_ = false;
  Status status{.sender = sender_,
                .receiver = ticket_,
                .serial = ++serial_,
                .received = received_,
                .confirmed = confirmed_,
                .limit = received_ + static_cast<uint32_t>(pending_.size()),
                .credit = UINT32_MAX,
                .round = round_,
                .mtu = static_cast<uint16_t>(mtu_),
                .flags = unconfirmed_ != 0 ? Status::kWaiting : uint8_t{0}};
  if (endpoint_ == nullptr) {
    status.flags |= Status::kClosed;
  } else {
    status.limit += endpoint_->buffers.size();
    if (outgrew_buffers_) status.credit = endpoint_->client->FreePages();
  }
  if (pending_.empty()) [[likely]]
    return writer.PutFrame(status);

  const Pending& oldest = pending_.front();
  if (oldest.room != nullptr) status.credit += wire::PagesIn(oldest.record.length);
  if (blocked()) status.flags |= Status::kBlocked;
  if (oldest.state <= State::kAnnounced ||
      (grants_ != nullptr && grants_->keeps_sender_waiting())) {
    status.flags |= Status::kWaiting;
  }
  if (oldest.state == State::kRefused) {
    status.flags |= Status::kRefused;
    status.refused_bytes = oldest.buffer.length;
  }
  writer.PutFrame(status);
  const size_t count_offset = writer.size() - sizeof status.grants;
  if (grants_ != nullptr) writer.Patch(count_offset, grants_->Write(writer));
}

wire::Position Receiver::Expected() const {
  if (pending_.empty()) return {received_};
  if (pending_.front().offered()) return {received_ + static_cast<uint32_t>(pending_.size())};
  return {received_, pending_.front().placed};
}

void Receiver::OnMessages(const wire::Records& records) {
  Report();
  if (endpoint_ == nullptr || blocked()) return;  // The new round has them sent again.
  if (Expected() < records.start || !Consume(records)) return StashEarly(records);
  ConsumeEarly();
}

void Receiver::OnWritten(wire::Position end) {
  for (Pending& message : pending_) {
    const uint32_t sequence = SequenceOf(message);
    wire::Record& offer = message.record;
    if (!message.offered() || !(wire::Position{sequence, offer.written} < end)) continue;
    offer.written = sequence == end.sequence ? std::min(end.offset, offer.length) : offer.length;
    if (message.state == State::kHolding) grants_->OnWritten(sequence, offer.written);
  }
}

void Receiver::StashEarly(const wire::Records& records) {
  const auto before = std::find_if(early_.rbegin(), early_.rend(), [&](const Early& early) {
    return !(records.start < early.records.start);
  });
  if (before != early_.rend() && !(before->records.end < records.end)) {
    ++core_.statistics.drop_duplicate;
    return;
  }
  const std::optional<uint32_t> slot =
      2 * early_.size() < core_.config.stash_slots ? core_.stash.Take() : std::nullopt;
  if (!slot) {
    ++core_.statistics.drop_stash_full;
    return Drop(records.start);
  }
  std::memcpy(core_.stash[*slot], records.bytes.data(), records.bytes.size());
  early_.insert(before.base(),
                {{records.start, records.end, {core_.stash[*slot], records.bytes.size()}}, *slot});
}

// Its packet is acknowledged all the same, and a round asks for it when its turn comes. Taken for
// lost, it would be sent again and again, in place of the packet that it waits for.
void Receiver::Drop(wire::Position start) {
  if (!first_dropped_ || start < *first_dropped_) first_dropped_ = start;
}

bool Receiver::Consume(const wire::Records& records) {
  if (!(wire::Position{received_} < records.end)) {
    ++core_.statistics.drop_duplicate;
    return true;
  }
  wire::Reader reader(records.bytes);
  wire::Record record;
  for (uint32_t sequence = records.start.sequence;; ++sequence) {
    if (sequence == received_ && pending_.empty()) [[likely]] {
      DeliverRun(reader);
      sequence = received_;
    }
    if (!reader.GetRecord(record)) return true;
    if (sequence == received_) {
      if (!ConsumeRecord(record)) return true;
    } else if (!Before(sequence, received_ + pending_.size())) {
      if (record.kind != wire::Kind::kOffer) return false;
      if (!ConsumeOfferAhead(record)) {
        Drop({sequence});
        return true;
      }
    }
  }
}

void Receiver::DeliverRun(wire::Reader& records) {
  std::array<Delivery, 64> run;
  GrowableQueue<Buffer>& buffers = endpoint_->buffers;
  for (size_t count = run.size(); count == run.size();) {
    const size_t most = std::min<size_t>(run.size(), buffers.size());
    wire::Reader reader = records;
    uint64_t bytes = 0;
    for (count = 0; count < most; ++count) {
      wire::Reader next = reader;
      wire::Record record;
      if (!next.GetRecord(record) || record.kind != wire::Kind::kInline ||
          record.length > buffers.front().length) {
        break;
      }
      reader = next;
      const Buffer& buffer = buffers.Pop();
      run[count] = {&buffer,         record.length, record.immediate, record.has_immediate,
                    record.tag_kind, record.tag};
      bytes += record.length;
      if (record.length != 0) std::memcpy(buffer.data, record.data, record.length);
    }
    records = reader;
    core_.statistics.bytes_copied += bytes;
    if (count != 0) PassToClient(std::span(run).first(count));
  }
}

void Receiver::ConsumeEarly() {
  if (early_.empty() && !first_dropped_) [[likely]]
    return;
  // Taken out, because a record can start a round, which drops them all.
  std::vector<Early> early = std::exchange(early_, {});
  const uint32_t round = round_;
  auto next = early.begin();
  for (; next != early.end(); ++next) {
    if (round_ == round && (Expected() < next->records.start || !Consume(next->records))) break;
    core_.stash.Release(next->slot);
  }
  early.erase(early.begin(), next);
  early_ = std::move(early);

  const wire::Position reached{received_, pending_.empty() ? 0 : pending_.front().placed};
  if (first_dropped_ && !(reached < *first_dropped_)) {
    first_dropped_.reset();
    ++round_;
  }
}

bool Receiver::ConsumeRecord(const wire::Record& record) {
  if (pending_.empty()) {
    if (record.kind == wire::Kind::kSkip) return false;
    pending_.push_back({record});
    if (endpoint_->buffers.empty()) {
      ++core_.statistics.stall_receiver_full;
      endpoint_->waiting.push_back(this);
    } else if (HoldOrRefuse(pending_.front(), endpoint_->buffers.front())) {
      endpoint_->buffers.Pop();
    }
    if (blocked()) StartRound();
  }
  Pending& message = pending_.front();
  if (message.state == State::kRefused && record.kind == wire::Kind::kSkip) {
    pending_.erase(pending_.begin());
    Advance(1);
    DeliverWholeFlows();
    return true;
  }
  if (blocked() || message.state == State::kRefused) return false;
  if (message.offered()) return true;

  const uint32_t end = record.offset + record.bytes;
  if (record.length != message.record.length || record.offset > message.placed) return false;
  if (end > message.placed) {
    std::byte* const target = message.room != nullptr ? message.room : message.buffer.data;
    std::memcpy(target + record.offset, record.data, record.bytes);
    core_.statistics.bytes_copied += record.bytes;
    message.placed = end;
  }
  if (message.placed != record.length) return false;
  DeliverOldest();
  return true;
}

// Whether it is refused, or must wait for a buffer, is decided only when it is the oldest.
bool Receiver::ConsumeOfferAhead(const wire::Record& record) {
  if (pending_.size() == wire::kMaxOffers || endpoint_->buffers.empty()) return false;
  const Buffer& buffer = endpoint_->buffers.front();
  if (record.length > buffer.length && !buffer.announces) return false;
  HoldOrRefuse(pending_.emplace_back(Pending{record}), buffer);
  endpoint_->buffers.Pop();
  return true;
}

bool Receiver::Offer(const Buffer& buffer) { return HoldOrRefuse(pending_.front(), buffer); }

bool Receiver::HoldOrRefuse(Pending& message, const Buffer& buffer) {
  const uint32_t length = message.record.length;
  if (length > buffer.length && !buffer.announces) {
    Refuse(message, buffer.length);
    return false;
  }
  if (length > buffer.length && !message.offered()) {
    outgrew_buffers_ = true;
    message.room = endpoint_->client->TakeRoom(length);
  }
  if (length <= buffer.length || message.room != nullptr) {
    AssignBuffer(message, buffer);
    return true;
  }
  message.state = State::kAnnounced;
  endpoint_->announced.Push({ticket_, SequenceOf(message), remote_, length});
  Arrival arrival = Describe(message.record);
  arrival.announcement = true;
  endpoint_->client->OnEmpty(buffer, arrival);
  Report();
  return true;
}

void Receiver::Claim(uint32_t sequence, const Buffer& buffer) {
  Pending& message = pending_[sequence - received_];
  message.claimed = true;
  const bool has_memory = buffer.scatter != nullptr ? message.offered() : buffer.data != nullptr;
  if (has_memory && message.record.length <= buffer.length) return AssignBuffer(message, buffer);
  Refuse(message, buffer.length);
  Arrival arrival = Describe(message.record);
  arrival.result = Result::kRefused;
  endpoint_->client->OnEmpty(buffer, arrival);
}

void Receiver::Unclaim(uint32_t sequence) {
  if (sequence - received_ >= pending_.size()) return;
  Pending& message = pending_[sequence - received_];
  if (message.state != State::kHolding || !message.offered() ||
      std::ranges::count(pending_, State::kHolding, &Pending::state) != 1) {
    return;
  }
  CancelGrants();
  message.state = State::kAnnounced;
  Arrival arrival = Describe(message.record);
  arrival.announcement = true;
  GiveBack(message, arrival, /*receiving=*/true);
  Report();
}

void Receiver::AssignBuffer(Pending& message, const Buffer& buffer) {
  message.state = State::kHolding;
  message.buffer = buffer;
  if (!message.offered()) return Report();
  if (grants_ == nullptr) grants_ = std::make_unique<Grants>(core_, ticket_, link_, mtu_);
  grants_->Add(SequenceOf(message), message.record, buffer);
  Report();
}

void Receiver::Refuse(Pending& message, uint32_t buffer_bytes) {
  message.state = State::kRefused;
  message.buffer = {.length = buffer_bytes};
  if (&message == &pending_.front()) StartRound();
}

// While the sender is blocked it sends nothing, so one round covers all that we drop meanwhile.
void Receiver::StartRound() {
  ++round_;
  for (const Early& early : early_) core_.stash.Release(early.slot);
  early_.clear();
  first_dropped_.reset();
  Report();
}

void Receiver::DeliverOldest() {
  const Pending message = pending_.front();
  pending_.erase(pending_.begin());
  const wire::Record& record = message.record;
  const Delivery delivery{&message.buffer, record.length, record.immediate, record.has_immediate,
                          record.tag_kind, record.tag,    message.room};
  PassToClient({&delivery, 1});
}

void Receiver::DeliverWholeFlows() {
  while (grants_ != nullptr && grants_->TakeIfWhole(received_)) DeliverOldest();
}

void Receiver::PassToClient(std::span<const Delivery> deliveries) {
  if (endpoint_->options.confirms) {
    for (uint32_t i = 0; i < deliveries.size(); ++i) {
      endpoint_->unconfirmed.Push({ticket_, received_ + i});
    }
    unconfirmed_ += deliveries.size();
  } else if (endpoint_->options.tracks_reads) {
    endpoint_->unread.Add(remote_, deliveries.size(), *endpoint_->client);
  }
  Advance(deliveries.size());
  endpoint_->client->OnDelivered(remote_, name_, deliveries);
}

void Receiver::Advance(uint32_t count) {
  received_ += count;
  if (unconfirmed_ == 0) confirmed_ = received_;
  if (!pending_.empty() && pending_.front().state == State::kRefused) StartRound();
}

void Receiver::Confirm(uint32_t sequence) {
  confirmed_ = --unconfirmed_ == 0 ? received_ : sequence + 1;
  Report();
}

Arrival Receiver::Describe(const wire::Record& record) const {
  return {&remote_, record.length, record.immediate, record.has_immediate, record.tag};
}

void Receiver::OnGrant(uint32_t grant) {
  if (grants_->OnSlot(grant)) Report();
}

void Receiver::OnRcFree() {
  if (grants_ != nullptr) grants_->OnRcFree();
}

void Receiver::OnTransferEnd(uint32_t grant, bool whole) {
  if (grants_ == nullptr) return;
  if (whole) heard_at_ = core_.now;  // A sender whose transfers go well sends no packet.
  grants_->OnTransferEnd(grant, whole);
  OnWindowEnd();
}

bool Receiver::OnChunk(const wire::Chunk& frame, std::span<const std::byte> bytes) {
  if (grants_ == nullptr) {
    ++core_.statistics.drop_stale_generation;
    return true;
  }
  const Grants::Placed placed = grants_->OnChunk(frame, bytes);
  if (placed == Grants::Placed::kWindow) OnWindowEnd();
  return placed != Grants::Placed::kMalformed;
}

void Receiver::OnWindowEnd() {
  Report();
  DeliverWholeFlows();
  ConsumeEarly();
}

void Receiver::Release(std::optional<Result> result) {
  if (blocked()) std::erase(endpoint_->waiting, this);
  for (const Early& early : std::exchange(early_, {})) core_.stash.Release(early.slot);
  CancelGrants();
  for (const Pending& message : pending_) {
    if (message.state != State::kHolding) continue;
    if (message.room != nullptr) endpoint_->client->ReturnRoom(message.room, message.record.length);
    Arrival arrival = Describe(message.record);
    arrival.result = result.value_or(Result::kClosed);
    GiveBack(message, arrival, result.has_value());
  }
  pending_ = std::vector<Pending>();
}

void Receiver::CancelGrants() {
  if (grants_ == nullptr) return;
  for (const uint32_t grant : std::exchange(grants_, nullptr)->Cancel())
    core_.cancelled[ticket_].grants.push_back(grant);
}

void Receiver::GiveBack(const Pending& message, const Arrival& arrival, bool receiving) {
  const Unused unused{destination_, message.buffer, message.claimed,    remote_,
                      arrival,      ticket_,        SequenceOf(message)};
  if (const auto cancelled = core_.cancelled.find(ticket_); cancelled != core_.cancelled.end()) {
    cancelled->second.buffers.push_back(unused);
  } else if (receiving) {
    endpoint_->TakeBack(unused);
  }
}

void Receiver::Orphan() {
  if (endpoint_ == nullptr) return;
  Release(std::nullopt);
  endpoint_ = nullptr;
  Report();
}

void Receiver::Sweep() {
  const bool holds_nothing = pending_.empty() && early_.empty();
  const Time silence = core_.now - heard_at_;
  // An idle sender forgets the stream well before we do, so it never finds it gone.
  if (silence >= core_.config.timeout * (holds_nothing ? 6 : 1)) return Destroy(Result::kTimedOut);
  if (core_.now < core_.settles_at) Report();
  if (grants_ != nullptr) grants_->Sweep();
  if (!holds_nothing || silence < core_.sweep_interval()) return;
  early_.shrink_to_fit();
  pending_.shrink_to_fit();
  grants_ = nullptr;
}

void Receiver::Reject() {
  link_->Queue({wire::Type::kReset, ticket_, sender_});
  Destroy(Result::kClosed);
}

void Receiver::Destroy(Result result) {
  Release(result);
  link_->RemoveStream();
  core_.stream_shares.Remove(owner_);
  core_.receivers_by_pair.erase({destination_, remote_.incarnation});
  core_.receivers.Remove(ticket_);
}

void Receiver::Carry(const HandOver& hand_over) {
  Archive& archive = hand_over.archive;
  archive(sender_, name_, group_, open_serial_, pinned_until_, mtu_, received_, confirmed_,
          unconfirmed_, serial_, round_, outgrew_buffers_, pending_, heard_at_);
  for (Pending& message : pending_) {
    if (message.state != State::kHolding) continue;
    const uint32_t sequence = SequenceOf(message);
    const bool has_flow = message.offered() && !archive.loading();
    const uint32_t placed = archive.Value(has_flow ? grants_->BytesBeforeGap(sequence) : 0);
    if (!archive.loading()) continue;
    hand_over.Require(endpoint_->client->Relocate(message.buffer, remote_.incarnation));
    endpoint_->client->RelocateRoom(message.room);
    message.placed = 0;
    if (!message.offered()) continue;
    if (grants_ == nullptr) grants_ = std::make_unique<Grants>(core_, ticket_, link_, mtu_);
    grants_->Add(sequence, message.record, message.buffer, placed);
  }
  if (!archive.loading()) return;
  mtu_ = std::min(mtu_, link_->own_mtu());
  link_->SetMtu(mtu_);
  StartRound();
}

}  // namespace rdmad::transport
