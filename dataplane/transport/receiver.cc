#include "dataplane/transport/receiver.h"

#include <algorithm>
#include <cstring>

#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

// After so many, the rest of a message comes in chunks.
constexpr uint8_t kMaxLaneFailures = 2;

bool WellFormed(const wire::Messages& frame, std::span<const std::byte> records, uint32_t mtu) {
  wire::Reader reader(records);
  wire::Record record;
  for (uint32_t i = 0; i < frame.count; ++i) {
    if (record.kind == wire::Kind::kOffer || !reader.GetRecord(record)) return false;
  }
  return frame.count != 0 && reader.rest().empty() && records.size() <= mtu &&
         (record.kind != wire::Kind::kOffer ||
          (record.length != 0 && record.length <= kMaxMessageBytes));
}

}  // namespace

Receiver::Receiver(Ticket ticket, Core& core, Endpoint& endpoint, Link& link,
                   const wire::Open& open, std::string_view name)
    : ticket_(ticket),
      sender_(open.sender),
      core_(core),
      endpoint_(&endpoint),
      link_(&link),
      remote_{link.host(), open.source},
      name_(name),
      destination_(open.destination),
      mtu_(std::min(open.mtu, link.own_mtu())),
      received_(open.first),
      confirmed_(open.first),
      serial_(core.FirstNumber()),
      heard_at_(core.now) {
  link_->AddStream();
  link_->SetMtu(mtu_);
}

const Buffer* Receiver::buffer() const {
  return state_ >= State::kHolding && state_ != State::kClosed ? &buffer_ : nullptr;
}

void Receiver::Redirect(const Host& host) {
  pinned_until_ = core_.now + core_.config.timeout / 2;
  MoveTo(host);
}

void Receiver::MoveTo(const Host& host) {
  Link* link = host == link_->host() ? nullptr : core_.LinkTo(host);
  if (link == nullptr) return;
  std::exchange(link_, link)->RemoveStream();
  link_->AddStream();
  reporting_ = false;
  LowerMtu(link_->own_mtu());
  OnLaneFree();
  Report();
}

void Receiver::LowerMtu(uint32_t mtu) {
  if (mtu >= mtu_) return;
  if (state_ == State::kFlowing) WithdrawGrant();
  mtu_ = mtu;
  link_->SetMtu(mtu);
  ++round_;
  Report();
}

void Receiver::Hear(const wire::Header& header, const Host& from) {
  heard_at_ = core_.now;
  if ((header.flags & wire::Header::kMoved) != 0 && core_.now >= pinned_until_) [[unlikely]]
    MoveTo(from);
  link_->OnPacket(header);
  if (state_ == State::kStalled) RequestSlot();
}

void Receiver::Report() {
  if (!std::exchange(reporting_, true)) link_->Queue({wire::Type::kStatus, ticket_});
}

void Receiver::WriteStatus(wire::Writer& writer) {
  using wire::Status;
  reporting_ = false;
  const uint32_t buffers =
      (endpoint_ != nullptr ? endpoint_->buffers.size() : 0) + (buffer() != nullptr ? 1 : 0);
  Status status{.sender = sender_,
                .receiver = ticket_,
                .serial = ++serial_,
                .received = received_,
                .confirmed = confirmed_,
                .limit = received_ + buffers,
                .round = round_,
                .refused_bytes = refused_bytes_,
                .grant = grant_,
                .mtu = static_cast<uint16_t>(mtu_)};
  if (grant_ != wire::kNoGrant) {
    status.grant_offset = core_.flows[grant_].offset;
    status.grant_bytes = core_.flows[grant_].bytes;
  }
  if (blocked()) status.flags |= Status::kBlocked;
  if (blocked() || state_ == State::kNeedsSlot || state_ == State::kNeedsLane ||
      state_ == State::kOnLane || unconfirmed_ != 0) {
    status.flags |= Status::kWaiting;
  }
  if (state_ == State::kRefused) status.flags |= Status::kRefused;
  if (state_ == State::kClosed) status.flags |= Status::kClosed;
  if (state_ == State::kOnLane) return writer.PutFrame(wire::LaneStatus{status, lane_});
  writer.PutFrame(status);
}

bool Receiver::OnMessages(const wire::Messages& frame, std::span<const std::byte> records) {
  if (!WellFormed(frame, records, core_.config.mtu)) {
    ++core_.statistics.drop_malformed;
    return false;
  }
  Report();
  if (blocked() || state_ == State::kClosed) return true;  // The new round has it sent again.
  if (Before(received_, frame.first)) {
    Keep(frame, records);
  } else {
    Consume(frame, records);
    ConsumeEarly();
  }
  return true;
}

void Receiver::Keep(const wire::Messages& frame, std::span<const std::byte> records) {
  const auto place = std::find_if(early_.begin(), early_.end(), [&](const Early& early) {
    return !Before(frame.first, early.frame.first);
  });
  if (place != early_.end() && place->frame.first == frame.first &&
      place->frame.count >= frame.count) {
    ++core_.statistics.drop_duplicate;
    return;
  }
  const std::optional<uint32_t> slot =
      early_.size() < wire::kAckSpan ? core_.stash.Take() : std::nullopt;
  if (!slot) {
    ++core_.statistics.drop_stash_full;
    // It is acknowledged all the same, and a round asks for it when its turn comes. Taken for lost,
    // it would be sent again and again, in place of the packet that it waits for.
    if (!first_dropped_ || Before(frame.first, *first_dropped_)) first_dropped_ = frame.first;
    return;
  }
  std::memcpy(core_.stash[*slot], records.data(), records.size());
  early_.insert(place, {frame, *slot, static_cast<uint32_t>(records.size())});
}

void Receiver::Consume(const wire::Messages& frame, std::span<const std::byte> records) {
  if (!Before(received_, frame.first + frame.count)) {
    ++core_.statistics.drop_duplicate;
    return;
  }
  wire::Reader reader(records);
  wire::Record record;
  for (uint32_t seen = frame.first; seen != received_; ++seen) reader.GetRecord(record);
  for (;;) {
    if (state_ == State::kIdle) [[likely]]
      DeliverRun(reader);
    if (!reader.GetRecord(record) || !Take(record)) return;
  }
}

void Receiver::DeliverRun(wire::Reader& records) {
  std::array<Delivery, 64> run;
  Ring<Buffer>& buffers = endpoint_->buffers;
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
      run[count] = {&buffer, record.length, record.immediate, record.has_immediate};
      bytes += record.length;
      if (record.length != 0) std::memcpy(buffer.data, record.data, record.length);
    }
    records = reader;
    core_.statistics.bytes_copied += bytes;
    if (count != 0) HandOver(std::span(run).first(count));
  }
}

void Receiver::ConsumeEarly() {
  while (!early_.empty() && !Before(received_, early_.back().frame.first)) {
    const Early early = early_.back();
    early_.pop_back();
    Consume(early.frame, {core_.stash[early.slot], early.bytes});
    core_.stash.Release(early.slot);
  }
  if (first_dropped_ && !Before(received_, *first_dropped_)) {
    first_dropped_.reset();
    ++round_;
  }
}

bool Receiver::Take(const wire::Record& record) {
  const bool small = record.kind == wire::Kind::kInline;
  if (state_ == State::kIdle) {
    if (record.kind != wire::Kind::kSkip) Meet(record);
    return false;
  }
  if (state_ == State::kHolding && small && record.length <= buffer_.length) {
    Deliver(buffer_, record);
    return true;
  }
  // A lower MTU has made a large message of it.
  if (state_ == State::kHolding && record.kind == wire::Kind::kOffer &&
      record.length == head_.length) {
    head_ = record;
    RequestSlot();
  }
  if (state_ != State::kRefused || record.kind != wire::Kind::kSkip) return false;
  Advance(1);
  return true;
}

void Receiver::Meet(const wire::Record& record) {
  head_ = record;
  head_.data = nullptr;
  if (endpoint_->buffers.empty()) {
    ++core_.statistics.stall_receiver_full;
    endpoint_->waiting.push_back(this);
    return StartRound(State::kNeedsBuffer);
  }
  if (Offer(endpoint_->buffers.front())) endpoint_->buffers.Pop();
}

bool Receiver::Offer(const Buffer& buffer) {
  if (head_.length <= buffer.length) {
    Hold(buffer, false);
    return true;
  }
  if (!buffer.announces) {
    Refuse(buffer.length);
    return false;
  }
  StartRound(State::kAnnounced);
  endpoint_->announced.Push({ticket_, remote_, head_.length});
  Arrival arrival = Describe(head_);
  arrival.announcement = true;
  endpoint_->client->OnEmpty(buffer, arrival);
  return true;
}

void Receiver::Claim(const Buffer& buffer) {
  if (buffer.data != nullptr && head_.length <= buffer.length) return Hold(buffer, true);
  Refuse(buffer.length);
  Arrival arrival = Describe(head_);
  arrival.result = Result::kRefused;
  endpoint_->client->OnEmpty(buffer, arrival);
}

void Receiver::Hold(const Buffer& buffer, bool claimed) {
  buffer_ = buffer;
  claimed_ = claimed;
  placed_bytes_ = 0;
  recoveries_ = 0;
  state_ = State::kHolding;
  if (head_.kind == wire::Kind::kOffer) RequestSlot();
  Report();
}

void Receiver::Refuse(uint32_t buffer_bytes) {
  refused_bytes_ = buffer_bytes;
  StartRound(State::kRefused);
}

void Receiver::StartRound(State state) {
  // While the sender is blocked it sends nothing, so one round covers all that we drop meanwhile.
  if (!blocked() || state == State::kRefused) ++round_;
  state_ = state;
  for (const Early& early : early_) core_.stash.Release(early.slot);
  early_.clear();
  first_dropped_.reset();
  Report();
}

void Receiver::Deliver(const Buffer& buffer, const wire::Record& record) {
  if (record.kind == wire::Kind::kInline && record.length != 0) {
    std::memcpy(buffer.data, record.data, record.length);
    core_.statistics.bytes_copied += record.length;
  }
  const Delivery delivery{&buffer, record.length, record.immediate, record.has_immediate};
  HandOver({&delivery, 1});
}

void Receiver::HandOver(std::span<const Delivery> deliveries) {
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
  state_ = State::kIdle;
  received_ += count;
  if (unconfirmed_ == 0) confirmed_ = received_;
}

void Receiver::Confirm(uint32_t sequence) {
  confirmed_ = --unconfirmed_ == 0 ? received_ : sequence + 1;
  Report();
}

Arrival Receiver::Describe(const wire::Record& record) const {
  return {&remote_, record.length, record.immediate, record.has_immediate};
}

void Receiver::RequestSlot() {
  if (core_.flows.full()) ++core_.statistics.stall_flow_pool;
  state_ = State::kNeedsSlot;
  core_.flows.Request(ticket_);
}

void Receiver::OnGrant(uint32_t grant) {
  FlowPool::Slot& slot = core_.flows[grant];
  slot.offset = placed_bytes_;
  if (!TryLane(grant)) {
    slot.bytes =
        std::min(head_.length - placed_bytes_, wire::kWindowChunks * wire::ChunkBytes(mtu_));
    slot.missing = wire::ChunksIn(slot.bytes, mtu_);
    state_ = State::kFlowing;
  }
  if (state_ == State::kNeedsLane) return core_.flows.Release(grant);
  ++core_.statistics.flows_granted;
  grant_ = grant;
  chunk_at_ = core_.now;
  Report();
}

bool Receiver::TryLane(uint32_t grant) {
  if (head_.reach == Reach::kNowhere || recoveries_ >= kMaxLaneFailures ||
      !link_->both_have_lanes()) {
    return false;
  }
  Transfer transfer{{ticket_, link_->ticket(), grant},
                    buffer_.region,
                    buffer_.data + placed_bytes_,
                    head_.length - placed_bytes_};
  const Lanes::Start start = core_.lanes->Receive(link_->host(), head_.reach, transfer, lane_);
  if (start == Lanes::Start::kStarted) {
    core_.flows[grant].bytes = transfer.bytes;
    state_ = State::kOnLane;
  } else if (start == Lanes::Start::kBusy) {
    link_->lane_waiters().Push(ticket_);
    state_ = State::kNeedsLane;
  }
  return start != Lanes::Start::kNoLane;
}

void Receiver::OnLaneFree() {
  if (state_ == State::kNeedsLane) RequestSlot();
}

void Receiver::OnTransferEnd(bool whole) {
  if (state_ != State::kOnLane) return;
  if (whole) {
    heard_at_ = core_.now;  // A sender whose transfers go well sends no packet.
    return FinishWindow();
  }
  ++core_.statistics.flows_recovered;
  ++recoveries_;
  core_.flows.Release(std::exchange(grant_, wire::kNoGrant));
  RequestSlot();
}

bool Receiver::OnChunk(const wire::Chunk& frame, std::span<const std::byte> bytes) {
  if (state_ != State::kFlowing || frame.grant != grant_) {
    ++core_.statistics.drop_stale_generation;
    return true;
  }
  FlowPool::Slot& slot = core_.flows[grant_];
  const uint32_t chunk = wire::ChunkBytes(mtu_);
  const uint64_t start = uint64_t{frame.index} * chunk;
  if (start >= slot.bytes || bytes.size() != std::min<uint64_t>(chunk, slot.bytes - start)) {
    ++core_.statistics.drop_malformed;
    return false;
  }
  if (slot.placed[frame.index]) {
    ++core_.statistics.drop_duplicate;
    return true;
  }
  slot.placed[frame.index] = true;
  std::memcpy(buffer_.data + slot.offset + start, bytes.data(), bytes.size());
  chunk_at_ = core_.now;
  core_.statistics.bytes_copied += bytes.size();
  if (--slot.missing == 0) FinishWindow();
  return true;
}

// The slot goes back after each window, so that a huge message takes turns with the others.
void Receiver::FinishWindow() {
  placed_bytes_ += core_.flows[grant_].bytes;
  core_.flows.Release(std::exchange(grant_, wire::kNoGrant));
  Report();
  if (placed_bytes_ != head_.length) return RequestSlot();
  Deliver(buffer_, head_);
  ConsumeEarly();
}

void Receiver::LeaveQueues() {
  if (state_ == State::kNeedsBuffer) std::erase(endpoint_->waiting, this);
  if (state_ == State::kNeedsSlot) core_.flows.Withdraw(ticket_);
  if (state_ == State::kOnLane) core_.lanes->Cancel(transfer());
  if (grant_ != wire::kNoGrant) core_.flows.Release(std::exchange(grant_, wire::kNoGrant));
  for (const Early& early : std::exchange(early_, {})) core_.stash.Release(early.slot);
}

void Receiver::Orphan() {
  if (state_ == State::kClosed) return;
  LeaveQueues();
  if (state_ == State::kOnLane) core_.cancelled[ticket_] = {destination_, buffer_};
  state_ = State::kClosed;
  endpoint_ = nullptr;
  Report();
}

void Receiver::Sweep() {
  const bool holds_nothing = (state_ == State::kIdle && early_.empty()) || state_ == State::kClosed;
  // An idle sender forgets the stream well before we do, so it never finds it gone.
  if (core_.now - heard_at_ >= core_.config.timeout * (holds_nothing ? 6 : 1)) {
    return Destroy(Result::kTimedOut);
  }
  if (core_.now < core_.settles_at) Report();
  if (holds_nothing) early_.shrink_to_fit();
  // A device shows no progress within a transfer, so this must allow for a whole window.
  if (state_ == State::kOnLane && core_.now - chunk_at_ >= core_.config.timeout / 2) {
    core_.lanes->Cancel(transfer());
  }
  if (state_ != State::kFlowing ||
      core_.now - chunk_at_ < core_.sweep_interval() * (1 << recoveries_)) {
    return;
  }
  ++core_.statistics.flows_recovered;
  recoveries_ = std::min(recoveries_ + 1, 4);
  WithdrawGrant();
}

void Receiver::WithdrawGrant() {
  const FlowPool::Slot& slot = core_.flows[grant_];
  for (uint32_t index = 0; slot.placed[index]; ++index) placed_bytes_ += wire::ChunkBytes(mtu_);
  core_.flows.Release(std::exchange(grant_, wire::kNoGrant));
  state_ = State::kStalled;
}

void Receiver::Destroy(Result result) {
  LeaveQueues();
  if (buffer() != nullptr) {
    Unused unused{destination_, buffer_, claimed_, remote_, Describe(head_)};
    unused.arrival.result = result;
    if (state_ == State::kOnLane) {
      core_.cancelled[ticket_] = unused;
    } else {
      endpoint_->TakeBack(unused);
    }
  }
  link_->RemoveStream();
  core_.receivers_by_pair.erase({destination_, remote_.incarnation});
  core_.receivers.Remove(ticket_);
}

}  // namespace rdmad::transport
