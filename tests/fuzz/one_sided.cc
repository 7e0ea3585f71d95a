// Signals and data for an agent, from a peer that has its tokens and follows no rule.
#include <map>
#include <set>

#include "dataplane/one_sided/agent.h"
#include "tests/fuzz/node.h"
#include "tests/fuzz/targets.h"

namespace rdmad::fuzz {
namespace {

using one_sided::Lane;
using one_sided::OnLane;
using one_sided::Signal;

// What the peer may read, what it may not, and what it writes.
constexpr std::byte kPublic{1};
constexpr std::byte kPrivate{2};
constexpr std::byte kForeign{3};
constexpr size_t kLoanBytes = 1024;
constexpr size_t kLoanMargin = 16;
constexpr uint64_t kGrantSecret = 7;

// Its memory is freed as soon as it comes back, so AddressSanitizer sees any later use.
class Victim final : public Node, private one_sided::Owner {
 public:
  explicit Victim(const transport::Remote& peer) : Node(1), peer_(peer) {}

  void Share(uint32_t access, uint64_t peer, transport::Time expires_at) {
    const bool usable = peer == 0 || peer == peer_.incarnation;
    Lent& lent = Lend(usable ? access : 0, kLoanBytes);
    generations_[serial_] =
        agent.target().Share({lent.memory(), access, peer, expires_at}, kGrantSecret).generation;
  }
  void Revoke(uint64_t serial) {
    if (const auto grant = generations_.extract(serial))
      Require(agent.target().Revoke(grant.mapped(), serial), "a grant cannot be revoked");
  }
  // Its ranges are the first bytes of its memory, in two pieces.
  void Start(bool write, uint64_t first, uint64_t second) {
    Lent& lent = Lend(write ? rings::kRead : rings::kWrite, first + second);
    lent.ranges = {{second, 0, first}, {0, first, second}};
    agent.initiator().Start({serial_,
                             peer_.incarnation,
                             {.access = write ? rings::kWrite : rings::kRead},
                             lent.memory(),
                             {0, std::as_writable_bytes(std::span(lent.ranges))}});
  }
  void RevokeAll() {
    while (!generations_.empty()) Revoke(generations_.begin()->first);
  }
  bool lends() const { return !lent_.empty(); }

  one_sided::Agent agent{transport, address.incarnation, transport::kAdmins, *this};

 private:
  struct Lent {
    one_sided::Memory memory() { return {0, std::span(bytes).subspan(kLoanMargin, kLoanBytes)}; }

    std::vector<std::byte> bytes;
    size_t writable = 0;  // From the start of memory().
    std::vector<std::byte> original;
    std::vector<rings::Range> ranges;
  };

  // The peer has `access` to the first `length` bytes.
  Lent& Lend(uint32_t access, size_t length) {
    Lent& lent = lent_[++serial_];
    lent.bytes.assign(kLoanBytes + 2 * kLoanMargin, kPrivate);
    if ((access & rings::kRead) != 0) std::fill_n(&lent.bytes[kLoanMargin], length, kPublic);
    lent.writable = (access & rings::kWrite) != 0 ? length : 0;
    lent.original = lent.bytes;
    return lent;
  }
  void TakeBack(uint64_t serial) {
    const auto node = lent_.extract(serial);
    Require(!node.empty(), "memory came back twice");
    Lent& lent = node.mapped();
    std::copy_n(&lent.original[kLoanMargin], lent.writable, &lent.bytes[kLoanMargin]);
    Require(lent.bytes == lent.original, "a byte has changed that the peer may not write");
  }

  void Wake() override {}
  std::optional<transport::Host> Locate(uint64_t /*incarnation*/) override { return peer_.host; }
  std::span<const transport::Host> HostsOf(uint64_t /*incarnation*/) override { return {}; }
  void OnTransferEnd(uint64_t serial, uint64_t, const one_sided::Outcome& outcome) override {
    Lent& lent = lent_.at(serial);
    Require(
        !outcome.ok() || std::cmp_equal(std::ranges::count(lent.bytes, kForeign), lent.writable),
        "a read has succeeded without all its bytes");
    TakeBack(serial);
  }
  void OnRevoked(uint64_t serial) override { TakeBack(serial); }
  void OnMoved(bool /*sent*/, uint32_t /*bytes*/) override {}

  const transport::Remote peer_;
  std::map<uint64_t, Lent> lent_;
  std::map<uint64_t, uint64_t> generations_;  // By serial.
  uint64_t serial_ = 0;
};

// Has the two endpoints of an agent, and sends any message on either.
class Rogue final : public Node, private transport::Client {
 public:
  Rogue() : Node(2) {
    for (const Lane lane : {Lane::kControl, Lane::kData})
      lanes_[lane] = &transport.Open(OnLane(address.incarnation, lane), *this);
  }

  void Send(const Node& to, Lane lane, uint8_t signal, uint64_t part, std::vector<std::byte> bytes,
            bool offered) {
    Outgoing& kept = outgoing_.emplace_back(Outgoing{std::move(bytes)});
    const auto length = static_cast<uint32_t>(kept.bytes.size());
    if (offered && length != 0) kept.scatter.Add(kept.bytes.data(), length);
    const transport::Message message{
        .data = kept.bytes.data(),
        .length = length,
        .immediate = signal,
        .has_immediate = signal != 0,
        .tag_kind = part != 0,
        .tag = part,
        .scatter = kept.scatter.bytes() != 0 ? &kept.scatter : nullptr};
    transport::StreamHint hint;
    transport.Send(*lanes_[lane], {to.address.host, OnLane(to.address.incarnation, lane)},
                   {&message, 1}, hint);
  }
  void Post(Lane lane, uint32_t length) {
    const transport::Buffer buffer{incoming_.emplace_back(length).data(), length};
    transport.Post(*lanes_[lane], {&buffer, 1});
  }
  void Abort(const Node& peer, Lane lane, bool sent) {
    const uint64_t incarnation = OnLane(peer.address.incarnation, lane);
    if (!sent) return transport.Reject(*lanes_[lane], incarnation);
    transport.Fail(*lanes_[lane], incarnation, transport::Result::kCancelled);
  }

 private:
  struct Outgoing {
    std::vector<std::byte> bytes;
    transport::Scatter scatter;
  };

  void OnSent(const transport::Message&, const transport::Verdict&) override {}
  void OnEmpty(const transport::Buffer&, const transport::Arrival&) override {}
  void OnDelivered(const transport::Remote& /*sender*/, std::string_view /*name*/,
                   std::span<const transport::Delivery> all) override {
    for (const transport::Delivery& each : all) {
      Require(each.immediate == static_cast<uint32_t>(Signal::kRequest) ||
                  std::count(each.buffer->data, each.buffer->data + each.length, kPrivate) == 0,
              "a byte was sent that the peer may not read");
    }
  }

  std::map<Lane, transport::Endpoint*> lanes_;
  std::deque<Outgoing> outgoing_;
  std::deque<std::vector<std::byte>> incoming_;
};

// Small numbers of either sign reach the edges of a grant and of 64 bits.
std::vector<std::byte> MakeRequest(Input& input) {
  const auto number = [&] { return static_cast<uint64_t>(input.Get<int8_t>() * 9); };
  // The grant's key, the end and the access.
  std::vector<uint64_t> words{(input.Get<uint8_t>() + 3U) % 6,
                              kGrantSecret + input.Get<uint8_t>() / 250, 0, number(),
                              (input.Get<uint8_t>() + 1U) % 4};
  for (int i = input.Get<uint8_t>() % 8; i > 0; --i) words.push_back(number());
  const auto bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

void FuzzOneSided(Input input) {
  Rogue rogue;
  Victim victim(rogue.address);
  transport::Time now{1};
  const auto serve = [&] {
    victim.agent.Serve(now);
    victim.Poll(now);
    rogue.Poll(now);
  };
  // A fuzzer would take long to get this far by itself.
  for (const uint32_t access : {rings::kRead, rings::kWrite, rings::kRead | rings::kWrite}) {
    victim.Share(access, 0, transport::kNever);
    rogue.Post(Lane::kControl, 4096);
    rogue.Post(Lane::kData, 4096);
  }
  while (!input.empty()) {
    const auto choice = input.Get<uint8_t>();
    const int step = choice % 12;
    const bool odd = choice / 12 % 2 != 0;
    const Lane lane = choice / 24 % 2 != 0 ? Lane::kControl : Lane::kData;
    const auto small = [&] { return input.Get<uint8_t>() % 16U; };
    if (step == 0) {
      victim.Share(small() % 4, choice / 64,
                   odd ? now + std::chrono::seconds(1) : transport::kNever);
    } else if (step == 1) {
      victim.Revoke(small());
    } else if (step == 2) {
      victim.Start(odd, 9 * small(), 9 * small());
    } else if (step == 3) {
      victim.agent.initiator().Cancel(rogue.address.incarnation, small());
    } else if (step == 4) {
      const uint64_t part = small();
      rogue.Send(victim, Lane::kControl, uint8_t(Signal::kRequest), part, MakeRequest(input), odd);
    } else if (step == 5) {
      const uint8_t signal = small();
      const uint64_t part = small();
      rogue.Send(victim, lane, signal, part, {9 * size_t{input.Get<uint8_t>()}, kForeign}, odd);
    } else if (step == 6) {
      const uint8_t signal = small();
      const auto part = input.Get<uint64_t>();
      const auto bytes = input.Bytes(input.Get<uint8_t>());
      rogue.Send(victim, Lane::kControl, signal, part, {bytes.begin(), bytes.end()}, odd);
    } else if (step == 7) {
      rogue.Post(lane, odd ? 8 : 4096);
    } else if (step == 8) {
      rogue.Abort(victim, lane, odd);
    } else if (step == 9) {
      now += std::chrono::microseconds(1 << input.Get<uint8_t>() % 26);
      if (odd) (lane == Lane::kData ? rogue.sent : victim.sent).clear();
    } else {
      for (int i = step == 10 ? 1 : 8; i > 0; --i) {
        rogue.CarryTo(victim, now);
        victim.CarryTo(rogue, now);
        serve();
      }
    }
    serve();
  }

  victim.RevokeAll();
  for (int tick = 0; tick < 100 && victim.lends(); ++tick) {
    now += std::chrono::milliseconds(500);
    serve();
  }
  Require(!victim.lends(), "memory stays lent to a peer that has fallen silent");
}

}  // namespace rdmad::fuzz
