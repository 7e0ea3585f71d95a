#include "dataplane/probe/generator.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace rdmad::probe {
namespace {

constexpr std::chrono::milliseconds kQueryInterval{20};
// Each side may take a second to make its address handle.
constexpr std::chrono::seconds kPatience{3};
constexpr std::chrono::seconds kEchoTimeout{1};
// What a UDP socket holds with Linux's default limits, with room for its overhead.
constexpr uint32_t kWindowBytes = 256 << 10;
constexpr uint32_t kBurst = 64;
constexpr uint32_t kIdlePollsPerClockRead = 64;

}  // namespace

Generator::Generator(Station station, Plan plan)
    : station_(std::move(station)), plan_(std::move(plan)), give_up_(Clock::now() + kPatience) {
  SendQuery(Clock::now());
  station_.rings().RingDoorbells();
}

bool Generator::Poll() {
  if (done()) return false;
  bool worked = station_.Poll([this](const auto&... datagram) { OnDatagram(datagram...); },
                              [this](const rings::Completion& failure) {
                                if (!result_.failure) result_.failure = failure;
                                phase_ = Phase::kDone;
                              }) != 0;
  if (phase_ == Phase::kRunning && plan_.kind == Plan::Kind::kStream) worked |= SendData();
  if (!worked && ++idle_polls_ % kIdlePollsPerClockRead == 0) {
    const Clock::time_point now = Clock::now();
    if (now < deadline_) return false;
    OnDeadline(now);
    worked = true;
  }
  if (worked) station_.rings().RingDoorbells();
  return worked;
}

void Generator::Stop() {
  end_ = Clock::now();
  if (phase_ == Phase::kGreeting) phase_ = Phase::kDone;
  if (phase_ == Phase::kRunning && !echo_sent_) Finish(end_);
}

void Generator::OnDatagram(const rings::Completion& completion, Header header,
                           const std::byte* payload) {
  if (header.run != plan_.run) return;
  if (header.type == Type::kEchoReply && echo_sent_ && completion.length == plan_.size &&
      SentSince(header.sequence) == 0) {
    EndEcho(Clock::now(), true);
  } else if (header.type == Type::kTally && completion.length == sizeof(Tally)) {
    Tally tally;
    std::memcpy(&tally, payload, sizeof tally);
    OnTally(tally);
  }
}

void Generator::OnTally(const Tally& tally) {
  const Clock::time_point now = Clock::now();
  if (phase_ == Phase::kGreeting) {
    // Some of the responder's buffers are always on their way back to its ring.
    const uint64_t buffers = tally.receive_depth * 3 / 4;
    window_ = std::max<uint64_t>(std::min<uint64_t>(buffers, kWindowBytes / plan_.size), 4);
    // Messages have flow control of their own.
    if (station_.layout().messages) window_ = 3 * station_.layout().send_slots;
    return Begin(now);
  }
  const auto sent = static_cast<uint32_t>(result_.sent);
  const uint32_t in_flight = SentSince(tally.header.sequence);
  if (plan_.kind != Plan::Kind::kStream || in_flight > sent - acknowledged_) return;
  acknowledged_ = sent - in_flight;
  result_.received = tally.received;
  result_.elapsed = now - start_;
  give_up_ = now + kPatience;
  if (phase_ == Phase::kCounting && acknowledged_ == sent) phase_ = Phase::kDone;
  if (phase_ != Phase::kRunning) return;
  deadline_ = now + kQueryInterval;
  if (now >= end_ || result_.sent == plan_.count) Finish(now);
}

void Generator::OnDeadline(Clock::time_point now) {
  if (phase_ == Phase::kRunning && plan_.kind == Plan::Kind::kEcho) {
    return echo_sent_ ? EndEcho(now, false) : SendEcho(now);
  }
  if (now < give_up_) return SendQuery(now);
  if (phase_ == Phase::kGreeting && !plan_.needs_greeting) return Begin(now);
  result_.answered = false;
  phase_ = Phase::kDone;
}

void Generator::Begin(Clock::time_point now) {
  phase_ = Phase::kRunning;
  start_ = now;
  end_ = now + plan_.duration;
  give_up_ = now + kPatience;
  if (plan_.kind == Plan::Kind::kEcho) SendEcho(now);
}

void Generator::EndEcho(Clock::time_point now, bool answered) {
  const Clock::time_point sent = *std::exchange(echo_sent_, std::nullopt);
  if (answered) {
    ++result_.received;
    result_.round_trips.Add(now - sent);
  }
  if (plan_.on_echo) {
    plan_.on_echo(result_.sent, answered ? std::optional(now - sent) : std::nullopt);
    now = Clock::now();
  }
  if (now >= end_ || result_.sent == plan_.count) return Finish(now);
  deadline_ = sent + plan_.interval;
  if (now >= deadline_) SendEcho(now);
}

void Generator::SendEcho(Clock::time_point now) {
  ++result_.sent;
  Send(Type::kEcho, plan_.size);  // With no room it is lost, and times out.
  echo_sent_ = now;
  deadline_ = now + kEchoTimeout;
}

bool Generator::SendData() {
  const uint32_t in_flight = static_cast<uint32_t>(result_.sent) - acknowledged_;
  const uint64_t left = plan_.count - result_.sent;
  const uint32_t room = std::min(window_ - in_flight, station_.send_room());
  const uint32_t per_query = std::bit_floor(window_ / 3);
  const auto burst = static_cast<uint32_t>(std::min<uint64_t>(std::min(kBurst, per_query), left));
  // Whole bursts only: a trickle would cost a doorbell, or a system call, for every few datagrams.
  if (burst == 0 || room < std::min(burst, station_.layout().send_slots / 2)) return false;
  for (uint32_t i = 0; i < std::min(burst, room); ++i) {
    ++result_.sent;
    const bool ask = (result_.sent & (per_query - 1)) == 0 || result_.sent == plan_.count;
    Send(ask ? Type::kDataAndQuery : Type::kData, plan_.size);
  }
  return true;
}

void Generator::SendQuery(Clock::time_point now) {
  Send(Type::kQuery, sizeof(Header));
  deadline_ = now + kQueryInterval;
}

void Generator::Send(Type type, uint32_t length) {
  station_.Send(plan_.peer, length, {type, plan_.run, static_cast<uint32_t>(result_.sent)});
}

uint32_t Generator::SentSince(uint32_t sequence) const {
  const uint32_t since = static_cast<uint32_t>(result_.sent) - sequence;
  return station_.layout().immediate_headers ? since & kImmediateSequenceMask : since;
}

void Generator::Finish(Clock::time_point now) {
  if (plan_.kind == Plan::Kind::kStream) {
    phase_ = Phase::kCounting;
    return SendQuery(now);
  }
  result_.elapsed = now - start_;
  phase_ = Phase::kDone;
}

}  // namespace rdmad::probe
