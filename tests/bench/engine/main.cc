// Usage: engine_cost datagrams|messages|rc BYTES COUNT [PEERS [IDLE_ENDPOINTS]]
//
// Steps two engines on the null device, while one's client sends COUNT payloads to the other's in
// batches of 32. It prints, as JSON, the sending engine's rate and device doorbells. Under
// callgrind, collect in MeasuredSenderTurn or MeasuredReceiverTurn, which leave out the warming up.

#include <iostream>
#include <string>

#include "common/os/limits.h"
#include "tests/null_host/null_host.h"

namespace rdmad::testing {

// Callgrind finds these by name.
[[gnu::noinline]] void MeasuredSenderTurn(engine::Loop& loop, bool keep_house);
[[gnu::noinline]] void MeasuredReceiverTurn(engine::Loop& loop, bool keep_house);

namespace {

constexpr uint32_t kBatch = 32;
// An engine keeps house every 20 µs, in which it makes more turns than this.
constexpr uint64_t kTurnsPerHousekeeping = 16;

void Turn(engine::Loop& loop, bool keep_house) {
  loop.Turn();
  if (keep_house) loop.KeepHouse();
}

class Traffic {
 public:
  Traffic(const std::string& kind, uint32_t bytes, uint32_t peers, uint32_t idle)
      : bytes_(bytes), near_(wire_, kind == "rc"), far_(wire_, kind == "rc") {
    const bool messages = kind != "datagrams";
    if (kind == "rc") near_.ConnectRc(far_);
    const size_t room = std::max(bytes, NullHost::kMtu);
    sender_ = &near_.Open(messages, 8 * kBatch, room);
    for (uint32_t i = 0; i < idle; ++i) near_.Open(messages, kBatch, room);
    for (uint32_t i = 0; i < peers; ++i) {
      // Among many, a datagram's peer needs only an address.
      if (!messages && peers > 1) {
        peers_.push_back(near_.AddPeer(*sender_, {.gid = NullWire::kGid, .qpn = kMaxQpn - i}));
        continue;
      }
      NullEndpoint& receiver = far_.Open(messages, peers > 1 ? 2 : 8 * kBatch, room);
      receivers_.push_back(&receiver);
      peers_.push_back(near_.AddPeer(*sender_, receiver.address));
      if (peers == 1) far_.AddPeer(receiver, sender_->address);
      Refill(receiver);
    }
  }

  void Send(uint64_t count, bool measured) {
    for (const uint64_t end = posted_ + count;
         posted_ < end || sender_->rings.send_room() != 8 * kBatch;) {
      if (posted_ < end && sender_->rings.send_room() >= kBatch) PostBatch();
      const bool keep_house = ++turns_ % kTurnsPerHousekeeping == 0;
      const os::Clock::time_point start = os::Clock::now();
      (measured ? MeasuredSenderTurn : Turn)(near_.loop(), keep_house);
      if (measured) sender_time_ += os::Clock::now() - start;
      wire_.Carry();
      (measured ? MeasuredReceiverTurn : Turn)(far_.loop(), keep_house);
      wire_.Carry();
      near_.Serve();
      far_.Serve();
      Drain(*sender_);
      if (receivers_.size() == 1) Refill(*receivers_[0]);
    }
  }

  double sender_seconds() const { return std::chrono::duration<double>(sender_time_).count(); }
  uint64_t Count(Counter counter) {
    return near_.loop().counters().Get(counter) + far_.loop().counters().Get(counter);
  }

 private:
  void PostBatch() {
    for (uint32_t i = 1; i <= kBatch; ++i) {
      const size_t peer = posted_++ % peers_.size();
      if (receivers_.size() > 1) Refill(*receivers_[peer]);
      // Messages to different peers complete in any order.
      const bool signalled = i == kBatch || receivers_.size() > 1;
      sender_->rings.Post(rings::SendEntry{.region = sender_->region,
                                           .peer = peers_[peer],
                                           .length = bytes_,
                                           .flags = signalled ? rings::kSignalled : uint8_t{0}});
    }
    sender_->rings.RingDoorbells();
  }

  static void Drain(NullEndpoint& endpoint) {
    std::array<rings::Completion, kBatch> done;
    while (const size_t count = endpoint.rings.Poll(done)) {
      for (const rings::Completion& each : std::span(done).first(count)) {
        if (each.status != 0) throw std::runtime_error("a request failed");
      }
    }
  }

  void Refill(NullEndpoint& receiver) const {
    Drain(receiver);
    while (receiver.rings.Post(
        rings::ReceiveEntry{0, receiver.region, 0, std::max(bytes_, NullHost::kMtu)})) {
    }
    receiver.rings.RingDoorbells();
  }

  uint32_t bytes_;
  NullWire wire_;
  NullHost near_;
  NullHost far_;
  NullEndpoint* sender_ = nullptr;
  std::vector<NullEndpoint*> receivers_;
  std::vector<uint64_t> peers_;
  uint64_t posted_ = 0;
  uint64_t turns_ = 0;
  os::Clock::duration sender_time_{};
};

void Run(const std::vector<std::string>& words) {
  const auto number = [&](size_t place, uint32_t fallback) -> uint32_t {
    return place < words.size() ? std::stoul(words[place]) : fallback;
  };
  const uint32_t bytes = number(1, 64);
  const uint32_t count = number(2, kBatch) / kBatch * kBatch;
  const uint32_t peers = number(3, 1);
  Traffic traffic(words.at(0), bytes, peers, number(4, 0));
  // Long enough for idle endpoints to park, and for every peer to have been used.
  traffic.Send(bytes > NullHost::kMtu ? kBatch : std::max(2 * peers, 1024 * kBatch), false);
  const uint64_t doorbells = traffic.Count(Counter::kDeviceDoorbells);
  const uint64_t rc_bytes = traffic.Count(Counter::kRcBytesReceived);
  traffic.Send(count, true);
  std::cout << "{\"count\": " << count << ", \"rate\": " << count / traffic.sender_seconds()
            << ", \"doorbells\": " << traffic.Count(Counter::kDeviceDoorbells) - doorbells
            << ", \"rc_bytes\": " << traffic.Count(Counter::kRcBytesReceived) - rc_bytes << "}\n";
}

}  // namespace

void MeasuredSenderTurn(engine::Loop& loop, bool keep_house) { Turn(loop, keep_house); }
void MeasuredReceiverTurn(engine::Loop& loop, bool keep_house) {
  Turn(loop, keep_house);
  asm volatile("");  // Or the linker could fold the two into one.
}

}  // namespace rdmad::testing

int main(int argc, char** argv) try {
  rdmad::os::RaiseSoftLimits();
  rdmad::testing::Run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "engine_cost: " << error.what() << '\n';
  return 1;
}
