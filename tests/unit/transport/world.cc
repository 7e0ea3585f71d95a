#include "tests/unit/transport/world.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace rdmad::transport::sim {
namespace {

constexpr uint32_t kFirstQpn = 100;
constexpr uint32_t kQpnsForEachMove = 1 << 16;
// Far more than any test needs: past it, something spins.
constexpr uint64_t kMaxEvents = 5'000'000;

bool HoldsScribble(std::span<const std::byte> packet) {
  constexpr uint64_t kWord = 0x0101010101010101ULL * std::to_integer<uint8_t>(kScribble);
  for (size_t at = 0; at + sizeof(kWord) <= packet.size(); at += 4 * sizeof(kWord)) {
    if (std::memcmp(&packet[at], &kWord, sizeof(kWord)) == 0) return true;
  }
  return false;
}

}  // namespace

Machine::Machine(World& world, size_t index, const Config& config)
    : world_(world), index_(index), config_(config), next_packet_(config.mtu) {
  Restart();
}

Host Machine::host(uint16_t rail) const {
  Host host = World::HostOf(index_);
  host.port = host.gid[3] = rail;
  host.qpn += moves_ * kQpnsForEachMove;
  return host;
}

void Machine::Move() {
  ++moves_;
  Use().OnMoved(world_.now());
}

void Machine::Freeze(Time duration) {
  frozen_until_ = world_.now() + duration;
  next_poll_ = kNever;
  Use();
}

void Machine::SetMtu(uint32_t mtu) {
  mtu_ = mtu;
  Use().SetMtus([&](const Host&) { return mtu; });
}

bool Machine::HoldsNothing() const {
  const Usage held = usage();
  return held.links == 0 && held.streams == 0 && held.flow_slots == 0 && held.stash_slots == 0 &&
         routes_.empty() && transport_->deadline() == kNever;
}

Transport& Machine::Use() {
  if (world_.used_.empty() || world_.used_.back() != this) world_.used_.push_back(this);
  return *transport_;
}

void Machine::Receive(const Host& from, std::span<const std::byte> packet) {
  Use().Receive(from, packet, world_.now());
}

void Machine::Restart() {
  transport_.reset();
  routes_.clear();
  rc_.Restart();
  ++restarts_;
  secrets_ = SeededSecrets(world_.random.Next());
  transport_ = std::make_unique<Transport>(config_, *this, secrets_, &rc_);
}

uint32_t Machine::OpenLink(LinkId link, const Host& host) {
  const size_t to = World::IndexOf(host);
  world_.Check(routes_.emplace(link, Route{.to = host}).second, "a link was opened twice");
  if (to >= world_.machine_count() || world_.unroutable_rails.contains(host.port)) {
    AnswerLater(link, 0);
  } else {
    AnswerLater(link, world_.weather.scarce_paths ? world_.random.Between(1, kPaths) : kPaths);
  }
  return mtu_;
}

void Machine::AnswerLater(LinkId link, uint8_t paths) {
  world_.After(world_.random.UpTo(world_.weather.link_delay), [=, this, restarts = restarts_] {
    if (restarts != restarts_) return;
    // The answer may cross a CloseLink.
    if (const auto route = routes_.find(link); route != routes_.end()) route->second.paths = paths;
    Use().SetLinkPaths(link, paths, world_.now());
    if (paths != 0 && paths < kPaths && world_.random.Chance(0.5)) AnswerLater(link, kPaths);
  });
}

void Machine::CloseLink(LinkId link) {
  world_.Check(routes_.erase(link) == 1, "a link was closed that is not open");
}

std::span<std::byte> Machine::NextPacket(LinkId /*link*/) {
  has_room_ = !world_.random.Chance(world_.weather.no_room);
  return has_room_ ? std::span(next_packet_) : std::span<std::byte>();
}

void Machine::SendPacket(LinkId link, uint8_t path, size_t bytes) {
  const auto route = routes_.find(link);
  if (route == routes_.end() || path >= route->second.paths) {
    return world_.Fail("a packet was sent on a path that does not exist");
  }
  if (!std::exchange(has_room_, false) || bytes > mtu_) {
    return world_.Fail("a packet was sent without room for it");
  }
  const auto packet = std::span(next_packet_).first(bytes);
  world_.Check(!HoldsScribble(packet), "a message was read after the transport gave it back");
  world_.Carry({index_,
                World::IndexOf(route->second.to),
                path,
                {packet.begin(), packet.end()},
                host(route->second.to.port),
                route->second.to});
}

void Machine::SchedulePoll() {
  const Time deadline = transport_->deadline();
  const Time at = std::max({deadline, world_.now() + world_.weather.poll_delay, frozen_until_});
  if (deadline == kNever || at >= next_poll_) return;
  next_poll_ = at;
  world_.After(at - world_.now(), [this] {
    if (next_poll_ != world_.now()) return;
    next_poll_ = kNever;
    Transport& transport = Use();
    if (transport.deadline() <= world_.now()) transport.Poll(world_.now());
  });
}

Machine& World::AddMachine(Config config) {
  return *machines_.emplace_back(std::make_unique<Machine>(*this, machines_.size(), config));
}

Host World::HostOf(size_t index) {
  return {.gid = {0xfe, 0x80, static_cast<uint8_t>(index)},
          .qpn = static_cast<uint32_t>(kFirstQpn + index)};
}

size_t World::IndexOf(const Host& host) { return host.qpn % kQpnsForEachMove - kFirstQpn; }

void World::After(Time delay, std::function<void()> action) {
  events_.push_back({now_ + delay, events_made_++, std::move(action)});
  std::push_heap(events_.begin(), events_.end(), std::greater<>());
  Check(events_made_ < kMaxEvents, "the world never comes to rest");
}

bool World::RunUntil(const std::function<bool()>& done, Time limit) {
  const Time end = now_ + limit;
  while (!failed_) {
    for (Machine* machine : used_) machine->SchedulePoll();
    used_.clear();
    if (done()) return true;
    if (events_.empty() || events_.front().at > end) return false;
    std::pop_heap(events_.begin(), events_.end(), std::greater<>());
    const Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.at;
    event.action();
  }
  return false;
}

void World::RunFor(Time duration) {
  const Time end = now_ + duration;
  RunUntil([] { return false; }, duration);
  now_ = end;
}

void World::CheckAllIsForgotten() {
  RunFor(16 * machines_.front()->config().timeout);
  for (const auto& machine : machines_) {
    if (machine->HoldsNothing()) continue;
    const Usage held = machine->usage();
    Fail((testing::Message() << "idle host " << machine->index() << " holds " << held.links
                             << " links, " << held.streams << " streams, " << held.flow_slots
                             << " flow slots and " << held.stash_slots
                             << " stash slots, or has a deadline")
             .GetString());
  }
}

void World::Fail(const std::string& what) {
  if (!std::exchange(failed_, true)) ADD_FAILURE() << "at " << now_.count() << " ns: " << what;
}

void World::Carry(Packet packet) {
  Machine& from = machine(packet.from);
  Machine& to = machine(packet.to);
  if ((intercept && intercept(packet)) || cut_rails.contains(packet.source.port)) return;
  if (packet.bytes.size() > to.mtu() || random.Chance(weather.loss)) return;
  if (from.burst_left_ == 0 && random.Chance(weather.bursts)) {
    from.burst_left_ = random.Between(2, 12);
  }
  if (from.burst_left_ > 0) {
    --from.burst_left_;
    return;
  }

  if (!weather.paced_senders) return Switch(std::move(packet));
  from.sent_until_ = std::max<FineTime>(now_, from.sent_until_) + TimeOnWire(packet);
  After(std::chrono::floor<Time>(from.sent_until_) - now_, [this, packet] { Switch(packet); });
}

FineTime World::TimeOnWire(const Packet& packet) const {
  return static_cast<int64_t>(packet.bytes.size() + weather.framing_bytes) * weather.per_byte;
}

void World::Switch(Packet packet) {
  Time delay = weather.latency + packet.path * weather.path_skew;
  if (weather.per_byte > Time::zero()) {
    FineTime& free_at = machine(packet.to).port_free_at_;
    const FineTime through = std::max<FineTime>(free_at, now_) + TimeOnWire(packet);
    const auto queued = static_cast<size_t>((through - now_) / weather.per_byte);
    if (queued > weather.queue_bytes) return;
    packet.marked = queued > weather.marking_bytes;
    free_at = through;
    delay += std::chrono::ceil<Time>(through) - now_;
  }
  if (random.Chance(weather.duplicates)) DeliverAfter(delay, packet);
  DeliverAfter(delay, std::move(packet));
}

void World::DeliverAfter(Time delay, Packet packet) {
  if (weather.jitter > Time::zero()) delay += random.UpTo(weather.jitter);
  if (random.Chance(weather.stragglers)) delay += random.UpTo(weather.straggle);
  After(delay, [this, packet = std::move(packet)] {
    Machine& to = machine(packet.to);
    if (to.host(packet.source.port) != packet.destination || now_ < to.frozen_until_) return;
    if (packet.marked) return to.Use().ReceiveMarked(packet.source, packet.bytes, now_);
    to.Receive(packet.source, packet.bytes);
  });
}

}  // namespace rdmad::transport::sim
