// Simulated hosts with real transports, the network between them, and virtual time. Everything
// follows from one seed.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "dataplane/transport/transport.h"
#include "tests/support/seeded_secrets.h"
#include "tests/unit/transport/simulated_rc.h"

namespace rdmad::transport::sim {

using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

// Fills memory that the transport has given back. A packet that holds a run of it fails the test.
inline constexpr std::byte kScribble{0xDB};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t Next() { return engine_(); }
  // Both ends are included. Not a standard distribution: those differ between libraries.
  uint32_t Between(uint32_t low, uint32_t high) { return low + Next() % (high - low + 1ULL); }
  Time UpTo(Time limit) { return Time(Next() % (limit.count() + 1)); }
  bool Chance(double share) { return share > 0 && (Next() >> 11) * 0x1p-53 < share; }
  template <typename T>
  T OneOf(std::initializer_list<T> values) {
    return values.begin()[Next() % values.size()];
  }

 private:
  std::mt19937_64 engine_;
};

using FineTime = std::chrono::duration<int64_t, std::pico>;

struct Weather {
  Time latency = 10us;
  Time jitter{};     // For each packet, so it reorders.
  Time path_skew{};  // Each path is this much slower than the one before.
  double loss = 0;
  double bursts = 0;  // The chance that a packet starts a run of losses from its host.
  double duplicates = 0;
  double stragglers = 0;  // The chance that a packet takes up to `straggle` longer.
  Time straggle{};
  double no_room = 0;      // The chance that NextPacket has none.
  double rc_failures = 0;  // The chance for each step of a transfer on RC.
  Time link_delay = 5us;
  bool scarce_paths = false;  // A link starts with fewer than kPaths.
  Time poll_delay = 1us;
  // The switch port in front of each host. Zero: infinitely fast.
  FineTime per_byte{};
  size_t queue_bytes = 0;
  size_t marking_bytes = SIZE_MAX;  // A packet that finds more than this in the queue is marked.
  size_t framing_bytes = 0;         // What the wire adds to each packet.
  bool paced_senders = false;       // A sender's own port is no faster than the switch's.
};

struct Packet {
  size_t from = 0;
  size_t to = 0;
  uint8_t path = 0;
  std::vector<std::byte> bytes;
  Host source;
  Host destination;
  bool marked = false;
};

class World;

// A host. It polls only when Transport::deadline() asks, so a missed deadline shows as a hang.
// It has RC if its Config::min_rc_bytes is not the default.
class Machine final : public Network {
 public:
  Machine(World& world, size_t index, const Config& config);

  size_t index() const { return index_; }
  // As another machine sees it on that rail. Each rail joins one port of every machine.
  Host host(uint16_t rail = 0) const;
  const Config& config() const { return config_; }
  const Statistics& statistics() const { return transport_->statistics(); }
  Usage usage() const { return transport_->usage(); }
  SimulatedRc& rc() { return rc_; }
  SeededSecrets& secrets() { return secrets_; }
  bool HoldsNothing() const;
  // All its senders use this one, so it is often another stream's, or stale.
  StreamHint& shared_hint() { return shared_hint_; }

  // For a call from outside: looks at the deadline again afterwards.
  Transport& Use();
  void Receive(const Host& from, std::span<const std::byte> packet);
  // Forgets everything and keeps its address. Abandon its applications first.
  void Restart();
  // Packets for its old address are lost from now on.
  void Move();
  void SetMtu(uint32_t mtu);
  // It is not polled for so long, and packets for it are lost.
  void Freeze(Time duration);
  uint32_t mtu() const { return mtu_; }

  uint32_t OpenLink(LinkId link, const Host& host) override;
  void CloseLink(LinkId link) override;
  std::span<std::byte> NextPacket(LinkId link) override;
  void SendPacket(LinkId link, uint8_t path, size_t bytes) override;

 private:
  friend class World;

  struct Route {
    Host to;
    uint8_t paths = 0;
  };

  void AnswerLater(LinkId link, uint8_t paths);
  void SchedulePoll();

  World& world_;
  size_t index_;
  Config config_;
  std::map<LinkId, Route> routes_;
  std::vector<std::byte> next_packet_;
  bool has_room_ = false;
  uint32_t restarts_ = 0;
  uint32_t moves_ = 0;
  uint32_t mtu_ = config_.mtu;
  Time next_poll_ = kNever;
  uint32_t burst_left_ = 0;
  Time frozen_until_{};
  FineTime port_free_at_{};
  FineTime sent_until_{};
  StreamHint shared_hint_;
  SeededSecrets secrets_{0};
  SimulatedRc rc_{world_, *this};
  std::unique_ptr<Transport> transport_;
};

class World {
 public:
  explicit World(uint64_t seed = 1) : random(seed) {}

  Machine& AddMachine(Config config = {});
  Machine& machine(size_t index) { return *machines_[index]; }
  size_t machine_count() const { return machines_.size(); }
  static Host HostOf(size_t index);
  static size_t IndexOf(const Host& host);

  Time now() const { return now_; }
  void After(Time delay, std::function<void()> action);
  // False if `limit` passes, nothing is left to happen or a check fails first.
  bool RunUntil(const std::function<bool()>& done, Time limit);
  void RunFor(Time duration);
  // Waits out the idle time, after which no transport may hold anything or want a poll.
  void CheckAllIsForgotten();

  // The first failure fails the test and stops the world.
  void Fail(const std::string& what);
  void Check(bool holds, const char* otherwise) {
    if (!holds) Fail(otherwise);
  }
  bool failed() const { return failed_; }

  Random random;
  Weather weather;
  uint16_t rails = 1;
  std::set<uint16_t> cut_rails;
  std::set<uint16_t> unroutable_rails;
  // Sees every packet first. True loses it.
  std::function<bool(const Packet&)> intercept;

 private:
  friend class Machine;

  struct Event {
    Time at;
    uint64_t order;
    std::function<void()> action;

    bool operator>(const Event& other) const {
      return at != other.at ? at > other.at : order > other.order;
    }
  };

  void Carry(Packet packet);
  FineTime TimeOnWire(const Packet& packet) const;
  void Switch(Packet packet);
  void DeliverAfter(Time delay, Packet packet);

  std::vector<std::unique_ptr<Machine>> machines_;
  std::vector<Machine*> used_;
  std::vector<Event> events_;  // A heap.
  uint64_t events_made_ = 0;
  Time now_ = 1000s;
  bool failed_ = false;
};

}  // namespace rdmad::transport::sim
