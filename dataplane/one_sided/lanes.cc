#include "dataplane/one_sided/lanes.h"

namespace rdmad::one_sided {
namespace {

constexpr uint32_t kSignalBuffers = 32;
// Each holds no bytes, and only announces an offer.
constexpr uint32_t kOfferBuffers = 64;
constexpr uint32_t kMostSignalsToOnePeer = 128;

// A claim's user data is its part's number, with this bit for kWriteData.
constexpr uint64_t kClaimOfWrite = kPartLimit;
constexpr uint64_t kPosted = 0;
constexpr uint64_t kRefusal = UINT64_MAX;
constexpr uint8_t kTagKind = 1;

Signal SignalOf(uint32_t immediate) { return static_cast<Signal>(std::min(immediate, 255U)); }

Event EndOfClaim(uint64_t peer, uint64_t user_data, transport::Result result) {
  return {.kind = Event::Kind::kDataEnd,
          .signal = (user_data & kClaimOfWrite) != 0 ? Signal::kWriteData : Signal::kReadData,
          .peer = peer,
          .part = user_data & ~kClaimOfWrite,
          .verdict = {result}};
}

}  // namespace

Lanes::Lanes(transport::Transport& transport, uint64_t incarnation, transport::Owner user,
             Owner& owner)
    : transport_(transport),
      owner_(owner),
      control_(
          transport.Open(OnLane(incarnation, Lane::kControl), control_client_, {.owner = user})),
      data_(transport.Open(OnLane(incarnation, Lane::kData), data_client_,
                           {.owner = user, .hears_sweeps = true})),
      inbound_(new std::byte[size_t{kSignalBuffers} * kMaxRequestBytes]) {
  for (size_t i = 0; i < kSignalBuffers; ++i) {
    const transport::Buffer buffer{&inbound_[i * kMaxRequestBytes], kMaxRequestBytes};
    transport_.Post(control_, {&buffer, 1});
  }
  const std::vector<transport::Buffer> announcers(kOfferBuffers, {.announces = true});
  transport_.Post(data_, announcers);
}

Lanes::~Lanes() {
  transport_.Close(control_, /*report_unread=*/false);
  transport_.Close(data_, /*report_unread=*/false);
}

size_t Lanes::TakeEvents(transport::Time now, absl::FunctionRef<void(const Event&)> handle) {
  const uint32_t count = events_.size();
  for (uint32_t i = 0; i < count; ++i) {
    const auto [event, repost] = events_.Pop();
    if (event.kind == Event::Kind::kSignal) FollowStranger(event.peer, now);
    handle(event);
    if (repost) transport_.Post(repost->announces ? data_ : control_, {&*repost, 1});
  }
  return count;
}

// Its own streams fail over by themselves, and ours know no other way to it.
void Lanes::FollowStranger(uint64_t peer, transport::Time now) {
  if (owner_.Locate(peer)) return;
  const auto host = transport_.HeardFrom(control_, OnLane(peer, Lane::kControl));
  if (!host) return;
  transport_.Follow(control_, {*host, OnLane(peer, Lane::kControl)}, now);
  transport_.Follow(data_, {*host, OnLane(peer, Lane::kData)}, now);
}

void Lanes::Send(uint64_t peer, uint64_t part, Signal signal, std::span<const std::byte> head,
                 std::span<const std::byte> rest) {
  uint32_t& under_way = signals_under_way_[peer];
  if (under_way == kMostSignalsToOnePeer) return;
  if (signal == Signal::kRequest && !requests_under_way_.insert(part).second) return;
  ++under_way;
  if (spare_outbound_.empty()) {
    spare_outbound_.push_back(outbound_.size());
    outbound_.emplace_back();
  }
  const uint32_t index = spare_outbound_.back();
  spare_outbound_.pop_back();
  std::vector<std::byte>& bytes = outbound_[index];
  bytes.assign(head.begin(), head.end());
  bytes.insert(bytes.end(), rest.begin(), rest.end());
  Transmit(Lane::kControl, {.data = bytes.data(),
                            .length = static_cast<uint32_t>(bytes.size()),
                            .immediate = static_cast<uint32_t>(signal),
                            .has_immediate = true,
                            .tag_kind = kTagKind,
                            .user_data = index,
                            .peer = peer,
                            .tag = part});
}

void Lanes::SendData(uint64_t peer, uint64_t part, Signal signal, uint64_t region,
                     const transport::Scatter& scatter) {
  Transmit(Lane::kData, {.length = scatter.bytes(),
                         .immediate = static_cast<uint32_t>(signal),
                         .has_immediate = true,
                         .tag_kind = kTagKind,
                         .region = region,
                         .peer = peer,
                         .tag = part,
                         .scatter = &scatter});
}

void Lanes::Transmit(Lane lane, const transport::Message& message) {
  std::optional<transport::Host> host = owner_.Locate(message.peer);
  if (!host) host = transport_.HeardFrom(control_, OnLane(message.peer, Lane::kControl));
  const bool control = lane == Lane::kControl;
  if (!host)
    return (control ? control_client_ : data_client_).OnSent(message, {transport::Result::kClosed});
  transport::StreamHint hint;
  transport_.Send(control ? control_ : data_, {*host, OnLane(message.peer, lane)}, {&message, 1},
                  hint);
}

void Lanes::Claim(const Event& offer, uint64_t region, const transport::Scatter& scatter) {
  const uint64_t of_write = offer.signal == Signal::kWriteData ? kClaimOfWrite : 0;
  transport_.Claim(data_, {.length = scatter.bytes(),
                           .user_data = offer.part | of_write,
                           .region = region,
                           .scatter = &scatter});
}

void Lanes::Refuse() { transport_.Claim(data_, {.user_data = kRefusal}); }

void Lanes::AbortData(uint64_t peer, bool sent) {
  if (sent) return transport_.Fail(data_, OnLane(peer, Lane::kData), transport::Result::kCancelled);
  transport_.Reject(data_, OnLane(peer, Lane::kData));
}

void Lanes::Redirect(const transport::Remote& to, transport::Time now) {
  transport_.Redirect(control_, {to.host, OnLane(to.incarnation, Lane::kControl)}, now);
  transport_.Redirect(data_, {to.host, OnLane(to.incarnation, Lane::kData)}, now);
}

void Lanes::Fail(uint64_t peer, transport::Result result) {
  transport_.Fail(control_, OnLane(peer, Lane::kControl), result);
  Queue({.kind = Event::Kind::kSignalFailed,
         .signal = Signal::kRequest,
         .peer = peer,
         .verdict = {result}});
}

void Lanes::Queue(const Event& event, const std::optional<transport::Buffer>& repost) {
  events_.Push({event, repost});
  owner_.Wake();
}

void Lanes::OnSignalSent(const transport::Message& message, const transport::Verdict& verdict) {
  spare_outbound_.push_back(message.user_data);
  if (--signals_under_way_[message.peer] == 0) signals_under_way_.erase(message.peer);
  if (SignalOf(message.immediate) == Signal::kRequest) requests_under_way_.erase(message.tag);
  if (verdict.result == transport::Result::kOk) return;
  Queue({.kind = Event::Kind::kSignalFailed,
         .signal = SignalOf(message.immediate),
         .peer = message.peer,
         .part = message.tag,
         .verdict = verdict});
}

void Lanes::LaneClient::OnSent(const transport::Message& message,
                               const transport::Verdict& verdict) {
  if (lane_ == Lane::kControl) return lanes_.OnSignalSent(message, verdict);
  lanes_.Queue({.kind = Event::Kind::kDataEnd,
                .signal = SignalOf(message.immediate),
                .peer = message.peer,
                .part = message.tag,
                .sent = true,
                .verdict = verdict});
}

void Lanes::LaneClient::OnDelivered(const transport::Remote& sender, std::string_view /*name*/,
                                    std::span<const transport::Delivery> deliveries) {
  const uint64_t peer = OnLane(sender.incarnation, lane_);
  for (const transport::Delivery& each : deliveries) {
    const transport::Buffer& buffer = *each.buffer;
    if (buffer.user_data != kPosted) {
      lanes_.Queue(EndOfClaim(peer, buffer.user_data, transport::Result::kOk));
      continue;
    }
    // On the data lane this is an empty message, which means nothing.
    lanes_.Queue({.kind = Event::Kind::kSignal,
                  .signal = lane_ == Lane::kControl ? SignalOf(each.immediate) : Signal(),
                  .peer = peer,
                  .part = each.tag_kind != 0 ? each.tag : 0,
                  .bytes = {buffer.data, each.length}},
                 buffer);
  }
}

void Lanes::LaneClient::OnEmpty(const transport::Buffer& buffer,
                                const transport::Arrival& arrival) {
  const uint64_t peer = OnLane(arrival.sender->incarnation, lane_);
  if (buffer.user_data == kRefusal) return;
  if (buffer.user_data != kPosted)
    return lanes_.Queue(EndOfClaim(peer, buffer.user_data, arrival.result));
  lanes_.Queue({.kind = Event::Kind::kOffer,
                .signal = SignalOf(arrival.immediate),
                .peer = peer,
                .part = arrival.tag,
                .length = arrival.length},
               buffer);
}

void Lanes::LaneClient::OnSweep() { lanes_.Queue({.kind = Event::Kind::kTick}); }

void Lanes::Carry(const transport::HandOver& hand_over, ScatterOf scatter_of) {
  scatter_of_ = std::move(scatter_of);
  former_inbound_ = hand_over.archive.Value(reinterpret_cast<uintptr_t>(inbound_.get()));
  hand_over.archive(signals_under_way_, requests_under_way_, outbound_, spare_outbound_);
  transport_.Carry(hand_over, control_);
  transport_.Carry(hand_over, data_);
}

bool Lanes::LaneClient::Relocate(transport::Message& message) {
  if (lane_ == Lane::kControl) {
    message.data = lanes_.outbound_.at(message.user_data).data();
    return true;
  }
  message.scatter =
      lanes_.scatter_of_(message.peer, message.tag, SignalOf(message.immediate), true);
  return message.scatter != nullptr;
}

bool Lanes::LaneClient::Relocate(transport::Buffer& buffer, uint64_t sender) {
  Rebase(buffer.data, lanes_.former_inbound_, lanes_.inbound_.get());
  if (buffer.scatter == nullptr) return true;
  const Event claim = EndOfClaim(OnLane(sender, lane_), buffer.user_data, transport::Result::kOk);
  buffer.scatter = lanes_.scatter_of_(claim.peer, claim.part, claim.signal, false);
  return buffer.scatter != nullptr;
}

}  // namespace rdmad::one_sided
